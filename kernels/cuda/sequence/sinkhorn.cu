// Sinkhorn's iteration, its gradient, and the projection that gives a layer its weights.
#include "kernels/cuda/sequence/common.cuh"

namespace kernelserve {
namespace sequence {
namespace {

constexpr int kThreads = 128, kUsualSize = 4;

// Each of kSize lanes holds a column of one matrix. The entries past the matrix's size stay 0.
template <int kSize>
class Columns {
 public:
  __device__ __forceinline__ explicit Columns(const SinkhornParams& p)
      : p_(p),
        own_((int64_t{blockIdx.x} * kThreads + threadIdx.x) / kSize),
        column_(threadIdx.x % kSize) {}

  __device__ __forceinline__ int column() const { return column_; }
  __device__ __forceinline__ int64_t token() const { return own_; }
  __device__ __forceinline__ bool Has(int row) const {
    return own_ < p_.grid.size() && row < p_.size && column_ < p_.size;
  }
  __device__ __forceinline__ int64_t At(const HeadsView& view, int row) const {
    return p_.grid.Offset(view, own_) + row * view.head_stride + column_ * view.channel_stride;
  }

  // With `divisors`, lane i notes there those of row i and column i, for Undo.
  template <typename Logit>
  __device__ __forceinline__ void Iterate(Logit logit, float* divisors) {
    const auto eps = static_cast<float>(p_.eps);
    float row_eps[kSize];  // The first division undoes a shift that keeps expf from overflowing.
    Unrolled<kSize>([&](int i) {
      const float x = Has(i) ? logit(i) : -kInf;
      const float shift = p_.iterations > 0 ? fmaxf(MaxOverLanes<kSize>(x), kLeastShift) : 0;
      entries_[i] = expf(x - shift);
      row_eps[i] = eps * expf(-shift);
    });
    for (int iteration = 0; iteration < p_.iterations; ++iteration) {
      float row_divisor = 0, column_divisor = eps;
      Unrolled<kSize>([&](int i) {
        const float divisor =
            SumOverLanes<kSize>(entries_[i]) + (iteration == 0 ? row_eps[i] : eps);
        if (i == column_) row_divisor = divisor;
        if (Has(i)) column_divisor += entries_[i] = __fdividef(entries_[i], divisor);
      });
      Unrolled<kSize>([&](int i) {
        if (Has(i)) entries_[i] = __fdividef(entries_[i], column_divisor);
      });
      if (divisors != nullptr) *Noted(divisors, iteration) = {row_divisor, column_divisor};
    }
  }

  // Turns the entries into the gradient of the logits. It carries that of each entry's logarithm.
  __device__ __forceinline__ void Undo(float* divisors) {
    float gradient[kSize];
    Unrolled<kSize>(
        [&](int i) { gradient[i] = Has(i) ? Load(p_.dout, At(p_.dout, i)) * entries_[i] : 0; });
    for (int iteration = p_.iterations - 1; iteration >= 0; --iteration) {
      const float2 noted = *Noted(divisors, iteration);
      float column_sum = 0;
      Unrolled<kSize>([&](int i) { column_sum += gradient[i]; });
      Unrolled<kSize>([&](int i) {
        gradient[i] -= entries_[i] * column_sum;
        entries_[i] *= noted.y;
        gradient[i] -= entries_[i] * SumOverLanes<kSize>(gradient[i]);
        entries_[i] *= __shfl_sync(kWholeWarp, noted.x, i, kSize);
      });
    }
    Unrolled<kSize>([&](int i) { entries_[i] = gradient[i]; });
  }

  __device__ __forceinline__ void Write() const {
    Unrolled<kSize>([&](int i) {
      if (Has(i)) Store(p_.out, At(p_.out, i), entries_[i]);
    });
  }

 private:
  static constexpr float kLeastShift = -80;  // So that its exponential is in range.

  static __device__ __forceinline__ float2* Noted(float* divisors, int iteration) {
    return reinterpret_cast<float2*>(divisors) +
           (int64_t{iteration} * gridDim.x + blockIdx.x) * kThreads + threadIdx.x;
  }

  const SinkhornParams& p_;
  int64_t own_;
  int column_;
  float entries_[kSize];
};

int SizeFor(const SinkhornParams& p) {
  return p.size <= kUsualSize ? kUsualSize : kMostSinkhornSize;
}
int64_t BlocksFor(const SinkhornParams& p) {
  return CeilDiv<int64_t>(p.grid.size() * SizeFor(p), kThreads);
}

template <int kSize>
__global__ void __launch_bounds__(kThreads)
    Sinkhorn(const __grid_constant__ SinkhornParams p, float* divisors) {
  TriggerAndSync();
  Columns<kSize> columns(p);
  columns.Iterate([&](int row) { return Load(p.x, columns.At(p.x, row)); }, divisors);
  if (p.dout.present()) columns.Undo(divisors);
  columns.Write();
}

// x times phi, in tiles. The depth is split so that a few tokens fill the card too.
struct Projection {
  static constexpr int kTokens = 64, kColumns = 32, kDepth = 32;
  static constexpr int kFewSplits = 16;  // So few that a thread can add them up.

