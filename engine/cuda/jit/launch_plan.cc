// Chooses how threads share out a loop nest, and works out the kernel's arguments.
#include <algorithm>
#include <bit>
#include <tuple>

#include "engine/cuda/jit/kernel_spec.h"

namespace kernelserve::jit {
namespace {

static_assert(FusedElementwise::kMostInputs + FusedElementwise::kMostOutputs <=
                  Arguments::kMostViews &&
              FusedElementwise::kMostNumbers <= Arguments::kMostNumbers);

constexpr int kVectorBytes = 16;
constexpr int kBlockThreads = 256;

// A team that holds its row has at most so many lanes, each with so many elements.
constexpr int kMostHoldingLanes = 512, kMostHeld = 32;
static_assert(FusedElementwise::kLongestNormalizedRow <= int64_t{kMostHoldingLanes} * kMostHeld);

int PowerOfTwoFrom(int64_t count, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(count, 1, most))));
}

Extent ExtentOf(int64_t size) {
  if (size > INT32_MAX) return {size};
  const auto divisor = static_cast<uint64_t>(size);
  const auto shift = static_cast<uint32_t>(std::bit_width(divisor - 1));
  return {size, static_cast<uint32_t>((((uint64_t{1} << shift) - divisor) << 32) / divisor + 1),
          shift};
}

// Whether runs of `count` elements along `dim` can be moved whole.
bool HasVectors(const Tensor& tensor, int dim, int count) {
  const int64_t bytes = ElementBytes(tensor.dtype);
  auto bits = reinterpret_cast<uintptr_t>(tensor.data);
  for (int other = 0; other < tensor.rank(); ++other) {
    if (other != dim && tensor.shape[other] > 1) bits |= tensor.strides[other] * bytes;
  }
  return tensor.strides[dim] == 1 && bits % std::min<int64_t>(count * bytes, kVectorBytes) == 0;
}

uint64_t BitsOf(const Number& number, Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::kInt64) return number.As<int64_t>();
  return arithmetic == Arithmetic::kFloat ? std::bit_cast<uint32_t>(number.As<float>())
                                          : std::bit_cast<uint64_t>(number.As<double>());
}

class Planner {
 public:
  Planner(const FusedElementwise& op, int multiprocessors)
      : op_(op), analysis_(op.Analyze()), multiprocessors_(multiprocessors) {
    for (const Tensor& input : op.inputs) tensors_.push_back(&input);
    for (size_t i = 0; i < op.results.size(); ++i) tensors_.push_back(&op.outs[i]);
    tiling_.rank = static_cast<int>(op.shape().size());
    tiling_.reduced = op.reduced;
    tiling_.wide = op.elements() >= 1 << 30;
    for (const Tensor* tensor : tensors_) {
      tiling_.wide |= tensor->Extent().size() / ElementBytes(tensor->dtype) > INT32_MAX;
      // The others come from the caches, so their layout matters less.
      if (Varies(*tensor, last()) && WithoutBroadcast(*tensor).elements() * 4 > op.elements())
        large_.push_back(tensor);
    }
  }

  Launch Plan() && {
    const Tensor* transposed = op_.reduced == 0 ? FindTransposed() : nullptr;
    // A tile is width x chunks elements for each thread.
    const int side = op_.steps.size() <= 6 ? 8 : 4;
    const bool by_columns = op_.reduced != 0 && !tiling_.reduces_last();
    ChooseWidth(transposed != nullptr ? side : by_columns ? 8 : kVectorBytes);
    if (transposed != nullptr) ChooseTile(*transposed, side);
    CountItems();
    if (op_.reduced != 0) {
      by_columns ? ShareColumns() : ShareRows();
      Split();
    } else if (transposed != nullptr) {
      launch_.blocks = arguments_.kept_items;
    } else {
      const bool is_small = arguments_.kept_items <= 1 << 17;
      tiling_.chunks = is_small ? 1 : std::clamp(8 / tiling_.width, 2, 8);
      launch_.blocks = CeilDiv(arguments_.kept_items, int64_t{tiling_.chunks} * tiling_.threads);
    }
    BindOperands();
    KernelSpec& spec = launch_.spec;
    spec.dims = std::move(analysis_.dims);
    spec.pass = std::move(analysis_.pass);
    spec.passes = analysis_.passes;
    return std::move(launch_);
  }

