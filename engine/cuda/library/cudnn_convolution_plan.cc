#include "engine/cuda/library/cudnn_convolution_plan.h"

#include <algorithm>
#include <array>
#include <span>

#include "engine/core/dtype.h"
#include "engine/core/status.h"

namespace kernelserve {
namespace {

using image::Convolution;

enum Uid : uint8_t { kImage = 1, kFilter, kFeatures, kBias, kResidual, kFirstVirtual };

absl::Status ToStatus(cudnnStatus_t status) {
  return status == CUDNN_STATUS_SUCCESS ? absl::OkStatus()
                                        : absl::InternalError(cudnnGetErrorString(status));
}

// A descriptor that remembers its first error, and passes it on to those that it is put into.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t raw = nullptr;
    status_ = cudnnBackendCreateDescriptor(type, &raw);
    if (ok()) owner_.reset(raw, cudnnBackendDestroyDescriptor);
  }

  bool ok() const { return status_ == CUDNN_STATUS_SUCCESS; }
  absl::Status status() const { return ToStatus(status_); }
  cudnnBackendDescriptor_t get() const { return owner_.get(); }

  // Those that it refers to, and then itself.
  std::vector<std::shared_ptr<void>> Owners() const {
    std::vector<std::shared_ptr<void>> all = parts_;
    all.push_back(owner_);
    return all;
  }

  template <typename T>
  Descriptor& SetAll(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                     const std::vector<T>& values) {
    if (ok())
      status_ = cudnnBackendSetAttribute(get(), name, type, std::ssize(values),
                                         static_cast<const void*>(values.data()));
    return *this;
  }
  template <typename T>
  Descriptor& Set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    if (ok())
      status_ = cudnnBackendSetAttribute(get(), name, type, 1, static_cast<const void*>(&value));
    return *this;
  }
  Descriptor& Set(cudnnBackendAttributeName_t name, const std::vector<int64_t>& values) {
    return SetAll(name, CUDNN_TYPE_INT64, values);
  }
  Descriptor& Refer(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& others) {
    std::vector<cudnnBackendDescriptor_t> raw;
    for (const Descriptor& other : others) {
      if (ok()) status_ = other.status_;
      raw.push_back(other.get());
      for (std::shared_ptr<void>& part : other.Owners()) parts_.push_back(std::move(part));
    }
    return SetAll(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raw);
  }

  Descriptor& Finalize() {
    if (ok()) status_ = cudnnBackendFinalize(get());
    return *this;
  }

  // Gives the part of `values` that cuDNN filled.
  template <typename T>
  std::span<T> Get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                   std::span<T> values) {
    int64_t count = 0;
    if (ok())
      status_ = cudnnBackendGetAttribute(get(), name, type, std::ssize(values), &count,
                                         static_cast<void*>(values.data()));
    return values.first(ok() ? std::min<size_t>(count, values.size()) : 0);
  }
  std::vector<Descriptor> GetDescriptors(cudnnBackendAttributeName_t name,
                                         cudnnBackendDescriptorType_t type, int most) {
    std::vector<Descriptor> made;
    std::vector<cudnnBackendDescriptor_t> raw(most);
    for (cudnnBackendDescriptor_t& one : raw) {
      one = made.emplace_back(type).get();
      made.back().parts_ = Owners();
    }
    const size_t count = Get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::span(raw)).size();
    made.erase(made.begin() + static_cast<int64_t>(count), made.end());
    return made;
  }

 private:
  std::vector<std::shared_ptr<void>> parts_;
  std::shared_ptr<void> owner_;
  cudnnStatus_t status_;
};

// The ops of a problem's graph.
class Graph {
 public:
  Graph(const ConvolutionProblem& problem, bool fuses) : p_(problem) {
    const bool has_residual = fuses && p_.has_residual, has_bias = fuses && p_.has_bias;
    const bool activates = fuses && p_.activation != Activation::kNone;
    steps_left_ = 1 + (has_residual ? 1 : 0) + (has_bias ? 1 : 0) + (activates ? 1 : 0);
    Descriptor value = NextResult();
    Convolve(value);
    // In the order that cuDNN's precompiled fusions have.
    if (has_residual)
      value = Pointwise(CUDNN_POINTWISE_ADD, {value, Tensor(kResidual, p_.features)});
    if (has_bias)
      value = Pointwise(CUDNN_POINTWISE_ADD,
                        {value, Tensor(kBias, {1, p_.features.channels, {1, 1, 1}})});
    if (activates) Pointwise(kActivations.at(static_cast<int>(p_.activation)), {value});
  }

