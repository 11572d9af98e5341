#include "client/kernelctl/ops/host_op.h"

#include <utility>

#include "absl/strings/str_join.h"
#include "client/cpp/tensor.h"
#include "client/kernelctl/ops/engine_op.h"
#include "engine/core/status.h"
#include "engine/reference/reference.h"

namespace kernelserve::ctl {

absl::StatusOr<HostOp> HostOp::Plan(const OpArguments& arguments) {
  HostOp planned;
  planned.message_ = arguments.options;
  for (const auto& [name, path] : arguments.outputs) RequestOutput(planned.message_, name);
  planned.op_ = EngineOptions(planned.message_);
  for (const auto& [name, text] : arguments.inputs) {
    std::string flag = absl::StrCat("--", name, "=", text);
    absl::StatusOr<TensorSource> source = TensorSource::Open(text, arguments.cast);
    if (!source.ok()) return WithContext(flag, source.status());
    const Tensor& layout = source->layout();
    *FindOperand(planned.op_, name) = layout;
    MutableTensor(planned.message_, name) =
        client::TensorSpec(WireDtype(layout.dtype), layout.shape);
    planned.inputs_.push_back({name, std::move(flag), *std::move(source)});
  }
  KS_ASSIGN_OR_RETURN(planned.outputs_, Describe(planned.op_));
  for (const OutputSpec& output : planned.outputs_) {
    *FindOperand(planned.op_, output.name) = Tensor::Dense(output.dtype, output.shape);
  }
  return planned;
}

absl::Status HostOp::LoadInputs() {
  uint64_t seed = 0;
  for (Input& input : inputs_) {
    absl::StatusOr<HostTensor> values = input.source.Load(++seed);
    if (!values.ok()) return WithContext(input.flag, values.status());
    input.values = *std::move(values);
    *FindOperand(op_, input.name) = input.values.view();
  }
  return absl::OkStatus();
}

int64_t HostOp::Bytes(Role role) const {
  int64_t bytes = 0;
  for (const Operand& operand : Operands(op_)) {
    if (operand.role == role) bytes += operand.tensor->bytes();
  }
  return bytes;
}

std::string HostOp::Summary() const {
  std::vector<std::string> parts;
  for (const auto& [name, role, tensor] : Operands(op_)) {
    if (role != Role::kInput) continue;
    parts.push_back(absl::StrCat(name, " ", Name(tensor->dtype), " ", ToString(tensor->shape)));
  }
  return absl::StrCat(Name(op_), ": ", absl::StrJoin(parts, ", "));
}

absl::Status HostOp::Check(const Answer& answer, double flop_budget) const {
  Op answered = op_;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    *FindOperand(answered, outputs_[i].name) = answer.outputs[i].view();
  }
  if (auto* sample = std::get_if<Sample>(&answered); sample != nullptr && sample->seed.empty()) {
    sample->seed = answer.seeds;
  }
  KS_RETURN_IF_ERROR(Validate(answered));  // The server may have sent too few seeds.
  return Verify(answered, flop_budget);
}

}  // namespace kernelserve::ctl