 private:
  static bool Varies(const Tensor& tensor, int dim) {
    return (VaryingDims(tensor) >> dim & 1) != 0;
  }
  int last() const { return tiling_.last(); }
  int64_t length() const { return op_.shape().back(); }

  // A large input whose neighbours in memory lie along another dimension, which becomes `across`.
  const Tensor* FindTransposed() {
    constexpr int64_t kShortestSide = 8;
    for (const Tensor& input : op_.inputs) {
      if (length() < kShortestSide || std::abs(input.strides.back()) < kShortestSide) continue;
      for (int dim = 0; dim < last() && std::ranges::count(large_, &input) > 0; ++dim) {
        if (input.strides[dim] != 1 || input.shape[dim] < kShortestSide) continue;
        tiling_.across = dim;
        return &input;
      }
    }
    return nullptr;
  }

  void ChooseWidth(int most) {
    int& width = tiling_.width = large_.empty() ? 1 : most;
    for (const Tensor* tensor : large_)
      width = std::min(width, static_cast<int>(kVectorBytes / ElementBytes(tensor->dtype)));
    const auto fits = [&](const Tensor* tensor) {
      return tensor->strides.back() != 1 || HasVectors(*tensor, last(), width);
    };
    // A short last item would waste too much of a short row, and not fit the longest held one.
    const bool may_be_ragged = tiling_.across < 0 && length() >= 64 &&
                               (!analysis_.normalizes || op_.reduced_elements() == length());
    while (width > 1 &&
           !((length() % width == 0 || may_be_ragged) && std::ranges::all_of(large_, fits)))
      width /= 2;
    tiling_.ragged = length() % width != 0;
  }

  void ChooseTile(const Tensor& transposed, int side) {
    const int dim = tiling_.across;
    const int most =
        std::min(side, static_cast<int>(kVectorBytes / ElementBytes(transposed.dtype)));
    int chunks = most;
    while (chunks > 1 &&
           (transposed.shape[dim] % chunks != 0 || !HasVectors(transposed, dim, chunks)))
      chunks /= 2;
    tiling_.chunks = chunks > 1 ? chunks : most;
    arguments_.length_across = transposed.shape[dim];
  }

  void CountItems() {
    arguments_.length = length();
    arguments_.reduced_elements = static_cast<double>(op_.reduced_elements());
    arguments_.kept_items = arguments_.reduced_items = 1;
    const int64_t tile = tiling_.across >= 0 ? kTileSide : 1;
    for (int dim = 0; dim < tiling_.rank; ++dim) {
      const int64_t step = dim == last()           ? tile * tiling_.width
                           : dim == tiling_.across ? tile * tiling_.chunks
                                                   : 1;
      const int64_t size = CeilDiv(op_.shape()[dim], step);
      arguments_.extents[dim] = ExtentOf(size);
      ((op_.reduced >> dim & 1) != 0 ? arguments_.reduced_items : arguments_.kept_items) *= size;
    }
  }

  // Enough loads under way for each thread to cover the latency of memory.
  int ChunksInFlight() const { return tiling_.width == 16 ? 2 : tiling_.width >= 4 ? 4 : 8; }

  void ShareRows() {
    const int64_t items = arguments_.reduced_items;
    const bool is_read_again = analysis_.passes > 1 || analysis_.normalizes;
    tiling_.chunks = ChunksInFlight();
    tiling_.loops = items * tiling_.width >
                    (is_read_again ? int64_t{kMostHoldingLanes} * kMostHeld
                                   : int64_t{kBlockThreads} * tiling_.chunks * tiling_.width);
    if (tiling_.loops) {
      // Fewer rows at a time are more likely to stay in the L2 cache between passes.
      tiling_.threads = tiling_.lanes = is_read_again ? 1024 : kBlockThreads;
      if (is_read_again) tiling_.chunks = std::min(tiling_.chunks, 16 / tiling_.width);
      return;
    }
    tiling_.lanes =
        std::max(PowerOfTwoFrom(CeilDiv<int64_t>(items, tiling_.chunks), kMostHoldingLanes),
                 PowerOfTwoFrom(items, 4));
    const int64_t chunks = CeilDiv<int64_t>(items, tiling_.lanes);
    tiling_.chunks = chunks <= 4 ? static_cast<int>(chunks) : PowerOfTwoFrom(chunks, kMostHeld);
    tiling_.threads = tiling_.lanes > 32 ? tiling_.lanes : 128;
  }

