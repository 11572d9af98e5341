#pragma once

#include <initializer_list>
#include <span>
#include <utility>
#include <vector>

#include "engine/cuda/host/call_backend.h"
#include "kernels/cuda/tensor/move.h"

// Most host ops' kernels take only dense tensors, in few dtypes. An op's recipe copies into the
// workspace whatever is not so, and queues the kernels.
namespace kernelserve::tensor_ops {

using host::Call;

// One walk through a recipe. Without a context it queues nothing, and only finds the verdict and
// the size of the workspace, so that the three can never disagree.
class Steps {
 public:
  explicit Steps(const CallContext* context = nullptr);

  bool measures() const { return context_ == nullptr; }
  cudaStream_t stream() const { return context_->stream; }
  const Verdict& verdict() const { return verdict_; }
  int64_t bytes() const { return most_used_; }

  // Later steps do nothing.
  void Refuse(Verdict verdict);
  void Note(const absl::Status& status) { status_.Update(status); }

  // As kernels count. It refuses a size that is too large, and gives 1.
  int Count(int64_t size);

  // The lines along an axis, or the rows of the last one. The second may pass kMostElements in all.
  LineShape Lines(const Tensor& tensor, int axis);
  LineShape Rows(const Tensor& tensor);

  template <typename T>
  T* Take(int64_t count) {
    return static_cast<T*>(TakeBytes(count * int64_t{sizeof(T)}));
  }
  void* Borrow(int64_t bytes);  // Until the next step.
  Tensor Scratch(DType dtype, const Dims& shape);

  // The tensor, or a stand-in that is dense, aligned and in `dtype` if that is given. Finish copies
  // an output's back. An absent tensor stays absent.
  Tensor Input(const Tensor& tensor, DType dtype = DType::kNone);
  Tensor Output(const Tensor& tensor, DType dtype = DType::kNone);
  Elements Read(const Tensor& tensor, DType dtype = DType::kNone);
  Elements Write(const Tensor& tensor, DType dtype = DType::kNone);
  Elements Indices(const Tensor& tensor);  // In int32 or int64.

  template <typename Params>
  void Queue(cudaError_t (*launch)(const Params&, const LaunchOn&), Params params) {
    if (!verdict_.accepted()) return;
    if constexpr (requires { params.workspace; }) params.workspace = Borrow(WorkspaceBytes(params));
    if (!measures() && status_.ok())
      status_ = ToStatus(launch(params, {stream(), context_->refused}));
  }

  // Between views of one shape. It has an axis for each dimension.
  Move MoveOf(const Tensor& from, const Tensor& to);
  void Copy(const Tensor& from, const Tensor& to);
  void Fill(const Tensor& to, const Number& value = {});

  // In `dtype`, with no dimensions: a Scalar argument, or 0 if it is absent.
  Tensor ScalarOf(const Call& call, const char* name, DType dtype);

  absl::Status Finish();

 private:
  void* TakeBytes(int64_t bytes);

  const CallContext* context_;
  std::byte* workspace_;
  int64_t used_ = 0, most_used_ = 0;
  Verdict verdict_;
  absl::Status status_;
  std::vector<std::pair<Tensor, Tensor>> stand_ins_;  // And their outputs.
};

inline Elements ElementsOf(const Tensor& tensor) { return {tensor.data, tensor.dtype}; }

// The view with its dimensions in another order: `axes`, a bit for each, go last.
Tensor WithLast(const Tensor& tensor, unsigned axes);

// The dtype of those tensors that are present if it is one float dtype, and otherwise float32.
DType CommonFloat(std::initializer_list<Tensor> tensors);

// What an op's operands must be, before its recipe is asked.
struct Needs {
  bool takes_float64 = false, takes_complex = false;
  bool takes_empty = false;
  bool takes_any_size = false;  // Then the recipe must Count what its kernels count.
};
inline constexpr Needs kAnyDType{.takes_float64 = true, .takes_complex = true};
inline constexpr Needs kAnySize{.takes_any_size = true};

class RecipeBackend : public CallBackend {
 public:
  RecipeBackend(const CudaDevice& device, absl::string_view op_name, Needs needs)
      : CallBackend(device, op_name, "generic", Speed::kGeneric), needs_(needs) {}

 private:
  virtual void Walk(const Call& call, Steps& steps) const = 0;

  Steps Measure(const Call& call) const;
  Verdict CheckCall(const Call& call, const CheckContext& context) const final;
  int64_t WorkspaceFor(const Call& call) const final { return Measure(call).bytes(); }
  absl::Status RunCall(const Call& call, const CallContext& context) final;

  Needs needs_;
};

struct Recipe {
  const char* ops;  // With spaces between.
  void (*walk)(const Call&, Steps&);
  Needs needs;
};
void AddRecipes(std::span<const Recipe> recipes, const CudaDevice& device, BackendList& list);

}  // namespace kernelserve::tensor_ops
