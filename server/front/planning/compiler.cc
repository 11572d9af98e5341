#include "server/front/planning/compiler.h"

#include <algorithm>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "engine/core/status.h"
#include "engine/ops/elementwise/fused.h"
#include "engine/program/elementwise_fusion.h"
#include "engine/wire/known_fields.h"
#include "server/front/devices/job.h"
#include "server/front/memory/free_list.h"

namespace kernelserve {
namespace {

constexpr int kForever = std::numeric_limits<int>::max() / 2;
constexpr size_t kLongestName = 64;

class Compiler {
 public:
  Compiler(const ProgramText& text, Planner& planner)
      : text_(text), planner_(planner), body_(*program_->message.mutable_add_program()) {}

  absl::StatusOr<std::shared_ptr<const StoredProgram>> Compile() {
    if (text_.ops.empty()) return Invalid("ops is empty");
    planner_.UseNames(body_.names());
    if (text_.largest != nullptr) planner_.UseMemoryOf(*text_.largest);
    for (const auto& [name, tensor] : text_.inputs)
      KS_RETURN_IF_ERROR(
          WithContext(absl::StrCat("inputs[", Quoted(name), "]"), AddInput(name, tensor)));
    for (int index = 0; index < text_.ops.size(); ++index)
      KS_RETURN_IF_ERROR(WithContext(absl::StrCat("ops[", index, "]"), AddOp(index)));
    for (const std::string& name : text_.outputs) {
      const auto found = values_.find(name);
      if (found == values_.end() || !IsName(name))
        return Invalid("outputs names ", Quoted(name), ", which no op makes");
      found->second.last_use = kForever;
      program_->outputs[name] = found->second.whole;
    }
    // Only a GPU fuses elementwise ops, and room for that is not worth failing for.
    const bool fuses = absl::StartsWith(program_->device->name(), "cuda");
    KS_RETURN_IF_ERROR(LayOut(fuses));
    if (fuses && body_.scratch_bytes() > planner_.limits().max_scratch_bytes)
      KS_RETURN_IF_ERROR(LayOut(/*for_elementwise_fusion=*/false));
    body_.set_id(Region::NextId());
    const link::Program& family = text_.largest != nullptr ? text_.largest->body() : body_;
    body_.set_family(family.id());
    body_.set_family_scratch_bytes(family.scratch_bytes());
    return program_;
  }

 private:
  struct Value {
    v1::Tensor whole;
    int made_by;  // -1 for an input.
    int last_use;
  };

  static bool IsName(const std::string& name) {
    return !name.empty() && name.size() <= kLongestName &&
           std::ranges::all_of(name, [](char letter) {
             return absl::ascii_isalnum(letter) || letter == '_' || letter == '.';
           });
  }

  absl::Status CheckNewName(const std::string& name) const {
    if (!IsName(name))
      return Invalid("the name ", Quoted(name), " must be 1 to ", kLongestName,
                     " letters, digits, _ or .");
    return values_.contains(name)
               ? Invalid("the name ", Quoted(name),
                         " is taken; to write into that tensor, give its dtype and shape too")
               : absl::OkStatus();
  }

  const v1::Tensor& Define(const std::string& name, const Tensor& dense, int made_by,
                           int last_use) {
    Value& value = values_[name] = {{}, made_by, last_use};
    DescribeDense(dense, value.whole);
    value.whole.set_name(name);
    (*body_.mutable_names())[name].set_size(dense.bytes());
    return value.whole;
  }

  absl::Status CheckHasSizes() const {
    if (text_.sizes != nullptr) return absl::OkStatus();
    return Invalid("it has a varying layout, which only a stored program with sizes can use");
  }