  void ShareColumns() {
    // With few columns, narrow blocks leave fewer parts for the last block to combine.
    const int64_t side = arguments_.extents[last()].size;
    const bool is_narrow = tiling_.width >= 4 && arguments_.kept_items < 1024;
    const int teams = PowerOfTwoFrom(side, is_narrow ? 8 : 32);
    tiling_.chunks = std::min(ChunksInFlight(), PowerOfTwoFrom(arguments_.reduced_items, 8));
    // Where the columns alone fill the GPU, each thread keeps its own.
    const int64_t wanted = CeilDiv(int64_t{multiprocessors_} * 1024, arguments_.kept_items);
    tiling_.lanes = PowerOfTwoFrom(std::min(wanted, arguments_.reduced_items / tiling_.chunks),
                                   kBlockThreads / teams);
    tiling_.loops = arguments_.reduced_items > int64_t{tiling_.lanes} * tiling_.chunks;
  }

  void Split() {
    constexpr int64_t kBlocksPerMultiprocessor = 4;
    launch_.blocks = CeilDiv<int64_t>(arguments_.kept_items, tiling_.teams());
    if (!tiling_.loops || analysis_.passes > 1) return;
    const int64_t turn = int64_t{tiling_.lanes} * tiling_.chunks;
    const int64_t turns = CeilDiv(arguments_.reduced_items, turn);
    const int64_t parts =
        std::min(multiprocessors_ * kBlocksPerMultiprocessor / launch_.blocks, turns / 2);
    if (parts < 2) return;
    tiling_.splits = true;
    arguments_.items_per_part = CeilDiv(turns, parts) * turn;
    launch_.parts = CeilDiv(arguments_.reduced_items, arguments_.items_per_part);
    launch_.workspace_bytes =
        std::ranges::count(op_.steps, FusedStep::Kind::kReduce, &FusedStep::kind) * launch_.blocks *
        launch_.parts * tiling_.teams() * tiling_.width * int64_t{sizeof(uint64_t)};
  }

  KernelSpec::Operand Bind(int step, size_t index, bool is_input) {
    const Tensor& tensor = *tensors_[index];
    arguments_.views[index].data = tensor.data;
    std::ranges::copy(tensor.strides, arguments_.views[index].strides);
    const int across = tiling_.across;
    Access access = Access::kStrided;
    if (!Varies(tensor, last())) {
      access = Access::kUniform;
    } else if (HasVectors(tensor, last(), tiling_.width)) {
      access = Access::kVector;
    } else if (is_input && across >= 0 && tensor.shape[across] % tiling_.chunks == 0 &&
               HasVectors(tensor, across, tiling_.chunks)) {
      access = Access::kAcross;
    }
    return {step, VaryingDims(tensor), access};
  }

  void BindOperands() {
    KernelSpec& spec = launch_.spec;
    spec.steps = op_.steps;
    spec.inputs.resize(op_.inputs.size());
    for (int i = 0; i < std::ssize(op_.steps); ++i) {
      const FusedStep& step = op_.steps[i];
      if (step.kind == FusedStep::Kind::kLoad) spec.inputs[step.index] = Bind(i, step.index, true);
      if (step.kind == FusedStep::Kind::kNumber)
        arguments_.numbers[step.index] = BitsOf(op_.numbers[step.index], step.arithmetic);
    }
    for (const FusedElementwise::Result& result : op_.results)
      spec.outputs.push_back(Bind(result.step, spec.inputs.size() + spec.outputs.size(), false));
  }

  const FusedElementwise& op_;
  FusedElementwise::Analysis analysis_;
  int multiprocessors_;
  absl::InlinedVector<const Tensor*, 8> tensors_, large_;
  Launch launch_;
  Tiling& tiling_ = launch_.spec.tiling;
  Arguments& arguments_ = launch_.arguments;
};

}  // namespace

bool KernelSpec::operator<(const KernelSpec& other) const {
  const auto key = [](const KernelSpec& spec) {
    const Tiling& t = spec.tiling;
    return std::tie(t.rank, t.reduced, t.across, t.width, t.chunks, t.threads, t.lanes, t.ragged,
                    t.wide, t.loops, t.splits, spec.inputs, spec.outputs, spec.steps);
  };
  return key(*this) < key(other);
}

Launch PlanLaunch(const FusedElementwise& op, int multiprocessors) {
  return Planner(op, multiprocessors).Plan();
}

}  // namespace kernelserve::jit
