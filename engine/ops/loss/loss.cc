#include "engine/ops/loss/loss.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "engine/ops/elementwise/broadcast.h"
#include "engine/ops/elementwise/promotion.h"

namespace kernelserve::host {

absl::string_view ReductionOf(const Call& call) {
  if (!call.has("size_average") && !call.has("reduce")) return call.choice("reduction");
  if (call.has("reduce") && !call.flag("reduce")) return "none";
  return call.has("size_average") && !call.flag("size_average") ? "sum" : "mean";
}

absl::StatusOr<Dims> BroadcastShape(const Call& call, std::initializer_list<const char*> names) {
  Broadcast broadcast;
  for (const char* name : names) KS_RETURN_IF_ERROR(broadcast.Add(name, call[name].shape));
  KS_RETURN_IF_ERROR(CheckShape(*names.begin(), broadcast.shape()));
  return broadcast.shape();
}

Described LossOutput(const Call& call, const Dims& shape,
                     std::initializer_list<const char*> names) {
  Promotion promotion;
  for (const char* name : names) {
    if (call[name].present()) promotion.Add({call[name]});
  }
  const DType dtype = IsInteger(promotion.result()) ? DType::kFloat32 : promotion.result();
  return Out(dtype, ReductionOf(call) == "none" ? shape : Dims());
}

double SumOfTerms(ForEach for_each, int64_t count, int64_t elements_in_term, Term term) {
  constexpr int64_t kMostParts = 1024;
  const int64_t length = CeilDiv(std::max<int64_t>(count, 1), kMostParts);
  std::vector<double> parts(CeilDiv(count, length));
  for_each(std::ssize(parts), length * std::min<int64_t>(elements_in_term, 1 << 20),
           [&](int64_t part) {
             double sum = 0;
             for (int64_t i = part * length; i < std::min((part + 1) * length, count); ++i)
               sum += term(i);
             parts[part] = sum;
           });
  return std::accumulate(parts.begin(), parts.end(), 0.0);
}

void WriteLoss(const Call& call, ForEach for_each, int64_t count, int64_t elements_in_term,
               Term term, std::optional<double> divisor) {
  const Line out(LossOf(call));
  const absl::string_view reduction = ReductionOf(call);
  if (reduction == "none")
    return for_each(count, elements_in_term, [&](int64_t i) { out.Set(i, term(i)); });
  const double sum = SumOfTerms(for_each, count, elements_in_term, term);
  out.Set(0, reduction == "sum" ? sum : sum / divisor.value_or(static_cast<double>(count)));
}

}  // namespace kernelserve::host
