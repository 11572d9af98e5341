#include "engine/cuda/cudnn_graph.h"

#include <cudnn_frontend.h>

#include <exception>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/core/status.h"

namespace kernelserve {
namespace {

namespace fe = cudnn_frontend;
using fe::graph::Tensor_attributes;

enum Uid : uint8_t { kQ = 1, kK, kV, kOut, kLse, kScale };

absl::Status Check(fe::error_t error) {
  if (error.is_good()) return absl::OkStatus();
  constexpr size_t kLongest = 160;
  const std::string message = error.get_message();
  return absl::InternalError(message.substr(0, std::min(message.find('\n'), kLongest)));
}

Tensor_attributes& Lay(Tensor_attributes& tensor, Uid uid, const SdpaProblem::Operand& operand) {
  return tensor.set_uid(uid)
      .set_dim({operand.shape.begin(), operand.shape.end()})
      .set_stride({operand.strides.begin(), operand.strides.end()});
}

class GraphPlan final : public SdpaPlan {
 public:
  absl::Status Build(cudnnHandle_t handle, const SdpaProblem& problem) {
    Describe(problem);
    KS_RETURN_IF_ERROR(Check(graph_.validate()));
    KS_RETURN_IF_ERROR(Check(graph_.build_operation_graph(handle)));
    KS_RETURN_IF_ERROR(Check(graph_.create_execution_plans({fe::HeurMode_t::A})));
    KS_RETURN_IF_ERROR(Check(graph_.check_support(handle)));
    KS_RETURN_IF_ERROR(Check(graph_.build_plans(handle)));
    return Check(graph_.get_workspace_size(workspace_bytes_));
  }

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  absl::Status Run(cudnnHandle_t handle, const AttentionParams& params,
                   void* workspace) const override {
    float scale = params.scale;
    std::unordered_map<int64_t, void*> pointers = {{kQ, params.q.data},
                                                   {kK, params.k.data},
                                                   {kV, params.v.data},
                                                   {kOut, params.out.data},
                                                   {kScale, &scale}};
    if (params.lse.data != nullptr) pointers.emplace(kLse, params.lse.data);
    return Check(graph_.execute(handle, pointers, workspace));
  }

 private:
  void Describe(const SdpaProblem& problem) {
    graph_
        .set_io_data_type(problem.dtype == DType::kFloat16 ? fe::DataType_t::HALF
                                                           : fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    const auto input = [this](Uid uid, const SdpaProblem::Operand& operand) {
      Tensor_attributes tensor;
      return graph_.tensor(Lay(tensor, uid, operand));
    };
    // Passed at each run, so that one plan serves every scale.
    const auto scale = input(kScale, {{1, 1, 1, 1}, {1, 1, 1, 1}});
    scale->set_is_pass_by_value(true).set_data_type(fe::DataType_t::FLOAT);

    fe::graph::SDPA_attributes options;
    options.set_generate_stats(problem.with_lse).set_attn_scale(scale);
    options.set_diagonal_alignment(problem.bottom_right ? fe::DiagonalAlignment_t::BOTTOM_RIGHT
                                                        : fe::DiagonalAlignment_t::TOP_LEFT);
    if (problem.left)
      options.set_diagonal_band_left_bound(*problem.left + 1);  // Counts the diagonal.
    if (problem.right) options.set_diagonal_band_right_bound(*problem.right);

    const auto [out, lse] =
        graph_.sdpa(input(kQ, problem.q), input(kK, problem.k), input(kV, problem.v), options);
    Lay(*out, kOut, problem.out).set_output(true);
    if (problem.with_lse) {
      const auto [batch, heads, queries, channels] = problem.q.shape;
      Lay(*lse, kLse, {{batch, heads, queries, 1}, {heads * queries, queries, 1, 1}})
          .set_output(true)
          .set_data_type(fe::DataType_t::FLOAT);
    }
  }

  fe::graph::Graph graph_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace

absl::StatusOr<CudnnHandle> CreateCudnnHandle(cudaStream_t stream) {
  cudnnHandle_t raw = nullptr;
  cudnnStatus_t status = cudnnCreate(&raw);
  CudnnHandle handle(raw);
  if (status == CUDNN_STATUS_SUCCESS) status = cudnnSetStream(raw, stream);
  if (status != CUDNN_STATUS_SUCCESS) return absl::InternalError(cudnnGetErrorString(status));
  return handle;
}

absl::StatusOr<std::shared_ptr<const SdpaPlan>> SdpaPlan::Build(cudnnHandle_t handle,
                                                                const SdpaProblem& problem) {
  try {
    auto plan = std::make_shared<GraphPlan>();
    KS_RETURN_IF_ERROR(plan->Build(handle, problem));
    return plan;
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace kernelserve
