#pragma once

#include <initializer_list>
#include <optional>

#include "engine/ops/host/call.h"

// What the losses share: each is a term for each element or sample, which are then reduced.
namespace kernelserve::host {

inline constexpr Argument kSizeAverage{Argument::kBool, "size_average",
                                       "PyTorch's older spelling: false means the reduction sum"};
inline constexpr Argument kReduce{Argument::kBool, "reduce",
                                  "PyTorch's older spelling: false means the reduction none"};
inline constexpr Argument kReduction = OneOf("reduction", "mean none sum", "Default mean");
inline constexpr Argument kLoss = Result("out", "One value or, with no reduction, each term");

absl::string_view ReductionOf(const Call& call);

// The output that holds the loss. A backward op has another as `out`.
inline const Tensor& LossOf(const Call& call) { return call[call.has("loss") ? "loss" : "out"]; }

// The shape that those of the named tensors which are present broadcast to.
absl::StatusOr<Dims> BroadcastShape(const Call& call, std::initializer_list<const char*> names);

// The output for terms in `shape`, in the common dtype of the named tensors. Integers give
// float32.
Described LossOutput(const Call& call, const Dims& shape, std::initializer_list<const char*> names);

using Term = absl::FunctionRef<double(int64_t)>;

// Adds in an order that depends only on the sizes.
double SumOfTerms(ForEach for_each, int64_t count, int64_t elements_in_term, Term term);

// Writes the terms, their sum or their mean. The mean divides by `count`, unless told otherwise.
void WriteLoss(const Call& call, ForEach for_each, int64_t count, int64_t elements_in_term,
               Term term, std::optional<double> divisor = std::nullopt);

}  // namespace kernelserve::host