  explicit Projection(const StreamGateParams& p)
      : token_tiles(CeilDiv<int64_t>(p.sinkhorn.grid.size(), kTokens)),
        column_tiles(CeilDiv(p.columns(), kColumns)),
        width(p.columns() + 1),
        steps_in_stream(CeilDiv(p.channels, kDepth)) {
    constexpr int64_t kWantedBlocks = 2048, kMostSplits = 128;
    const int steps = p.streams() * steps_in_stream;
    const int64_t wanted = kWantedBlocks / std::max<int64_t>(token_tiles * column_tiles, 1);
    steps_in_split = CeilDiv(steps, static_cast<int>(std::clamp<int64_t>(wanted, 1, kMostSplits)));
    splits = CeilDiv(steps, steps_in_split);
  }

  int64_t token_tiles;
  int column_tiles, width, steps_in_stream, steps_in_split, splits;
  float* sums = nullptr;  // [tokens, splits, width]. The last of a row is the sum of squares.
};

// A thread sums 4 tokens by 4 columns, and loads the next step's tiles meanwhile.
__global__ void __launch_bounds__(kThreads)
    Project(const __grid_constant__ StreamGateParams p, const Projection plan, bool aligned) {
  constexpr int kTokens = Projection::kTokens, kColumns = Projection::kColumns,
                kDepth = Projection::kDepth;
  constexpr int kLanes = kDepth / 4, kRows = kThreads / kLanes;
  static_assert(kColumns == kDepth);
  __shared__ float4 xs[kTokens][kLanes + 1], phis[kDepth][kLanes];
  TriggerAndSync();
  const int split = blockIdx.x % plan.splits, lane = threadIdx.x % kLanes,
            row = threadIdx.x / kLanes;
  const int column = blockIdx.x / plan.splits % plan.column_tiles * kColumns + 4 * lane;
  const int64_t first_token = int64_t{blockIdx.x / plan.splits / plan.column_tiles} * kTokens + row;
  const TokenGrid& grid = p.sinkhorn.grid;
  int64_t x_rows[4];
  Unrolled<4>(
      [&](int i) { x_rows[i] = grid.Offset(p.x, min(first_token + i * kRows, grid.size() - 1)); });

  float x[4][4], phi[kDepth / kRows][4], sums[4][4] = {}, squares[4] = {};
  const int first_step = split * plan.steps_in_split;
  const int end_step = min(first_step + plan.steps_in_split, p.streams() * plan.steps_in_stream);
  for (int step = first_step; step <= end_step; ++step) {
    if (step > first_step) {
      __syncthreads();
      Unrolled<4>([&](int i) {
        xs[row + i * kRows][lane] = {x[i][0], x[i][1], x[i][2], x[i][3]};
        Unrolled<4>([&](int j) { squares[i] += x[i][j] * x[i][j]; });
      });
      Unrolled<kDepth / kRows>([&](int i) {
        phis[row + i * kRows][lane] = {phi[i][0], phi[i][1], phi[i][2], phi[i][3]};
      });
      __syncthreads();
    }
    if (step < end_step) {
      const int stream = step / plan.steps_in_stream,
                channel = step % plan.steps_in_stream * kDepth;
      LoadRuns(x, p.x, p.x.channel_stride, aligned, [&](int i) {
        return Run{x_rows[i] + stream * p.x.head_stride + (channel + 4 * lane) * p.x.channel_stride,
                   p.channels - channel - 4 * lane};
      });
      LoadRuns(phi, p.phi, p.phi.channel_stride, aligned, [&](int i) {
        const int own = channel + row + i * kRows;
        return Run{p.phi.Offset(0, 0, stream * p.channels + own) + column * p.phi.channel_stride,
                   own < p.channels ? p.columns() - column : 0};
      });
    }
    if (step == first_step) continue;
    Unrolled<kLanes>([&](int run) {
      std::array<float, 4> left[4];
      Unrolled<4>(
          [&](int i) { left[i] = std::bit_cast<std::array<float, 4>>(xs[row + i * kRows][run]); });
      Unrolled<4>([&](int k) {
        const auto right = std::bit_cast<std::array<float, 4>>(phis[4 * run + k][lane]);
        Unrolled<16>([&](int n) { sums[n / 4][n % 4] += left[n / 4][k] * right[n % 4]; });
      });
    });
  }
  Unrolled<4>([&](int i) {
    const float all_squares = SumOverLanes<kLanes>(squares[i]);
    if (first_token + i * kRows >= grid.size()) return;
    float* const to = plan.sums + ((first_token + i * kRows) * plan.splits + split) * plan.width;
    if (column == 0) to[plan.width - 1] = all_squares;
    Unrolled<4>([&](int j) {
      if (column + j < p.columns()) to[column + j] = sums[i][j];
    });
  });
}

// The same on tensor cores, for bfloat16 streams and up to 24 columns. A warp has a tile and a
// split. Lanes load neighbouring channels of x, and take phi's rows in the order that results. phi
// is cut into three bfloat16 parts, which hold all of a float32.
constexpr int kColumnTiles = 3;

__global__ void __launch_bounds__(kWarpSize)
    ProjectOnTensorCores(const __grid_constant__ StreamGateParams p, const Projection plan) {
#if __CUDA_ARCH__ >= 800
  using T = __nv_bfloat16;
  constexpr int kRows = Projection::kTokens / 8, kParts = 3;
  TriggerAndSync();
  const int split = blockIdx.x % plan.splits, row = threadIdx.x / 4, quad = threadIdx.x % 4;
  const int64_t first_token = int64_t{blockIdx.x / plan.splits} * Projection::kTokens + row;
  const TokenGrid& grid = p.sinkhorn.grid;
  const T* x_rows[kRows];
  Unrolled<kRows>([&](int i) {
    x_rows[i] = static_cast<const T*>(p.x.data) +
                grid.Offset(p.x, min(first_token + 8 * i, grid.size() - 1));
  });

  float sums[kRows / 2][kColumnTiles][4] = {}, squares[kRows] = {};
  const int end_step = min((split + 1) * plan.steps_in_split, p.streams() * plan.steps_in_stream);
  for (int step = split * plan.steps_in_split; step < end_step; ++step) {
    const int stream = step / plan.steps_in_stream;
    const int channel = step % plan.steps_in_stream * Projection::kDepth + 8 * quad;
    std::array<uint32_t, 4> x[kRows];
    Unrolled<kRows>([&](int i) {
      x[i] = std::bit_cast<std::array<uint32_t, 4>>(
          *reinterpret_cast<const uint4*>(x_rows[i] + stream * p.x.head_stride + channel));
    });
    uint32_t phi[kColumnTiles][8];
    Unrolled<kColumnTiles * 8>([&](int n) {
      const int column = min(n / 8 * 8 + row, p.columns() - 1);
      phi[n / 8][n % 8] =
          LoadBits(p.phi, p.phi.Offset(0, 0, stream * p.channels + channel + n % 8) +
                              column * p.phi.channel_stride);
    });
    Unrolled<kRows * 4>([&](int n) {
      const float2 pair = Unpack<T>(x[n / 4][n % 4]);
      squares[n / 4] += pair.x * pair.x + pair.y * pair.y;
    });
    Unrolled<kColumnTiles>([&](int j) {
      // Tensor cores round their sums towards zero, so each step's start afresh.
      float rest[8], of_step[kRows / 2][4] = {};
      Unrolled<8>([&](int k) { rest[k] = FromBits(p.phi, phi[j][k]); });
      Unrolled<kParts>([&](int /*part*/) {
        uint32_t right[4];
        Unrolled<4>([&](int k) {
          right[k] = Pack<T>(rest[2 * k], rest[2 * k + 1]);
          rest[2 * k] -= Unpack<T>(right[k]).x, rest[2 * k + 1] -= Unpack<T>(right[k]).y;
        });
        Unrolled<kRows>([&](int n) {
          const int i = n % (kRows / 2), k = n / (kRows / 2) * 2;
          const uint32_t left[4] = {x[2 * i][k], x[2 * i + 1][k], x[2 * i][k + 1],
                                    x[2 * i + 1][k + 1]};
          Mma<T, false>(of_step[i], left, right[k], right[k + 1]);
        });
      });
      Unrolled<kRows * 2>([&](int n) { sums[n / 4][j][n % 4] += of_step[n / 4][n % 4]; });
    });
  }
  Unrolled<kRows>([&](int i) {
    const float all_squares = SumOverLanes<4>(squares[i]);
    if (first_token + 8 * i >= grid.size()) return;
    float* const to = plan.sums + ((first_token + 8 * i) * plan.splits + split) * plan.width;
    if (quad == 0) to[plan.width - 1] = all_squares;
    Unrolled<kColumnTiles * 2>([&](int n) {
      const int column = n / 2 * 8 + 2 * quad + n % 2;
      if (column < p.columns()) to[column] = sums[i / 2][n / 2][i % 2 * 2 + n % 2];
    });
  });
#endif
}

// A warp for each token and column adds up its splits, into the first.
__global__ void JoinSplits(const Projection plan, int64_t tokens) {
  TriggerAndSync();
  ForEachWarpItem(tokens * plan.width, [&](int64_t item, int lane) {
    float* const first =
        plan.sums + item / plan.width * plan.splits * plan.width + item % plan.width;
    float sum = 0;
    for (int split = lane; split < plan.splits; split += kWarpSize)
      sum += first[split * plan.width];
    sum = SumOverLanes<kWarpSize>(sum);
    if (lane == 0) *first = sum;
  });
}

template <int kSize>
__global__ void __launch_bounds__(kThreads)
    Gate(const __grid_constant__ StreamGateParams p, const Projection plan) {
  TriggerAndSync();
  Columns<kSize> columns(p.sinkhorn);
  const int n = p.streams(), j = columns.column();
  const auto sum = [&](int column) {
    const float* const first = plan.sums + columns.token() * plan.splits * plan.width + column;
    float whole = 0;
    for (int split = 0; split < (plan.splits > Projection::kFewSplits ? 1 : plan.splits); ++split)
      whole += first[split * plan.width];
    return whole;
  };
  const float factor =
      columns.Has(0) ? rsqrtf(sum(plan.width - 1) / p.depth() + static_cast<float>(p.norm_eps)) : 0;
  const auto logit = [&](int part, int column) {
    return Load(p.alpha, part * p.alpha.channel_stride) * sum(column) * factor +
           Load(p.bias, column * p.bias.channel_stride);
  };
  if (columns.Has(0)) {
    const auto at = [&](const HeadsView& view) {
      return p.sinkhorn.grid.Offset(view, columns.token()) + j * view.head_stride;
    };
    Store(p.pre, at(p.pre), Sigmoid(logit(0, j)));
    Store(p.post, at(p.post), 2 * Sigmoid(logit(1, n + j)));
  }
  columns.Iterate([&](int row) { return logit(2, (2 + row) * n + j); }, nullptr);
  columns.Write();
}

}  // namespace
}  // namespace sequence

int64_t SinkhornBytes(const SinkhornParams& p) {
  using namespace sequence;
  return p.dout.present() ? BlocksFor(p) * kThreads * p.iterations * int64_t{sizeof(float2)} : 0;
}

cudaError_t LaunchSinkhorn(const SinkhornParams& p, void* workspace, cudaStream_t stream) {
  using namespace sequence;
  return Launch(SizeFor(p) == kUsualSize ? Sinkhorn<kUsualSize> : Sinkhorn<kMostSinkhornSize>,
                BlocksFor(p), kThreads, stream, p,
                p.dout.present() ? static_cast<float*>(workspace) : nullptr);
}

int64_t StreamGateBytes(const StreamGateParams& p) {
  const sequence::Projection plan(p);
  return p.sinkhorn.grid.size() * plan.splits * plan.width * int64_t{sizeof(float)};
}

cudaError_t LaunchStreamGates(const StreamGateParams& p, bool tensor_cores, void* workspace,
                              cudaStream_t stream) {
  using namespace sequence;
  Projection plan(p);
  plan.sums = static_cast<float*>(workspace);
  const int64_t tokens = p.sinkhorn.grid.size();
  const bool aligned =
      p.channels % 4 == 0 && p.columns() % 4 == 0 && HasRunsOf(4, p.x) && HasRunsOf(4, p.phi);
  tensor_cores &= p.x.dtype == DType::kBFloat16 && HasRunsOf(8, p.x) &&
                  p.channels % Projection::kDepth == 0 && p.columns() <= 8 * kColumnTiles;
  const int64_t blocks = plan.token_tiles * plan.column_tiles * plan.splits;
  if (const cudaError_t error =
          tensor_cores ? Launch(ProjectOnTensorCores, blocks, kWarpSize, stream, p, plan)
                       : Launch(Project, blocks, kThreads, stream, p, plan, aligned))
    return error;
  if (const cudaError_t error = Launch(
          JoinSplits, plan.splits > Projection::kFewSplits ? WarpLoopGrid(tokens * plan.width) : 0,
          kWarpLoopThreads, stream, plan, tokens))
    return error;
  return Launch(SizeFor(p.sinkhorn) == kUsualSize ? Gate<kUsualSize> : Gate<kMostSinkhornSize>,
                BlocksFor(p.sinkhorn), kThreads, stream, p, plan);
}

}  // namespace kernelserve
