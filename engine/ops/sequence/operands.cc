#include "engine/ops/sequence/operands.h"

#include <algorithm>
#include <array>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/ops/sequence/sequence.h"
#include "kernels/common/team.h"

namespace kernelserve::host {
namespace {

constexpr int64_t kMostSequences = int64_t{1} << 20;
constexpr int64_t kMostTokens = int64_t{1} << 30;
constexpr int64_t kMostStateRows = int64_t{1} << 24;

int64_t SequenceCount(const Call& call) {
  return call.has("cu_seqlens") ? call["cu_seqlens"].shape[0] - 1 : call.first().shape[0];
}

IndexView IndicesOf(const Tensor& tensor) {
  if (!tensor.present()) return {};
  return {static_cast<int32_t*>(tensor.data), tensor.dtype, 0, tensor.strides[0]};
}

}  // namespace

HeadsView ViewOf(const Tensor& tensor, absl::string_view axes) {
  HeadsView view{tensor.data, tensor.dtype};
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    if (tensor.shape[dim] == 1) continue;  // Its stride could only spoil the alignment.
    const char axis = axes[axes.size() - tensor.rank() + dim];
    (axis == 'b'   ? view.batch_stride
     : axis == 't' ? view.token_stride
     : axis == 'h' ? view.head_stride
                   : view.channel_stride) = tensor.strides[dim];
  }
  return view;
}

absl::StatusOr<Dims> TokenShape(const Call& call, const char* name, absl::string_view inner) {
  const Tensor& tensor = call[name];
  const bool packed = call.has("cu_seqlens");
  const int outer = packed ? 1 : 2;
  if (tensor.rank() != outer + 1 + std::ranges::count(inner, ',')) {
    return BadShape(
        call, name,
        absl::StrCat(packed ? "with cu_seqlens, send [" : "without cu_seqlens, send [batch, ",
                     "tokens, ", inner, "]"));
  }
  if (packed) {
    KS_RETURN_IF_ERROR(RequireRank("cu_seqlens", call["cu_seqlens"], 1));
    KS_RETURN_IF_ERROR(RequireSize("cu_seqlens", call["cu_seqlens"], 0, 1, kMostSequences + 1));
  } else {
    KS_RETURN_IF_ERROR(RequireSize(name, tensor, 0, 0, kMostSequences));
  }
  KS_RETURN_IF_ERROR(RequireSize(name, tensor, outer - 1, 0, kMostTokens));
  int64_t most = kMostChannels;
  for (int dim = outer; dim < tensor.rank(); ++dim) {
    KS_RETURN_IF_ERROR(RequireSize(name, tensor, dim, 1, most));
    most /= tensor.shape[dim];
  }
  return Dims(tensor.shape.begin(), tensor.shape.begin() + outer);
}

absl::Status CheckStates(const Call& call, const Dims& row) {
  const Tensor& state = call["state"];
  constexpr std::array kForEachSequence = {"state_indices", "has_initial_state"};
  for (const char* name : kForEachSequence) {
    if (call.has(name) && !state.present()) return Invalid(name, " is set, so state is required");
  }
  if (!state.present()) return absl::OkStatus();
  const int64_t count = SequenceCount(call);
  for (const char* name : kForEachSequence) KS_RETURN_IF_ERROR(RequireShape(call, name, {count}));
  if (state.rank() == 0 || state.shape != Joined({state.shape[0]}, row))
    return BadShape(call, "state", absl::StrCat("send [rows, ", ToString(row).substr(1)));
  if (!call.has("state_indices") && state.shape[0] < count) {
    return BadShape(
        call, "state",
        absl::StrCat("without state_indices, each of the ", count, " sequences needs a row"));
  }
  return RequireSize("state", state, 0, 1, kMostStateRows);
}

Dims Joined(Dims outer, const Dims& inner) {
  for (const int64_t size : inner) outer.push_back(size);
  return outer;
}

Sequences SequencesOf(const Call& call) {
  const Tensor& flags = call["has_initial_state"];
  Sequences sequences{
      .count = static_cast<int>(SequenceCount(call)),
      .tokens = static_cast<int>(call.first().shape[call.has("cu_seqlens") ? 0 : 1]),
      .offsets = IndicesOf(call["cu_seqlens"]),
      .state_rows = call.has("state") ? static_cast<int>(call["state"].shape[0]) : 0,
      .state_indices = IndicesOf(call["state_indices"])};
  if (flags.present()) {
    sequences.has_initial_state = {static_cast<const uint8_t*>(flags.data), flags.dtype, 0,
                                   flags.strides[0] * ElementBytes(flags.dtype)};
  }
  return sequences;
}

bool BeginSequences(const Call& call, ErrorRecord& errors) {
  const Sequences sequences = SequencesOf(call);
  std::vector<int> owners(sequences.state_indices.present() ? sequences.state_rows : 0);
  if (!sequences.Check(LoneThread(), owners.data(), errors)) return false;
  if (!sequences.packed() || sequences.Start(sequences.count) == sequences.tokens) return true;
  for (const Argument& argument : call.spec().arguments) {
    if (argument.kind == Argument::kOutput && call.has(argument.name))
      Line(call[argument.name]).Fill(Number::Integer(0));
  }
  return true;
}

absl::Status ExplainSequenceFault(const Call& call, int64_t item, int32_t value) {
  const auto entry = [&](absl::string_view name, const auto&... rule) {
    return Invalid(name, "[", item / kSequenceFaults, "] is ", value, rule...);
  };
  const Sequences sequences = SequencesOf(call);
  const auto fault = static_cast<SequenceFault>(item % kSequenceFaults);
  if (fault == SequenceFault::kOffset) {
    return entry("cu_seqlens", "; offsets start at 0, never decrease, and stay within the ",
                 sequences.tokens, " tokens");
  }
  if (fault == SequenceFault::kRepeatedStateRow)
    return entry("state_indices", ", as is an earlier entry; give each sequence its own row");
  return entry("state_indices", "; it must be from 0 to ", sequences.state_rows - 1,
               ", or -1 for a sequence with no tokens");
}

// Sequences past the pool's rows are left empty, which only a packed batch allows.
void MakeSequencesPlausible(const Call& call) {
  const Sequences all = SequencesOf(call);
  const int64_t used = all.state_rows > 0 ? std::min(all.count, all.state_rows) : all.count;
  FillEach(call["cu_seqlens"],
           [&](int64_t b) { return std::min(b, used) * all.tokens / std::max<int64_t>(used, 1); });
  FillEach(call["state_indices"],
           [&](int64_t b) { return b < used ? all.state_rows - 1 - b : Sequences::kNoRow; });
}

double Load(const HeadsView& view, int64_t offset) {
  if (view.dtype == DType::kFloat64) return static_cast<const double*>(view.data)[offset];
  return view.present() ? LoadFloat(view.dtype, view.data, offset) : 0;
}

void Store(const HeadsView& view, int64_t offset, double value) {
  if (view.dtype == DType::kFloat64) {
    static_cast<double*>(view.data)[offset] = value;
  } else if (view.present()) {
    StoreFloat(view.dtype, view.data, offset, static_cast<float>(value));
  }
}

void LoadChannels(const HeadsView& view, int64_t offset, std::span<double> values) {
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = Load(view, offset + i * view.channel_stride);
}

void StoreChannels(const HeadsView& view, int64_t offset, std::span<const double> values) {
  for (int64_t i = 0; i < std::ssize(values); ++i)
    Store(view, offset + i * view.channel_stride, values[i]);
}

}  // namespace kernelserve::host
