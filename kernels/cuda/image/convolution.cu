// Convolution as an implicit GEMM in float32, for what cuDNN refuses or has no plan for yet.
//
// Tiles    A block computes 64 rows by 64 columns of one group; a thread, 4 by 4.
// Columns  Pixels, with the taps as the depth; for the filter's gradient, the other way round.
// Depth    It passes through shared memory in slices of 16.
// Edges    What lies outside loads as 0.
#include "kernels/cuda/image/sites.cuh"

namespace kernelserve::image {
namespace {

constexpr int kTile = 64, kDepth = 16, kSide = 16, kEach = kTile / kSide, kThreads = kSide * kSide;

struct Shared {
  Convolution::Pixel pixels[kTile];
  Convolution::Tap taps[kTile];
  float a[kDepth][kTile + 1], b[kDepth][kTile];
  float sums[kTile][kTile + 1];
};

__global__ void __launch_bounds__(kThreads)
    ImplicitGemm(const __grid_constant__ Convolution c, int row_tiles, int column_tiles) {
  __shared__ Shared s;
  const bool makes_filter = c.pass == Convolution::kFilter;
  const int thread = threadIdx.x, x = thread % kSide, y = thread / kSide;
  const int group = blockIdx.x / column_tiles / row_tiles;
  const int first_row = blockIdx.x / column_tiles % row_tiles * kTile;
  const int first_column = blockIdx.x % column_tiles * kTile;
  const int pixels = static_cast<int>(c.pixels()), all_depth = makes_filter ? pixels : c.taps();
  const int rows = min(kTile, c.rows() - first_row);
  const int columns = min(kTile, (makes_filter ? c.taps() : pixels) - first_column);
  const int64_t filter = c.FilterOffset(group, first_row);
  const int64_t row_stride = c.FilterOffset(0, 1);

  const auto locate = [&](bool is_pixel, int index) {
    if (is_pixel) {
      s.pixels[thread] = c.PixelAt(group, index);
    } else {
      s.taps[thread] = c.TapAt(index);
    }
  };
  if (thread < columns) locate(!makes_filter, first_column + thread);

  float sums[kEach][kEach] = {};
  for (int left = all_depth; left > 0; left -= kDepth) {
    if (thread < min(kDepth, left)) locate(makes_filter, all_depth - left + thread);
    __syncthreads();
#pragma unroll 2
    for (int i = 0; i < kEach; ++i) {
      const int row = y + i * kSide, k = thread / kTile + i * kEach, column = thread % kTile;
      float a = 0, b = 0;
      if (row < rows && x < left) {
        a = LoadFloat(c.image.dtype, makes_filter ? c.features.data : c.filter.data,
                      makes_filter ? c.TargetOffset(s.pixels[x], first_row + row)
                                   : filter + row * row_stride + s.taps[x].filter);
      }
      if (column < columns && k < left)
        b = c.SourceAt(s.pixels[makes_filter ? k : column], s.taps[makes_filter ? column : k]);
      s.a[x][row] = a;
      s.b[k][column] = b;
    }
    __syncthreads();
#pragma unroll 4
    for (int k = 0; k < kDepth; ++k) {
#pragma unroll
      for (int i = 0; i < kEach * kEach; ++i)
        sums[i / kEach][i % kEach] += s.a[k][y + i / kEach * kSide] * s.b[k][x + i % kEach * kSide];
    }
  }

#pragma unroll
  for (int i = 0; i < kEach * kEach; ++i)
    s.sums[y + i / kEach * kSide][x + i % kEach * kSide] = sums[i / kEach][i % kEach];
  __syncthreads();
  const int column = thread % kTile;
#pragma unroll 1
  for (int row = thread / kTile; row < rows && column < columns; row += kThreads / kTile) {
    const float sum = s.sums[row][column];
    if (makes_filter) {
      StoreFloat(c.filter.dtype, c.filter.data, filter + row * row_stride + s.taps[column].filter,
                 sum);
    } else {
      c.Finish<OneFloat>(s.pixels[column], first_row + row, sum);
    }
  }
}

constexpr int kMostParts = 256;

// Block (b, part) sums a part of the pixels, for `across` bundles of channels.
__global__ void __launch_bounds__(kThreads)
    SumParts(const __grid_constant__ View images, const __grid_constant__ SiteOrder order,
             int across, float* parts) {
  constexpr int kWidth = EightChannels::kWidth;
  __shared__ float of_threads[kThreads * kWidth];
  const int down = kThreads / across, first_channel = blockIdx.x * across * kWidth;
  const int channel = first_channel + threadIdx.x % across * kWidth;
  EightChannels::Values sums = {};
#pragma unroll 2
  for (int64_t pixel = blockIdx.y * down + threadIdx.x / across;
       pixel < images.pixels() && channel < images.channels; pixel += gridDim.y * down) {
    const auto values =
        EightChannels::Load(images, images.Offset(order.At(pixel, channel)), channel);
    ForEachLane<EightChannels>([&](int lane) { sums[lane] += values[lane]; });
  }
  ForEachLane<EightChannels>(
      [&](int lane) { of_threads[threadIdx.x * kWidth + lane] = sums[lane]; });
  for (int half = kThreads * kWidth / 2; half >= across * kWidth; half /= 2) {
    __syncthreads();
    for (int i = threadIdx.x; i < half; i += kThreads) of_threads[i] += of_threads[i + half];
  }
  __syncthreads();
  const int own = first_channel + threadIdx.x;
  if (threadIdx.x < across * kWidth && own < images.channels)
    parts[int64_t{own} * gridDim.y + blockIdx.y] = of_threads[threadIdx.x];
}

__global__ void __launch_bounds__(kWarpLoopThreads)
    JoinParts(const float* parts, int count, const __grid_constant__ View sums) {
  ForEachWarpItem(sums.channels, [&](int64_t channel, int lane) {
    float sum = 0;
    for (int part = lane; part < count; part += kWarpSize) sum += parts[channel * count + part];
    sum = SumOverLanes<kWarpSize>(sum);
    if (lane == 0) OneFloat::Store(sums, {0, static_cast<int>(channel), {}}, {sum});
  });
}

struct SumGrid {
  explicit SumGrid(const View& images) {
    constexpr int kEnoughBlocks = 1024;
    const auto bundles = static_cast<unsigned>(CeilDiv(images.channels, EightChannels::kWidth));
    if (images.is_channels_last()) across = std::min<int>(std::bit_ceil(bundles), kWarpSize);
    blocks = CeilDiv<int>(bundles, across);
    parts =
        static_cast<int>(std::clamp<int64_t>(images.pixels() * across / (8 * kThreads), 1,
                                             std::min(CeilDiv(kEnoughBlocks, blocks), kMostParts)));
  }

