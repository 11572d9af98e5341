#pragma once

#include <cmath>
#include <cstdint>
#include <span>

#include "engine/ops/host/call.h"
#include "kernels/common/params/views.h"

// What the sequence ops' arguments, shape rules and functions have in common.
namespace kernelserve::host {

inline constexpr Argument kCuSeqlens = IndexTensor(
    "cu_seqlens", "[sequences + 1]: the inputs are then packed, with no batch dimension");
inline constexpr Argument kStateIndices = IndexTensor(
    "state_indices", "[sequences]: each one's own row of state; by default the first rows");
inline constexpr Argument kHasInitialState =
    AnyTensor("has_initial_state", "[sequences]: where it is 0, the state starts at 0")
        .Of(kBools | kIntegers);
inline constexpr Argument kOutGradient =
    FloatTensor("dout", "The gradient of the forward op's output");

// So that kernels can count channels, and products of a few such counts, in int.
inline constexpr int64_t kMostChannels = int64_t{1} << 24;

// `axes` names the dimensions by the letters b, t, h and c, and is lined up with the last of them.
HeadsView ViewOf(const Tensor& tensor, absl::string_view axes);

// Requires that `name` has the dimensions `inner`, such as "heads, channels", behind those of its
// tokens, and checks cu_seqlens. Returns the dimensions of the tokens.
absl::StatusOr<Dims> TokenShape(const Call& call, const char* name, absl::string_view inner);

// Checks the pool, whose rows have the shape `row`, and the tensors that index it.
absl::Status CheckStates(const Call& call, const Dims& row);

Dims Joined(Dims outer, const Dims& inner);

// `dimension` of a valid call's tensor, counted from the end.
inline int SizeFromEnd(const Tensor& tensor, int dimension) {
  return static_cast<int>(tensor.shape[tensor.rank() - dimension]);
}

// Checks the offsets and state indices. If they are sound, it zeroes the outputs of a packed call,
// whose last tokens may belong to no sequence.
bool BeginSequences(const Call& call, ErrorRecord& errors);

absl::Status ExplainSequenceFault(const Call& call, int64_t item, int32_t value);
void MakeSequencesPlausible(const Call& call);

// An absent view reads as 0, and ignores what is written.
double Load(const HeadsView& view, int64_t offset);
void Store(const HeadsView& view, int64_t offset, double value);

// The same for consecutive channels.
void LoadChannels(const HeadsView& view, int64_t offset, std::span<double> values);
void StoreChannels(const HeadsView& view, int64_t offset, std::span<const double> values);

inline double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
inline double Silu(double x) { return x * Sigmoid(x); }
inline double SiluSlope(double x) { return Sigmoid(x) * (1 + x * Sigmoid(-x)); }

}  // namespace kernelserve::host
