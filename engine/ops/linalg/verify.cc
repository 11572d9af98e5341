#include "engine/ops/linalg/verify.h"

#include "engine/ops/elementwise/promotion.h"
#include "engine/ops/linalg/matrix.h"

namespace kernelserve::host {
namespace {

// These checks are rare, so real matrices are held as complex ones too.
using Entry = std::complex<double>;
using Dense = Matrix<Entry>;

// One matrix of the op's batch.
class Item {
 public:
  Item(const Call& call, int64_t index) : call_(call), index_(index) {}

  Dense Get(const Matrices& batch) const { return {batch, index_}; }
  Dense operator[](const char* name) const { return Get(MatricesOf(call_[name])); }

  // That the first `depth` columns of `left`, times as many rows of `right`, give `want`. Rounding
  // grows with the depth, and with the sizes of the terms.
  absl::Status RequireProduct(absl::string_view what, const Dense& left, const Dense& right,
                              const Dense& want) const {
    if (!std::isfinite(want.LargestSize())) return absl::OkStatus();
    const int64_t depth = std::min(left.columns(), right.rows());
    double terms = 0;
    const Dense error = Dense::Of(want.rows(), want.columns(), [&](int64_t i, int64_t j) {
      Entry sum = -want(i, j);
      double sizes = 0;
      for (int64_t k = 0; k < depth; ++k) {
        const Entry term = left(i, k) * right(k, j);
        sum += term;
        sizes += std::abs(term.real()) + std::abs(term.imag());
      }
      terms = std::max(terms, sizes);
      return sum;
    });
    const double unit = RealPartOf(call_.first().dtype) == DType::kFloat32 ? 0x1p-23 : 0x1p-52;
    const auto size = static_cast<double>(std::max({want.rows(), want.columns(), depth}));
    return Require(error.LargestSize() <= 16 * (size + 16) * unit * terms,
                   absl::StrCat(what, " is off by ", error.LargestSize()));
  }

  absl::Status RequireOrthonormalColumns(absl::string_view name, const Dense& q) const {
    return RequireProduct(absl::StrCat(name, "* ", name), q.Adjoint(), q,
                          Dense::Identity(q.columns(), q.columns()));
  }

  absl::Status RequireUpperTriangular(const Dense& u) const {
    const auto below = [&](int64_t i, int64_t j) { return i > j ? u(i, j) : Entry(); };
    return Require(Dense::Of(u.rows(), u.columns(), below).LargestSize() == 0,
                   "a factor is not triangular");
  }

  absl::Status Require(bool holds, absl::string_view fault) const {
    return holds ? absl::OkStatus()
                 : absl::InternalError(absl::StrCat("for matrix ", index_, ", ", fault));
  }

 private:
  const Call& call_;
  int64_t index_;
};

// A matrix that is not finite has no factors to speak of.
absl::Status ForEachItem(const Call& call, absl::FunctionRef<absl::Status(const Item&)> check) {
  for (int64_t index = 0; index < MatricesOf(call.first()).count(); ++index) {
    const Item item(call, index);
    if (std::isfinite(item["A"].LargestSize())) KS_RETURN_IF_ERROR(check(item));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status VerifyCholesky(const Call& call) {
  return ForEachItem(call, [&](const Item& item) {
    const bool upper = call.flag("upper");
    const Dense a = upper ? item["A"] : item["A"].Adjoint();
    const Dense u = upper ? item["out"] : item["out"].Adjoint();
    KS_RETURN_IF_ERROR(item.RequireUpperTriangular(u));
    return item.RequireProduct("L L*", u.Adjoint(), u,
                               Dense::Of(a.rows(), a.rows(), [&](int64_t i, int64_t j) {
                                 if (i == j) return Entry(a(i, i).real());
                                 return i < j ? a(i, j) : std::conj(a(j, i));
                               }));
  });
}

absl::Status VerifyLu(const Call& call) {
  return ForEachItem(call, [&](const Item& item) {
    Dense a = item["A"];
    const Dense lu = item["out"], pivots = item.Get(VectorsOf(call["pivots"]));
    for (int64_t j = 0; j < pivots.rows(); ++j) {
      const auto row = static_cast<int64_t>(pivots(j, 0).real()) - 1;
      KS_RETURN_IF_ERROR(item.Require(row >= j && row < a.rows(), "a pivot is out of range"));
      for (int64_t k = 0; k < a.columns(); ++k) std::swap(a(j, k), a(row, k));
    }
    const Dense lower = Dense::Of(a.rows(), pivots.rows(), [&](int64_t i, int64_t j) {
      return i > j ? lu(i, j) : Entry(i == j ? 1 : 0);
    });
    return item.RequireProduct("L U", lower, lu.UpperPart(pivots.rows()), a);
  });
}

absl::Status VerifyQr(const Call& call) {
  return ForEachItem(call, [&](const Item& item) {
    const Dense a = item["A"], r = item["R"];
    KS_RETURN_IF_ERROR(item.RequireUpperTriangular(r));
    if (call.choice("mode") != "r") {
      KS_RETURN_IF_ERROR(item.RequireOrthonormalColumns("Q", item["out"]));
      return item.RequireProduct("Q R", item["out"], r, a);
    }
    const Dense gram = Dense::Of(a.columns(), a.columns(), [&](int64_t i, int64_t j) {
      return InnerProduct(a.Column(i), a.Column(j), a.rows());
    });
    return item.RequireProduct("R* R", r.Adjoint(), r, gram);
  });
}

absl::Status VerifySvd(const Call& call) {
  return ForEachItem(call, [&](const Item& item) {
    const Dense u = item["out"], s = item.Get(VectorsOf(call["S"])), vh = item["Vh"];
    for (int64_t i = 0; i < s.rows(); ++i) {
      const double next = i + 1 < s.rows() ? s(i + 1, 0).real() : 0;
      KS_RETURN_IF_ERROR(item.Require(s(i, 0).real() >= next, "S is not in order"));
    }
    KS_RETURN_IF_ERROR(item.RequireOrthonormalColumns("U", u));
    KS_RETURN_IF_ERROR(item.RequireOrthonormalColumns("V", vh.Adjoint()));
    const auto scaled = [&](int64_t i, int64_t j) { return u(i, j) * s(j, 0); };
    return item.RequireProduct("U S Vh", Dense::Of(u.rows(), s.rows(), scaled), vh, item["A"]);
  });
}

absl::Status VerifySolution(const Call& call) {
  const System system = SystemOf(call);
  return ForEachItem(call, [&](const Item& item) {
    return item.RequireProduct("A X", item.Get(system.a), item.Get(system.x), item.Get(system.b));
  });
}

}  // namespace kernelserve::host
