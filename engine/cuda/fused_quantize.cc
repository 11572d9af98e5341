#include "engine/cuda/fused_quantize.h"

#include "engine/ops/elementwise/fused_quantize.h"
#include "kernels/cuda/elementwise/quantize_rows.h"

namespace kernelserve {
namespace {

class RowQuantizer final : public CudaBackend<FusedQuantize> {
 public:
  using CudaBackend::CudaBackend;
  absl::string_view name() const override { return "fused"; }

 private:
  Verdict CheckOp(const FusedQuantize& op, const CheckContext& /*context*/) const override {
    if (FitsRowKernel(op.Params())) return Accept();
    return Unsuited("needs aligned 16-bit rows of up to ", kMostQuantizedColumns,
                    " in runs of 8, and codes of a byte");
  }
  absl::Status RunOp(const FusedQuantize& op, const RunContext& /*context*/) override {
    return ToStatus(LaunchQuantizeRows(op.Params(), stream()));
  }
};

}  // namespace

std::unique_ptr<AnyBackend> MakeFusedQuantize(const CudaDevice& device) {
  return std::make_unique<RowQuantizer>(device);
}

}  // namespace kernelserve