  const std::vector<Descriptor>& ops() const { return ops_; }

 private:
  static constexpr std::array kActivations = {CUDNN_POINTWISE_IDENTITY,
                                              CUDNN_POINTWISE_RELU_FWD,
                                              CUDNN_POINTWISE_SWISH_FWD,
                                              CUDNN_POINTWISE_GELU_FWD,
                                              CUDNN_POINTWISE_GELU_APPROX_TANH_FWD,
                                              CUDNN_POINTWISE_SIGMOID_FWD};

  std::vector<int64_t> PerAxis(const image::Triple& values) const {
    return {values.end() - p_.rank, values.end()};
  }

  Descriptor Tensor(int64_t uid, const ConvolutionProblem::Shape& shape) const {
    const image::View view =
        image::View{.batch = shape.batch, .channels = shape.channels, .size = shape.size}.Dense(
            p_.dtype, nullptr, p_.channels_last);
    std::vector<int64_t> sizes = PerAxis(view.size),
                         strides(view.strides.end() - p_.rank, view.strides.end());
    sizes.insert(sizes.begin(), {view.batch, view.channels});
    strides.insert(strides.begin(), {view.batch_stride, view.channel_stride});
    const bool is_virtual = uid >= kFirstVirtual;
    const cudnnDataType_t type = is_virtual || p_.dtype == DType::kFloat32 ? CUDNN_DATA_FLOAT
                                 : p_.dtype == DType::kFloat16             ? CUDNN_DATA_HALF
                                                                           : CUDNN_DATA_BFLOAT16;
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .Set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
        .Set(CUDNN_ATTR_TENSOR_DIMENSIONS, sizes)
        .Set(CUDNN_ATTR_TENSOR_STRIDES, strides)
        .Set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {uid})
        .Set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {16})
        .Set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
        .Finalize();
  }

  Descriptor NextResult() {
    return Tensor(--steps_left_ == 0 ? int{kFeatures} : kFirstVirtual + steps_left_, p_.features);
  }

  void Convolve(const Descriptor& features) {
    struct Names {
      cudnnBackendDescriptorType_t op;
      cudnnBackendAttributeName_t image, filter, features, windows, alpha, beta;
    };
#define KS_NAMES(op, pass, image, filter, features)           \
  Names {                                                     \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##op##_DESCRIPTOR,    \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##image,    \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##filter,   \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##features, \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_CONV_DESC,  \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_ALPHA,      \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_BETA        \
  }
    constexpr std::array kByPass = {KS_NAMES(FORWARD, FORWARD, X, W, Y),
                                    KS_NAMES(BACKWARD_DATA, BWD_DATA, DX, W, DY),
                                    KS_NAMES(BACKWARD_FILTER, BWD_FILTER, X, DW, DY)};
#undef KS_NAMES
    const Descriptor windows =
        Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
            .Set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
            .Set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
                 CUDNN_CROSS_CORRELATION)
            .Set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {p_.rank})
            .Set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, PerAxis(p_.padding))
            .Set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, PerAxis(p_.padding_after))
            .Set(CUDNN_ATTR_CONVOLUTION_DILATIONS, PerAxis(p_.dilation))
            .Set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, PerAxis(p_.stride))
            .Finalize();
    const Names& names = kByPass.at(p_.pass);
    ops_.push_back(Descriptor(names.op)
                       .Refer(names.image, {Tensor(kImage, p_.image)})
                       .Refer(names.filter, {Tensor(kFilter, p_.filter)})
                       .Refer(names.features, {features})
                       .Refer(names.windows, {windows})
                       .Set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
                       .Set(names.beta, CUDNN_TYPE_FLOAT, 0.0F)
                       .Finalize());
  }

  Descriptor Pointwise(cudnnPointwiseMode_t mode, const std::vector<Descriptor>& inputs) {
    Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    function.Set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
        .Set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    if (mode == CUDNN_POINTWISE_RELU_FWD)  // CUDNN_PROPAGATE_NAN, whose name is deprecated.
      function.Set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, 1);
    Descriptor op(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR), result = NextResult();
    op.Refer(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {function.Finalize()})
        .Refer(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {inputs[0]})
        .Refer(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {result});
    if (inputs.size() > 1) op.Refer(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {inputs[1]});
    ops_.push_back(op.Finalize());
    return result;
  }

  const ConvolutionProblem& p_;
  std::vector<Descriptor> ops_;
  int steps_left_;
};

