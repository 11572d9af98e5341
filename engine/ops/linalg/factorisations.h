#pragma once

#include <numeric>
#include <utility>

#include "engine/ops/linalg/matrix.h"

// Factorisations of one matrix on the host, with LAPACK's conventions. Those that can fail give the
// number, from 1, of the first step that did, and otherwise 0.
namespace kernelserve::host {

// Reads the lower triangle, and leaves L there with zeros above.
template <typename T>
int Cholesky(Matrix<T>& a) {
  const int64_t n = a.rows();
  for (int64_t j = 0; j < n; ++j) {
    std::fill_n(a.Column(j), j, T{});
    for (int64_t k = 0; k < j; ++k) SubtractScaled(&a(j, j), Conjugate(a(j, k)), &a(j, k), n - j);
    if (!(std::real(a(j, j)) > 0) || std::isinf(std::real(a(j, j)))) return static_cast<int>(j + 1);
    const double root = std::sqrt(std::real(a(j, j)));
    a(j, j) = root;
    for (int64_t i = j + 1; i < n; ++i) a(i, j) /= root;
  }
  return 0;
}

// Leaves L below the diagonal and U on and above it. Step j swapped row j with row pivots[j].
template <typename T>
int FactorLu(Matrix<T>& a, std::vector<int64_t>& pivots, bool pivots_rows) {
  const auto size = [](T x) { return std::abs(std::real(x)) + std::abs(std::imag(x)); };
  const int64_t m = a.rows();
  for (int64_t j = 0; j < std::min(m, a.columns()); ++j) {
    int64_t best = j;
    for (int64_t i = j + 1; i < m && pivots_rows; ++i) {
      if (size(a(i, j)) > size(a(best, j))) best = i;
    }
    pivots.push_back(best);
    for (int64_t k = 0; k < a.columns(); ++k) std::swap(a(j, k), a(best, k));
    if (a(j, j) == T{}) return static_cast<int>(j + 1);
    for (int64_t i = j + 1; i < m; ++i) a(i, j) /= a(j, j);
    for (int64_t k = j + 1; k < a.columns(); ++k)
      SubtractScaled(a.Column(k) + j + 1, a(j, k), a.Column(j) + j + 1, m - j - 1);
  }
  return 0;
}

template <typename T>
void SolveWithLu(const Matrix<T>& lu, const std::vector<int64_t>& pivots, Matrix<T>& b) {
  const int64_t n = lu.rows();
  for (int64_t column = 0; column < b.columns(); ++column) {
    T* const x = b.Column(column);
    for (int64_t j = 0; j < n; ++j) std::swap(x[j], x[pivots[j]]);
    for (int64_t j = 0; j < n; ++j)
      SubtractScaled(x + j + 1, x[j], lu.Column(j) + j + 1, n - j - 1);
    for (int64_t j = n - 1; j >= 0; --j) {
      x[j] /= lu(j, j);
      SubtractScaled(x, x[j], lu.Column(j), j);
    }
  }
}

// Multiplies the columns of `c` from `first` on by I - tau v v*, where v is 1 in row j and, below
// that, column j of `reflectors`.
template <typename T>
void Reflect(const Matrix<T>& reflectors, int64_t j, T tau, Matrix<T>& c, int64_t first) {
  const T* const v = reflectors.Column(j) + j + 1;
  const int64_t count = c.rows() - j - 1;
  for (int64_t column = first; column < c.columns() && tau != T{}; ++column) {
    T* const x = c.Column(column) + j;
    const T factor = tau * (x[0] + InnerProduct(v, x + 1, count));
    x[0] -= factor;
    SubtractScaled(x + 1, factor, v, count);
  }
}

// Householder's method. Leaves R on and above the diagonal and the reflectors below, and gives tau.
template <typename T>
Matrix<T> FactorQr(Matrix<T>& a) {
  Matrix<T> tau(std::min(a.rows(), a.columns()), 1);
  for (int64_t j = 0; j < tau.rows(); ++j) {
    double rest = 0;
    for (int64_t i = j + 1; i < a.rows(); ++i) rest = std::hypot(rest, std::abs(a(i, j)));
    const T alpha = a(j, j);
    if (rest == 0 && std::imag(alpha) == 0) continue;
    const double beta = -std::copysign(std::hypot(std::abs(alpha), rest), std::real(alpha));
    tau(j, 0) = (beta - alpha) / beta;
    for (int64_t i = j + 1; i < a.rows(); ++i) a(i, j) /= alpha - beta;
    a(j, j) = beta;
    Reflect(a, j, Conjugate(tau(j, 0)), a, j + 1);
  }
  return tau;
}

// c becomes Q c, or with `adjoint` Q* c.
template <typename T>
void MultiplyByQ(const Matrix<T>& reflectors, const Matrix<T>& tau, bool adjoint, Matrix<T>& c) {
  for (int64_t step = 0; step < tau.rows(); ++step) {
    const int64_t j = adjoint ? step : tau.rows() - 1 - step;
    Reflect(reflectors, j, adjoint ? Conjugate(tau(j, 0)) : tau(j, 0), c, 0);
  }
}

// Rotates pairs of a's columns until all are orthogonal, and gives the product of the rotations.
// This is Hestenes's one-sided Jacobi method. No entry of `a` is above 1.
template <typename T>
Matrix<T> OrthogonaliseColumns(Matrix<T>& a) {
  constexpr int kMostSweeps = 60;        // It converges quadratically, mostly in about 10.
  constexpr double kNegligible = 1e-80;  // A squared length that no result would show.
  const int64_t m = a.rows(), n = a.columns();
  const double tolerance = 0x1p-52 * std::sqrt(static_cast<double>(m));
  Matrix<T> v = Matrix<T>::Identity(n, n);
  const auto rotate = [&](int64_t p, int64_t q) {
    const double pp = std::real(InnerProduct(a.Column(p), a.Column(p), m));
    const double qq = std::real(InnerProduct(a.Column(q), a.Column(q), m));
    const T pq = InnerProduct(a.Column(p), a.Column(q), m);
    if (std::min(pp, qq) < kNegligible || std::abs(pq) <= tolerance * std::sqrt(pp * qq))
      return false;
    const double zeta = (qq - pp) / (2 * std::abs(pq));
    const double tangent = std::copysign(1 / (std::abs(zeta) + std::hypot(1, zeta)), zeta);
    const double cosine = 1 / std::hypot(1, tangent);
    const T sine = cosine * tangent * pq / std::abs(pq);
    for (Matrix<T>* matrix : {&a, &v}) {
      T *const x = matrix->Column(p), *const y = matrix->Column(q);
      for (int64_t i = 0; i < matrix->rows(); ++i)
        y[i] = cosine * y[i] + sine * std::exchange(x[i], cosine * x[i] - Conjugate(sine) * y[i]);
    }
    return true;
  };
  bool rotated = true;
  for (int sweep = 0; sweep < kMostSweeps && std::exchange(rotated, false); ++sweep) {
    for (int64_t p = 0; p < n; ++p) {
      for (int64_t q = p + 1; q < n; ++q) rotated |= rotate(p, q);
    }
  }
  return v;
}

template <typename T>
struct Svd {
  Matrix<T> u;
  Matrix<double> s;
  Matrix<T> v;
};

// For a finite matrix with at least as many rows as columns. U gets `u_columns` columns.
template <typename T>
Svd<T> DecomposeTall(const Matrix<T>& given, int64_t u_columns) {
  const int64_t m = given.rows(), n = given.columns();
  const double scale = std::max(given.LargestSize(), 0x1p-1022);
  auto a = Matrix<T>::Of(m, n, [&](int64_t i, int64_t j) { return given(i, j) / scale; });
  const Matrix<T> v = OrthogonaliseColumns(a);
  std::vector<double> lengths(n);
  for (int64_t j = 0; j < n; ++j)
    lengths[j] = std::sqrt(std::real(InnerProduct(a.Column(j), a.Column(j), m)));
  std::vector<int64_t> order(n);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](int64_t p, int64_t q) { return lengths[p] > lengths[q]; });

  // QR normalises the columns, and also completes them to a basis where they are too few or 0.
  a = Matrix<T>::Of(m, n, [&](int64_t i, int64_t j) { return a(i, order[j]); });
  const Matrix<T> tau = FactorQr(a);
  auto u = Matrix<T>::Identity(m, u_columns);
  for (int64_t j = 0; j < n; ++j) u(j, j) = std::copysign(1, std::real(a(j, j)));
  MultiplyByQ(a, tau, /*adjoint=*/false, u);
  return {
      std::move(u),
      Matrix<double>::Of(n, 1, [&](int64_t i, int64_t /*j*/) { return lengths[order[i]] * scale; }),
      Matrix<T>::Of(n, n, [&](int64_t i, int64_t j) { return v(i, order[j]); })};
}

}  // namespace kernelserve::host
