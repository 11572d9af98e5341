#include "client/kernelctl/ops/host_op.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "client/cpp/tensor.h"
#include "engine/chain/plausible_values.h"
#include "engine/core/status.h"
#include "engine/reference/reference.h"
#include "server/wire/options.h"
#include "server/wire/tensor.h"

namespace kernelserve::ctl {
namespace {

Content ContentOf(Op& op, const std::string& input) {
  const OperandList slots = OperandSlots(op);
  if (std::ranges::find(slots, input, &Operand::name)->is_index) return Content::kIndices;
  if (input == "token_mask") return Content::kMaskOrBits;
  if (input.ends_with("mask")) return Content::kMask;
  if (input.ends_with("_scale") || input == "alibi_slopes" || input == "sinks" || input == "lse") {
    return Content::kFloat32;
  }
  return std::holds_alternative<Attention>(op) && input != "bias" ? Content::kFloatsOrQuantized
                                                                  : Content::kFloats;
}

}  // namespace

absl::StatusOr<HostOp> HostOp::Plan(const OpArguments& arguments) {
  HostOp planned;
  planned.message_ = arguments.options;
  for (const auto& [name, path] : arguments.outputs) RequestOutput(planned.message_, name);
  planned.op_ = OptionsFromWire(planned.message_);
  for (const auto& [name, text] : arguments.inputs) {
    std::string flag = absl::StrCat("--", name, "=", text);
    absl::StatusOr<TensorSource> source =
        TensorSource::Open(text, ContentOf(planned.op_, name), arguments.cast);
    if (!source.ok()) return WithContext(flag, source.status());
    const Tensor& layout = source->layout();
    *FindOperand(planned.op_, name) = layout;
    MutableTensor(planned.message_, name) = client::TensorSpec(ToWire(layout.dtype), layout.shape);
    planned.inputs_.push_back({name, std::move(flag), *std::move(source)});
  }
  KS_ASSIGN_OR_RETURN(planned.outputs_, Describe(planned.op_));
  for (const OutputSpec& output : planned.outputs_) {
    *FindOperand(planned.op_, output.name) = Tensor::Dense(output.dtype, output.shape);
  }
  for (const auto& [name, path] : arguments.outputs) {
    if (FindOperand(planned.op_, name)->present()) continue;
    return Invalid("--", name, " is set, but with these inputs the op has no such output");
  }
  return planned;
}

absl::Status HostOp::LoadInputs() {
  if (loaded_) return absl::OkStatus();
  uint64_t seed = 0;
  for (Input& input : inputs_) {
    input.values = input.source.Allocate(++seed);
    *FindOperand(op_, input.name) = input.values.view();
  }
  FillPlausibleValues(op_);  // First, so that it changes nothing that a file gives.
  for (const Input& input : inputs_) {
    KS_RETURN_IF_ERROR(WithContext(input.flag, input.source.ReadInto(input.values.view())));
  }
  loaded_ = true;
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
  for (const auto& [name, role, tensor, is_index] : Operands(op_)) {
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
  if (const int64_t missing = MissingSeeds(answered); missing > 0) {
    if (std::ssize(answer.seeds) != missing) {
      return absl::InternalError(absl::StrCat("the server sent ", answer.seeds.size(),
                                              " seeds but had to pick ", missing));
    }
    if (auto* attention = std::get_if<Attention>(&answered)) {
      attention->seed = answer.seeds[0];
    } else {
      std::get<Sample>(answered).seed = answer.seeds;
    }
  }
  return Verify(answered, flop_budget);
}

}  // namespace kernelserve::ctl