  // Inputs are kept to the end, so that a run can start again.
  absl::Status AddInput(const std::string& name, const v1::Tensor& message) {
    KS_RETURN_IF_ERROR(CheckNewName(name));
    v1::Tensor spec;
    *spec.mutable_shape() = message.shape();
    if (message.has_varying()) {
      *spec.mutable_varying() = message.varying();
      KS_RETURN_IF_ERROR(CheckHasSizes());
      KS_RETURN_IF_ERROR(text_.sizes->Fix(spec));
    }
    const Dims shape(spec.shape().begin(), spec.shape().end());
    KS_RETURN_IF_ERROR(CheckShape("it", shape));
    const Tensor dense = Tensor::Dense(FromWire(message.dtype()), shape);
    if (!dense.present()) return Invalid("its dtype is not set, or is packed");
    KS_RETURN_IF_ERROR(CheckTensorLimits("it", dense, planner_.limits()));
    program_->inputs[name] = Define(name, dense, -1, kForever);
    return absl::OkStatus();
  }

  // An output with a dtype writes into a view of an intermediate that is there already.
  static bool IsNew(const Operand& operand, const v1::Tensor& tensor) {
    return operand.role == Role::kOutput && tensor.dtype() == v1::DTYPE_UNSPECIFIED;
  }

  // A new intermediate whose dimensions lie in another order, as channels-last images do. The
  // planner refuses strides that leave its memory or overlap, so the op writes all of it.
  absl::Status DefineLaidOut(int index, const Operand& operand, const v1::Tensor& tensor) {
    if (tensor.strides().empty() || tensor.strides_size() != tensor.shape_size())
      return Invalid(operand.name, " is a new intermediate, so set only its name");
    KS_RETURN_IF_ERROR(CheckNewName(tensor.name()));
    const Dims shape(tensor.shape().begin(), tensor.shape().end());
    KS_RETURN_IF_ERROR(CheckShape(operand.name, shape));
    const Tensor dense = Tensor::Dense(FromWire(tensor.dtype()), shape);
    if (!dense.present())
      return Invalid(operand.name, " is a new intermediate, so it cannot be packed");
    KS_RETURN_IF_ERROR(CheckTensorLimits(operand.name, dense, planner_.limits()));
    Define(tensor.name(), dense, index, index);
    return absl::OkStatus();
  }

  absl::Status Resolve(int index, const Operand& operand, v1::Tensor& tensor) {
    if (operand.role == Role::kUpdate)
      return Invalid(operand.name,
                     " is changed in place, so it cannot be an intermediate; make it resident");
    if (IsNew(operand, tensor)) {
      if (!tensor.shape().empty() || !tensor.strides().empty() || tensor.offset() != 0)
        return Invalid(operand.name, " is a new intermediate, so set only its name");
      return absl::OkStatus();
    }
    const auto found = values_.find(tensor.name());
    if (found == values_.end() || !IsName(tensor.name())) {
      if (operand.role == Role::kOutput) return DefineLaidOut(index, operand, tensor);
      return Invalid(operand.name, ".name is ", Quoted(tensor.name()),
                     ", which is no input and which no earlier op makes");
    }
    Value& value = found->second;
    value.last_use = std::max(value.last_use, index);
    if (tensor.dtype() != v1::DTYPE_UNSPECIFIED) return absl::OkStatus();
    tensor.set_dtype(value.whole.dtype());
    if (tensor.shape().empty()) *tensor.mutable_shape() = value.whole.shape();
    return absl::OkStatus();
  }

  // A new intermediate keeps its own for NameOutput.
  absl::Status FixLayout(const Operand& operand, v1::Tensor& tensor) const {
    absl::Status status = CheckHasSizes();
    if (status.ok() && !(tensor.has_name() && IsNew(operand, tensor)))
      status = text_.sizes->Fix(tensor);
    return status.ok() ? status : WithContext(operand.name, status);
  }

