#pragma once

#include <span>

#include "engine/chain/backend.h"
#include "engine/cuda/device/cuda_device.h"
#include "engine/ops/host/call.h"

// Gives host ops their GPU backends.
namespace kernelserve {

struct CallContext {
  const CudaDevice& device;
  cudaStream_t stream;
  void* workspace;
  ErrorRecord* errors;  // Host memory: a kernel may report to it, but is slow to read it.

  // Device memory that a check of the Spec's rules has just been queued to set. Unless it is 0, no
  // kernel may write an operand or follow an index. Null if there is nothing to check.
  const int* refused;
};

// A GPU backend of one host op. It checks the Spec's rules on the device, so it can be recorded.
class CallBackend : public AnyBackend {
 public:
  // The device and the names outlive it.
  CallBackend(const CudaDevice& device, absl::string_view op_name, absl::string_view name,
              Speed speed)
      : device_(device), op_name_(op_name), name_(name), speed_(speed) {}

  absl::string_view op_name() const final { return op_name_; }
  absl::string_view name() const final { return name_; }
  Place place() const final { return Place::kDevice; }
  Speed speed() const final { return speed_; }

  Verdict Check(const Op& op, const CheckContext& context) const final;
  void Prepare(const Op& op) final { PrepareCall(Get<host::Call>(op)); }
  int64_t WorkspaceBytes(const Op& op) const final;
  absl::Status Run(const Op& op, const RunContext& context) final;

 protected:
  const CudaDevice& device() const { return device_; }

 private:
  virtual Verdict CheckCall(const host::Call& /*call*/, const CheckContext& /*context*/) const {
    return Accept();
  }
  virtual void PrepareCall(const host::Call& /*call*/) {}
  virtual int64_t WorkspaceFor(const host::Call& /*call*/) const { return 0; }
  virtual absl::Status RunCall(const host::Call& call, const CallContext& context) = 0;

  const CudaDevice& device_;
  absl::string_view op_name_, name_;
  Speed speed_;
};

// A CallBackend that keeps no state. `check` and `workspace` are optional.
struct CallKernel {
  const char* op;
  const char* backend = "generic";
  Speed speed = Speed::kGeneric;
  Verdict (*check)(const host::Call&, const CheckContext&) = nullptr;
  int64_t (*workspace)(const host::Call&) = nullptr;
  absl::Status (*run)(const host::Call&, const CallContext&) = nullptr;
};

// An op's backends are tried in the order in which they are added.
void AddCallKernels(std::span<const CallKernel> kernels, const CudaDevice& device,
                    BackendList& list);

}  // namespace kernelserve