  int across = 1, blocks, parts;
};

}  // namespace

cudaError_t LaunchConvolution(const Convolution& c, cudaStream_t stream) {
  const int row_tiles = CeilDiv(c.rows(), kTile);
  const auto column_tiles = static_cast<int>(
      CeilDiv<int64_t>(c.pass == Convolution::kFilter ? c.taps() : c.pixels(), kTile));
  ImplicitGemm<<<c.groups * row_tiles * column_tiles, kThreads, 0, stream>>>(c, row_tiles,
                                                                             column_tiles);
  return cudaGetLastError();
}

int64_t ChannelSumWorkspaceBytes(const View& images) {
  return images.channels == 0 ? 0
                              : int64_t{sizeof(float)} * images.channels * SumGrid(images).parts;
}

cudaError_t LaunchChannelSums(const View& images, const View& sums, void* workspace,
                              cudaStream_t stream) {
  if (images.channels == 0) return cudaSuccess;
  const SumGrid grid(images);
  auto* const parts = static_cast<float*>(workspace);
  SumParts<<<dim3(grid.blocks, grid.parts), kThreads, 0, stream>>>(images, SiteOrder(images, 1, 1),
                                                                   grid.across, parts);
  JoinParts<<<WarpLoopGrid(sums.channels), kWarpLoopThreads, 0, stream>>>(parts, grid.parts, sums);
  return cudaGetLastError();
}

KS_DEFINE_LAUNCH(Copy, EightChannels, from)
KS_DEFINE_LAUNCH(Unfold, EightChannels, image)
KS_DEFINE_LAUNCH(Fold, EightChannels, columns)

}  // namespace kernelserve::image