  absl::Status AddOp(int index) {
    link::Command& command = *body_.add_commands();
    v1::Op& op = *command.mutable_op();
    op.Swap(&text_.ops[index]);
    if (text_.largest == nullptr) KS_RETURN_IF_ERROR(CheckKnownFields(op));
    absl::Status status;
    std::vector<absl::string_view> new_names;
    ForEachTensor(op, [&](const Operand& operand, const v1::Tensor& visited) {
      auto& tensor = const_cast<v1::Tensor&>(visited);  // It is part of `op`.
      if (tensor.has_varying()) status.Update(FixLayout(operand, tensor));
      if (!tensor.has_name()) return;
      status.Update(Resolve(index, operand, tensor));
      if (IsNew(operand, tensor)) new_names.push_back(operand.name);
    });
    KS_RETURN_IF_ERROR(status);
    KS_ASSIGN_OR_RETURN(const CommandPlan plan, planner_.Plan(command));
    KS_RETURN_IF_ERROR(Place(plan));
    for (const WriteClaim& claim : plan.writes) program_->written.push_back({index, claim.block()});
    program_->flops += plan.usage.flops;
    for (const absl::string_view operand : new_names) {
      if (std::ranges::find(plan.outputs, operand, &OutputSpec::name) == plan.outputs.end())
        return Invalid(operand, " is set, but the op's options do not ask for that output");
    }
    for (const OutputSpec& output : plan.outputs)
      KS_RETURN_IF_ERROR(NameOutput(index, output, MutableTensor(op, output.name)));
    is_elementwise_.push_back(FusedElementwise::MayStandFor(*FindOp(KindName(op))));
    output_counts_.push_back(plan.outputs.size());
    if (!plan.picked_seeds.empty())
      KS_RETURN_IF_ERROR(TakeSeedsFromRuns(index, plan.picked_seeds.size(), op));
    ++program_->ops_by_kind[std::string(KindName(op))];
    return absl::OkStatus();
  }

  absl::Status Place(const CommandPlan& plan) {
    if (plan.device_is_given && std::exchange(device_is_given_, true) &&
        plan.device != program_->device)
      return Invalid("it is on ", plan.device->name(), " but an earlier op is on ",
                     program_->device->name(), "; a program has one device");
    if (plan.device_is_given || program_->device == nullptr) program_->device = plan.device;
    for (const auto& [id, block] : plan.blocks) {
      AddPlacement(id, block, *body_.mutable_placements(), program_->blocks);
      if (text_.sizes != nullptr && text_.largest == nullptr) program_->blocks_by_id[id] = block;
    }
    return absl::OkStatus();
  }

  // The names that are made up here hold a character that no client's may.
  absl::Status NameOutput(int index, const OutputSpec& output, v1::Tensor& tensor) {
    const Tensor dense = Tensor::Dense(output.dtype, output.shape);
    if (tensor.has_name()) {
      if (tensor.dtype() != v1::DTYPE_UNSPECIFIED) return absl::OkStatus();
      KS_RETURN_IF_ERROR(CheckNewName(tensor.name()));
      if (tensor.has_varying()) {
        KS_RETURN_IF_ERROR(
            WithContext(output.name, text_.sizes->Match(tensor.varying(), output.shape)));
      }
      tensor = Define(tensor.name(), dense, index, index);
    } else if (StorageId(tensor).empty()) {
      tensor = Define(absl::StrCat(index, "#", output.name), dense, index,
                      text_.runs_once ? kForever : index);
      if (!text_.runs_once) return absl::OkStatus();
      program_->outputs[tensor.name()] = tensor;
      program_->returned.push_back({index, std::string(output.name), tensor.name()});
    }
    return absl::OkStatus();
  }

