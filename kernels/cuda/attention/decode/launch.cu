#include "kernels/cuda/attention/decode/launch.cuh"
#include "kernels/cuda/attention/decode/whole_streams.cuh"

namespace kernelserve {
namespace decode {
namespace {

// For each shared piece that a block of Decode had, a block here finishes an equal part of that
// stream's rows.
__global__ void __launch_bounds__(kThreads) MergeSharedStreams(const __grid_constant__ Job job) {
  TriggerAndSync();
  const SharedPieces& pieces = job.shared_pieces[blockIdx.x];
  const Piece piece = blockIdx.y == 0 ? pieces.continued : pieces.started;
  if (piece.kind == Piece::Kind::kNone) return;
  const int quads = piece.rows * job.p.value_dim / 4, own_quads = CeilDiv(quads, piece.count);
  int slices = 1;
  while (slices < min(piece.count, kWarpSize) && 2 * slices * own_quads <= kThreads) slices *= 2;
  MergePieces</*kInFlight=*/4>(job.p, job.schedule, piece, job.records, piece.index * own_quads,
                               min((piece.index + 1) * own_quads, quads), slices);
}

int64_t RecordBytes(const AttentionParams& p, const Schedule& schedule) {
  return schedule.records() * RecordFloats(p.value_dim) * int64_t{sizeof(float)};
}

template <int kHeadDim>
cudaError_t LaunchWholeStreams(const Job& job, const LaunchContext& context) {
  using S = Shape<kHeadDim, 2, TileRows(kHeadDim) / 2>;
  return LaunchKernel<S>(DecodeWholeStreams<S>, job, context);
}

template <int kElementBytes>
cudaError_t LaunchForHeadSize(const Job& job, const LaunchContext& context) {
  switch (PaddedHeadDim(job.p)) {
    case 64:
      return LaunchDecode<Shape<64, kElementBytes>>(job, context);
    case 128:
      return LaunchDecode<Shape<128, kElementBytes>>(job, context);
    case 256:
      return LaunchDecode<Shape<256, kElementBytes>>(job, context);
    default:
      return LaunchDecode<Shape<kDecodeMaxHeadDim, kElementBytes>>(job, context);
  }
}

}  // namespace
}  // namespace decode

int64_t DecodeWorkspaceBytes(const AttentionParams& params, bool is_planned, int multiprocessors) {
  if (params.batch == 0 || params.q_len == 0 || params.q_heads == 0) return 0;
  const decode::Schedule schedule = decode::MakeSchedule(params, multiprocessors, is_planned);
  return decode::RecordBytes(params, schedule) +
         schedule.blocks() * int64_t{sizeof(decode::SharedPieces)};
}

cudaError_t LaunchDecodeAttention(const AttentionParams& params, const Sequence* planned,
                                  void* workspace, ErrorRecord* errors,
                                  const LaunchContext& context) {
  decode::Schedule schedule =
      decode::MakeSchedule(params, context.multiprocessors, planned != nullptr);
  schedule.planned = planned;
  const decode::Job job{
      .p = params,
      .schedule = schedule,
      .records = static_cast<float*>(workspace),
      .shared_pieces = reinterpret_cast<decode::SharedPieces*>(
          static_cast<std::byte*>(workspace) + decode::RecordBytes(params, schedule)),
      .counters = context.counters,
      .errors = errors};
  if (schedule.whole_streams) {
    return decode::PaddedHeadDim(params) == 64 ? decode::LaunchWholeStreams<64>(job, context)
                                               : decode::LaunchWholeStreams<128>(job, context);
  }
  const cudaError_t error =
      params.HasPerScoreOptions()   ? decode::LaunchWithScoreOptions(job, context)
      : IsQuantized(params.k.dtype) ? decode::LaunchForHeadSize<1>(job, context)
                                    : decode::LaunchForHeadSize<2>(job, context);
  if (error != cudaSuccess || !schedule.merges_later) return error;
  return LaunchDependent(decode::MergeSharedStreams, dim3(schedule.blocks(), 2), decode::kThreads,
                         context.stream, job);
}

}  // namespace kernelserve
