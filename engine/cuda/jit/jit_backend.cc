#include "engine/cuda/jit/jit_backend.h"

#include <algorithm>
#include <optional>

#include "engine/core/status.h"
#include "engine/cuda/jit/compiler.h"
#include "engine/cuda/jit/kernel_cache.h"
#include "kernels/common/elementwise/params.h"

namespace kernelserve {
namespace {

using jit::KernelCache;

constexpr size_t kMostKernels = 1024;

// Below this, a launch takes longer than the generic kernel does, so one op is not worth compiling.
constexpr int64_t kFewestElements = 1 << 15;
constexpr int64_t kFewestBesideVectors = 1 << 22;  // The same for the vector kernel.

// The result points to the kernel, and owns its library.
KernelCache::Kernel Build(const jit::KernelSpec& spec, int device, int sm) {
  KS_ASSIGN_OR_RETURN(const std::string compiled, jit::Compile(jit::SourceOf(spec), sm));
  KS_RETURN_IF_ERROR(ToStatus(cudaSetDevice(device)));
  cudaLibrary_t loaded = nullptr;
  KS_RETURN_IF_ERROR(ToStatus(
      cudaLibraryLoadData(&loaded, compiled.data(), nullptr, nullptr, 0, nullptr, nullptr, 0)));
  const std::shared_ptr<void> library = Owned<cudaLibrary_t, cudaLibraryUnload>(loaded);
  cudaKernel_t kernel = nullptr;
  KS_RETURN_IF_ERROR(ToStatus(cudaLibraryGetKernel(&kernel, loaded, jit::kKernelName)));
  cudaFuncAttributes unused;  // Asking for them loads the code now, and not at its first launch.
  KS_RETURN_IF_ERROR(ToStatus(cudaFuncGetAttributes(&unused, kernel)));
  return std::shared_ptr<void>(library, kernel);
}

// A tensor that is yet to be allocated gets an address, so that views of it are aligned as they
// will be.
std::optional<Op> WithAddresses(const Op& op) {
  const auto lacks_one = [](const Operand& operand) { return operand.tensor->data == nullptr; };
  if (std::ranges::none_of(Operands(op), lacks_one)) return std::nullopt;
  Op copy = op;
  for (const Operand& operand : Operands(copy)) {
    if (lacks_one(operand)) operand.tensor->data = reinterpret_cast<void*>(kAllocationAlignment);
  }
  return copy;
}

class JitBackend final : public AnyBackend {
 public:
  JitBackend(const CudaDevice& device, const OpDefinition& op, std::shared_ptr<KernelCache> cache,
             bool (*has_vector_kernel)(const Op&))
      : device_(device),
        op_name_(op.name()),
        cache_(std::move(cache)),
        has_vector_kernel_(has_vector_kernel) {}

  absl::string_view op_name() const override { return op_name_; }
  absl::string_view name() const override { return "jit"; }
  Place place() const override { return Place::kDevice; }

  Verdict Check(const Op& op, const CheckContext& context) const override {
    if (!context.pinned && !Is<FusedElementwise>(op)) {
      int64_t elements = 0;
      for (const Operand& operand : Operands(op))
        elements = std::max(elements, operand.tensor->elements());
      if (elements < kFewestElements || (elements < kFewestBesideVectors && has_vector_kernel_(op)))
        return Unsuited("is for larger ops");
    }
    const std::optional<jit::Launch> launch = Plan(op);
    if (!launch) {
      return Unsuited(
          "needs some real numbers of whole bytes, with no blocks of scales, no tensor of integer "
          "divisors, no sum of floats as integers and no reduction of one element");
    }
    if (launch->blocks > INT32_MAX) return Decline("needs under 2^31 blocks, got ", launch->blocks);
    const auto kernel = cache_->Find(launch->spec);
    if (kernel == nullptr) return NotReady("its kernel is being compiled");
    return kernel->ok() ? Accept() : Decline("could not compile: ", kernel->status().message());
  }

  void Prepare(const Op& op) override {
    const std::optional<jit::Launch> launch = Plan(op);
    if (launch && cache_->Find(launch->spec) == nullptr && cache_->Request(launch->spec))
      device_.counts().plans_built.fetch_add(1);
  }

  std::shared_ptr<const void> Retain(const Op& op) const override {
    return cache_->Find(Plan(op)->spec);
  }

  int64_t WorkspaceBytes(const Op& op) const override {
    return op.definition().RunsOn<ElementwiseParams>() ? 0 : Plan(op)->workspace_bytes;
  }

  absl::Status Run(const Op& op, const RunContext& context) override {
    jit::Launch launch = *Plan(op);
    const auto kernel = cache_->Find(launch.spec);
    if (kernel == nullptr || !kernel->ok()) return absl::InternalError("its kernel is not loaded");
    launch.arguments.partial_totals = static_cast<uint64_t*>(context.workspace);
    launch.arguments.arrivals = device_.launch_context().counters;
    cudaLaunchAttribute overlap{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{.gridDim = dim3(launch.blocks, launch.parts),
                                    .blockDim = dim3(launch.spec.tiling.threads),
                                    .stream = device_.stream(),
                                    .attrs = &overlap,
                                    .numAttrs = device_.info().sm >= 90 ? 1U : 0U};
    void* arguments = &launch.arguments;
    return ToStatus(cudaLaunchKernelExC(&config, (*kernel)->get(), &arguments));
  }

 private:
  std::optional<jit::Launch> Plan(const Op& op) const {
    const int multiprocessors = device_.info().multiprocessors;
    if (const auto* fused = GetIf<FusedElementwise>(&op))
      return jit::PlanLaunch(*fused, multiprocessors);
    const std::optional<Op> placed = WithAddresses(op);
    const std::optional<FusedElementwise> steps = FusedElementwise::Of(placed ? *placed : op);
    return steps ? std::optional(jit::PlanLaunch(*steps, multiprocessors)) : std::nullopt;
  }

  const CudaDevice& device_;
  absl::string_view op_name_;
  std::shared_ptr<KernelCache> cache_;
  bool (*has_vector_kernel_)(const Op&);
};

}  // namespace

JitBackendMaker JitBackendsOn(const CudaDevice& device) {
  const auto build = [index = device.index(), sm = device.info().sm](const jit::KernelSpec& spec) {
    return Build(spec, index, sm);
  };
  const size_t threads = std::clamp(std::thread::hardware_concurrency() / 4, 1U, 4U);
  return [&device, cache = std::make_shared<KernelCache>(build, kMostKernels, threads)](
             const OpDefinition& op, bool (*has_vector_kernel)(const Op&)) {
    return std::make_unique<JitBackend>(device, op, cache, has_vector_kernel);
  };
}

}  // namespace kernelserve