  absl::Status TakeSeedsFromRuns(int index, int64_t rows, v1::Op& op) {
    if (!op.has_sample())
      return Invalid("seed is required for ", op.has_attention() ? "dropout" : KindName(op),
                     " in a program");
    v1::SampleOp given;
    if (!op.sample().unseeded_rows().empty()) {
      given.mutable_seed()->Swap(op.mutable_sample()->mutable_seed());
      given.mutable_unseeded_rows()->Swap(op.mutable_sample()->mutable_unseeded_rows());
    }
    op.mutable_sample()->clear_seed();
    const v1::Tensor& input =
        Define(absl::StrCat(index, "#seeds"), Tensor::Dense(DType::kUInt64, {rows}), -1, kForever);
    *op.mutable_sample()->mutable_seeds() = input;
    program_->seeded.push_back({index, input, std::move(given)});
    return absl::OkStatus();
  }

  // A fused op writes its last part's outputs while it reads its first part's inputs.
  int FreeFrom(const Value& value, bool for_elementwise_fusion) const {
    const int soonest = value.last_use + int{kMostFusedOps};
    const auto is_elementwise = [&](int op) {
      return op >= 0 && op < std::ssize(is_elementwise_) && is_elementwise_[op];
    };
    // A link in a chain of such ops is seldom any fusion's input.
    if (!for_elementwise_fusion || !is_elementwise(value.last_use) ||
        (is_elementwise(value.made_by) && value.made_by + 1 >= value.last_use))
      return soonest;
    int end = value.last_use;
    while (is_elementwise(end) && end < value.last_use + int{kMostElementwiseOps}) ++end;
    return std::max(soonest, end);
  }

  absl::Status LayOut(bool for_elementwise_fusion) {
    const int ops = body_.commands_size();
    std::vector<std::vector<const Value*>> made(ops + 1);
    for (const auto& [name, value] : values_) made[value.made_by + 1].push_back(&value);
    std::multimap<int, ByteRange> taken;  // By when it is free again.
    FreeList memory(int64_t{1} << 60);
    body_.set_scratch_bytes(kAllocationAlignment);
    for (int index = -1; index < ops; ++index) {
      for (; !taken.empty() && taken.begin()->first <= index; taken.erase(taken.begin()))
        memory.Give(taken.begin()->second.begin, taken.begin()->second.size());
      for (const Value* value : made[index + 1]) {
        link::Placement& place = body_.mutable_names()->at(value->whole.name());
        const int64_t size = RoundUp(std::max<int64_t>(place.size(), 1), kAllocationAlignment);
        const std::optional<int64_t> offset = memory.Take(size);
        if (!offset) return Invalid("the intermediates need more than 2^60 bytes");
        place.set_offset(*offset);
        body_.set_scratch_bytes(std::max(body_.scratch_bytes(), *offset + size));
        taken.emplace(FreeFrom(*value, for_elementwise_fusion), ByteRange{*offset, *offset + size});
      }
      if (index >= 0) NoteLifetime(index, made[index + 1]);
    }
    return absl::OkStatus();
  }

  void NoteLifetime(int index, const std::vector<const Value*>& made) {
    int last_use = index;
    for (const Value* value : made) last_use = std::max(last_use, value->last_use);
    link::Command& command = *body_.mutable_commands(index);
    command.set_feeds_only_next(made.size() == 1 && last_use == index + 1);
    if (made.size() == output_counts_[index] && last_use != kForever)
      command.set_lifetime(last_use - index);
  }

  const ProgramText& text_;
  Planner& planner_;
  std::shared_ptr<StoredProgram> program_ = std::make_shared<StoredProgram>();
  link::Program& body_;
  std::map<std::string, Value> values_;
  std::vector<size_t> output_counts_;  // For each op.
  std::vector<bool> is_elementwise_;   // Likewise.
  bool device_is_given_ = false;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const StoredProgram>> CompileProgram(const ProgramText& text,
                                                                    Planner& planner) {
  return Compiler(text, planner).Compile();
}

bool HasNames(const google::protobuf::RepeatedPtrField<v1::Op>& ops) {
  return std::ranges::any_of(
      ops, [](const v1::Op& op) { return !GivenTensors(op).FirstNamed().empty(); });
}

}  // namespace kernelserve
