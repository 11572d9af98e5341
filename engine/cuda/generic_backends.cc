#include <vector>

#include "engine/core/status.h"
#include "engine/cuda/backends.h"
#include "kernels/cuda/launch.h"

namespace kernelserve {
namespace {

template <typename OpType, auto kLaunch>
class Generic final : public CudaBackend<OpType> {
 public:
  using CudaBackend<OpType>::CudaBackend;
  absl::string_view name() const override { return "generic"; }

 private:
  absl::Status RunOp(const OpType& op, const RunContext& /*context*/) override {
    return ToStatus(kLaunch(op.Params(), this->stream()));
  }
};

class GenericSample final : public CudaBackend<Sample> {
 public:
  using CudaBackend::CudaBackend;
  absl::string_view name() const override { return "generic"; }

 private:
  int64_t WorkspaceFor(const Sample& op) const override {
    return op.logits.shape[0] * int64_t{sizeof(SampleRow)};
  }

  absl::Status RunOp(const Sample& op, const RunContext& context) override {
    // A copy from pageable memory has read its source by the time it returns.
    const std::vector<SampleRow> rows = op.Rows();
    KS_RETURN_IF_ERROR(ToStatus(cudaMemcpyAsync(context.workspace, rows.data(), WorkspaceFor(op),
                                                cudaMemcpyHostToDevice, stream())));
    const auto* device_rows = static_cast<const SampleRow*>(context.workspace);
    return ToStatus(LaunchGenericSample(op.Params(device_rows, context.errors), stream()));
  }
};

}  // namespace

std::unique_ptr<AnyBackend> MakeGenericAttention(const CudaDevice& device) {
  return std::make_unique<Generic<Attention, LaunchGenericAttention>>(device);
}

std::unique_ptr<AnyBackend> MakeGenericGemm(const CudaDevice& device) {
  return std::make_unique<Generic<Gemm, LaunchGenericGemm>>(device);
}

std::unique_ptr<AnyBackend> MakeGenericSample(const CudaDevice& device) {
  return std::make_unique<GenericSample>(device);
}

}  // namespace kernelserve
