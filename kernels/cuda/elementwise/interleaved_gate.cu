// A gated activation whose gate and up alternate. A thread reads 16 elements and writes 8.
#include "kernels/common/elementwise/conversions.h"
#include "kernels/cuda/elementwise/interleaved_gate.h"
#include "kernels/cuda/elementwise/vector_runs.cuh"

namespace kernelserve {
namespace {

template <typename Formula>
__global__ void __launch_bounds__(kThreadLoopThreads)
    GatePairs(const __grid_constant__ VectorLoop loop, float3 attributes, uint32_t runs) {
  using Io = EightElements;
  const StridedView& x = loop.inputs[0];
  for (const DType dtype : {x.dtype, loop.out.dtype})
    __builtin_assume(dtype == DType::kFloat32 || dtype == DType::kFloat16 ||
                     dtype == DType::kBFloat16);
  TriggerAndSync();
  const uint32_t run = blockIdx.x * kThreadLoopThreads + threadIdx.x;
  if (run >= runs) return;
  const auto place = loop.Locate<1>(run);
  const int64_t first = place.inputs[0] + 2 * place.column;
  const Io::Raw halves[] = {Io::Load(x.dtype, x.data, first),
                            Io::Load(x.dtype, x.data, first + Io::kWidth)};
  const Io::Values pairs[] = {Io::Widen(x.dtype, halves[0]), Io::Widen(x.dtype, halves[1])};
  Io::Values values;
#pragma unroll
  for (int i = 0; i < Io::kWidth; ++i) {
    values[i] = Formula::Apply(pairs[i / 4][i % 4 * 2], pairs[i / 4][i % 4 * 2 + 1], attributes.x,
                               attributes.y, attributes.z);
  }
  Io::Store(loop.out.dtype, loop.out.data, place.out + place.column, values);
}

}  // namespace

bool IsInterleavedGate(const ElementwiseParams& p) {
  const StridedView &gate = p.loop.inputs[0], &up = p.loop.inputs[1];
  StridedView both = gate;
  both.strides[0] = 1;
  return (p.formula == kGateFormula || p.formula == kSiluGateFormula) && gate.strides[0] == 2 &&
         gate.strides == up.strides && up.data == Advanced(gate.data, gate.dtype, 1) &&
         HasAlignedRuns(both) && HasWholeRuns(p.loop);
}

cudaError_t LaunchInterleavedGate(const ElementwiseParams& p, cudaStream_t stream) {
  const auto attribute = [&](int i) { return static_cast<float>(p.attributes[i]); };
  const int64_t runs = p.loop.Runs();
  return LaunchDependent(
      p.formula == kSiluGateFormula ? GatePairs<formulas::SiluGate> : GatePairs<formulas::Gate>,
      CeilDiv<int64_t>(std::max<int64_t>(runs, 1), kThreadLoopThreads), kThreadLoopThreads, stream,
      VectorLoop(p.loop), {attribute(0), attribute(1), attribute(2)}, runs);
}

}  // namespace kernelserve