// Whether an engine sums the products as they are, in float32 and in a fixed order. Tensor cores
// would round float32 to TF32. FFT and Winograd spread a NaN or a large value over its neighbours.
bool IsExact(Descriptor& configuration, const ConvolutionProblem& problem) {
  for (Descriptor& engine : configuration.GetDescriptors(CUDNN_ATTR_ENGINECFG_ENGINE,
                                                         CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)) {
    std::array<cudnnBackendNumericalNote_t, 32> room = {};
    const auto notes = engine.Get<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                               CUDNN_TYPE_NUMERICAL_NOTE, room);
    return engine.ok() && std::ranges::all_of(notes, [&](cudnnBackendNumericalNote_t note) {
             return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||

                    (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && problem.dtype != DType::kFloat32);
           });
  }
  return false;
}

// Room for a float32 copy of each tensor, and some more.
int64_t MostWorkspaceBytes(const ConvolutionProblem& p) {
  int64_t bytes = int64_t{128} << 20;
  for (const auto& shape : {p.image, p.filter, p.features})
    bytes += 4 * image::Volume(shape.size) * shape.batch * shape.channels;
  return bytes;
}

// The first of cuDNN's suggestions that suits.
absl::StatusOr<std::shared_ptr<const ConvolutionPlan>> FirstPlan(cudnnHandle_t handle,
                                                                 const ConvolutionProblem& problem,
                                                                 bool fuses) {
  constexpr int kMostSuggestions = 64;
  const Descriptor graph = Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                               .Set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
                               .Refer(CUDNN_ATTR_OPERATIONGRAPH_OPS, Graph(problem, fuses).ops())
                               .Finalize();
  KS_RETURN_IF_ERROR(graph.status());
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    if (fuses && mode == CUDNN_HEUR_MODE_FALLBACK) break;  // Slower than not fusing.
    for (Descriptor& configuration :
         Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
             .Refer(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
             .Set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
             .Finalize()
             .GetDescriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                             kMostSuggestions)) {
      if (!IsExact(configuration, problem)) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      int64_t bytes = 0;
      plan.Set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
          .Refer(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration})
          .Finalize()
          .Get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, std::span(&bytes, 1));
      if (plan.ok() && bytes <= MostWorkspaceBytes(problem))
        return std::make_shared<ConvolutionPlan>(plan.Owners(), bytes, fuses);
    }
  }
  return absl::UnimplementedError("no engine is exact enough");
}

}  // namespace

absl::StatusOr<std::shared_ptr<const ConvolutionPlan>> ConvolutionPlan::Build(
    cudnnHandle_t handle, const ConvolutionProblem& problem) {
  if (problem.has_bias || problem.has_residual || problem.activation != Activation::kNone) {
    if (auto fused = FirstPlan(handle, problem, /*fuses=*/true); fused.ok()) return fused;
  }
  return FirstPlan(handle, problem, /*fuses=*/false);
}

absl::Status ConvolutionPlan::Run(cudnnHandle_t handle, const Convolution& c,
                                  void* workspace) const {
  std::vector<int64_t> uids = {kImage, kFilter, kFeatures};
  std::vector<void*> pointers = {c.image.data, c.filter.data, c.features.data};
  for (const auto& [uid, view] :
       {std::pair{kBias, &c.epilogue.bias}, {kResidual, &c.epilogue.residual}}) {
    if (!is_fused_ || !view->present()) continue;
    uids.push_back(uid);
    pointers.push_back(view->data);
  }
  Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.Set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, uids)
      .SetAll(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
      .Set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
      .Finalize();
  KS_RETURN_IF_ERROR(pack.status());
  return ToStatus(cudnnBackendExecute(handle, descriptors_.back().get(), pack.get()));
}

}  // namespace kernelserve
