#include "engine/cuda/tensor/steps.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "engine/ops/elementwise/promotion.h"

namespace kernelserve::tensor_ops {
namespace {

// Stands for memory that is not allocated yet, so that views of it have their true alignment.
void* Unallocated() { return reinterpret_cast<void*>(kAllocationAlignment); }

bool IsReady(const Tensor& tensor, DType dtype) {
  return !tensor.present() ||
         ((dtype == DType::kNone || dtype == tensor.dtype) && tensor.IsDense() &&
          reinterpret_cast<uintptr_t>(tensor.data) % 16 == 0);
}

class PlainRecipe final : public RecipeBackend {
 public:
  PlainRecipe(const CudaDevice& device, absl::string_view op_name, const Recipe& recipe)
      : RecipeBackend(device, op_name, recipe.needs), walk_(recipe.walk) {}

 private:
  void Walk(const Call& call, Steps& steps) const override { walk_(call, steps); }

  void (*walk_)(const Call&, Steps&);
};

}  // namespace

Steps::Steps(const CallContext* context)
    : context_(context),
      workspace_(static_cast<std::byte*>(context != nullptr ? context->workspace : Unallocated())) {
}

void Steps::Refuse(Verdict verdict) {
  if (verdict_.accepted()) verdict_ = std::move(verdict);
}

int Steps::Count(int64_t size) {
  if (size <= kMostElements) return static_cast<int>(size);
  Refuse(Decline("takes at most ", kMostElements, " elements, got ", size));
  return 1;
}

LineShape Steps::Lines(const Tensor& tensor, int axis) {
  LineShape shape;
  if (Count(tensor.elements()) == 1) return shape;
  for (int dim = 0; dim < tensor.rank(); ++dim)
    (dim < axis    ? shape.outer
     : dim == axis ? shape.length
                   : shape.inner) *= Count(tensor.shape[dim]);
  return shape;
}

LineShape Steps::Rows(const Tensor& tensor) {
  const int64_t length = tensor.rank() == 0 ? 1 : tensor.shape.back();
  return {Count(tensor.elements() / length), Count(length)};
}

void* Steps::Borrow(int64_t bytes) {
  most_used_ = std::max(most_used_, used_ + bytes);
  return workspace_ + used_;
}

void* Steps::TakeBytes(int64_t bytes) {
  bytes = RoundUp(bytes, kAllocationAlignment);
  void* const memory = Borrow(bytes);
  used_ += bytes;
  return memory;
}

Tensor Steps::Scratch(DType dtype, const Dims& shape) {
  Tensor tensor = Tensor::Dense(dtype, shape, nullptr, Place::kDevice);
  tensor.data = TakeBytes(tensor.bytes());
  return tensor;
}

Tensor Steps::Input(const Tensor& tensor, DType dtype) {
  if (IsReady(tensor, dtype)) return tensor;
  Tensor stand_in = Scratch(dtype == DType::kNone ? tensor.dtype : dtype, tensor.shape);
  Copy(tensor, stand_in);
  return stand_in;
}

Tensor Steps::Output(const Tensor& tensor, DType dtype) {
  if (IsReady(tensor, dtype)) return tensor;
  return stand_ins_
      .emplace_back(Scratch(dtype == DType::kNone ? tensor.dtype : dtype, tensor.shape), tensor)
      .first;
}

Elements Steps::Read(const Tensor& tensor, DType dtype) { return ElementsOf(Input(tensor, dtype)); }

Elements Steps::Write(const Tensor& tensor, DType dtype) {
  return ElementsOf(Output(tensor, dtype));
}

Elements Steps::Indices(const Tensor& tensor) {
  return Read(tensor, tensor.dtype == DType::kInt64 ? DType::kInt64 : DType::kInt32);
}

Move Steps::MoveOf(const Tensor& from, const Tensor& to) {
  Move move{.from = ElementsOf(from), .to = ElementsOf(to), .rank = to.rank()};
  Count(to.elements());
  for (int axis = 0; axis < to.rank(); ++axis)
    move.axes[axis] = {Count(to.shape[axis]), to.strides[axis],
                       from.present() ? from.strides[axis] : 0};
  return move;
}

void Steps::Copy(const Tensor& from, const Tensor& to) {
  if (to.present() && to.elements() > 0) Queue(LaunchMove, MoveOf(from, to));
}

void Steps::Fill(const Tensor& to, const Number& value) {
  if (!to.present() || to.elements() == 0) return;
  Move move = MoveOf({}, to);
  move.fill = value;
  Queue(LaunchMove, move);
}

Tensor Steps::ScalarOf(const Call& call, const char* name, DType dtype) {
  if (call[name].present()) return Input(call[name], dtype);
  Tensor value = Scratch(dtype, {});
  Fill(value, call.scalar(name, dtype));
  return value;
}

absl::Status Steps::Finish() {
  for (const auto& [stand_in, output] : stand_ins_) Copy(stand_in, output);
  return verdict_.accepted() ? status_ : absl::InternalError(verdict_.reason);
}

Tensor WithLast(const Tensor& tensor, unsigned axes) {
  Tensor view = tensor;
  int place = 0;
  for (const unsigned is_last : {0U, 1U}) {
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      if ((axes >> axis & 1) != is_last) continue;
      view.shape[place] = tensor.shape[axis];
      view.strides[place++] = tensor.strides[axis];
    }
  }
  return view;
}

DType CommonFloat(std::initializer_list<Tensor> tensors) {
  const DType first = tensors.begin()->dtype;
  const bool is_shared = std::ranges::all_of(
      tensors, [&](const Tensor& tensor) { return !tensor.present() || tensor.dtype == first; });
  return is_shared && IsFloat(first) ? first : DType::kFloat32;
}

Steps RecipeBackend::Measure(const Call& call) const {
  Steps steps;
  const auto is_unallocated = [](const Operand& operand) {
    return operand.tensor->data == nullptr;
  };
  if (std::ranges::none_of(Operands(call), is_unallocated)) {
    Walk(call, steps);
    return steps;
  }
  Call placed = call;  // NOLINT(performance-unnecessary-copy-initialization): its tensors change.
  for (const Operand& operand : Operands(placed)) {
    if (is_unallocated(operand)) operand.tensor->data = Unallocated();
  }
  Walk(placed, steps);
  return steps;
}

Verdict RecipeBackend::CheckCall(const Call& call, const CheckContext& /*context*/) const {
  for (const Operand& operand : Operands(call)) {
    const Tensor& tensor = *operand.tensor;
    if ((IsComplex(tensor.dtype) && !needs_.takes_complex) ||
        (tensor.dtype == DType::kFloat64 && !needs_.takes_float64))
      return Unsuited("is not for ", Name(tensor.dtype));
    if (tensor.elements() == 0 && !needs_.takes_empty)
      return Unsuited("needs elements, but ", operand.name, " has none");
    if (tensor.elements() > kMostElements && !needs_.takes_any_size)
      return Decline("takes at most ", kMostElements, " elements, got ", tensor.elements());
  }
  return Measure(call).verdict();
}

absl::Status RecipeBackend::RunCall(const Call& call, const CallContext& context) {
  Steps steps(&context);
  Walk(call, steps);
  return steps.Finish();
}

void AddRecipes(std::span<const Recipe> recipes, const CudaDevice& device, BackendList& list) {
  for (const Recipe& recipe : recipes) {
    for (const absl::string_view op : absl::StrSplit(recipe.ops, ' '))
      list.push_back(std::make_unique<PlainRecipe>(device, op, recipe));
  }
}

}  // namespace kernelserve::tensor_ops
