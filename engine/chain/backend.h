#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "engine/core/device.h"
#include "engine/ops/op.h"

namespace kernelserve {

struct Verdict {
  enum class Kind : uint8_t { kAccept, kDecline, kNotReady };
  Kind kind = Kind::kAccept;
  std::string reason;
  bool unsuited = false;  // Of a decline: see Unsuited.

  bool accepted() const { return kind == Kind::kAccept; }
};

inline Verdict Accept() { return {}; }

// The backend is for such work, but cannot do this op. Say what it needs and what it got: if a
// slower backend answers, the server warns with these words.
template <typename... Parts>
Verdict Decline(const Parts&... parts) {
  return {Verdict::Kind::kDecline, absl::StrCat(parts...)};
}

// The backend is for other work or other hardware, so passing it over costs nothing.
template <typename... Parts>
Verdict Unsuited(const Parts&... parts) {
  return {Verdict::Kind::kDecline, absl::StrCat(parts...), /*unsuited=*/true};
}

// It expects to, once Prepare's work is done.
inline Verdict NotReady(std::string reason) {
  return {Verdict::Kind::kNotReady, std::move(reason)};
}

// How fast a backend is beside the others of its chain, from the fastest.
enum class Speed : uint8_t {
  kTuned,
  kPortable,  // Uses tensor cores, but not the way that this card's are fastest.
  kGeneric,
  kReference,
};

struct CheckContext {
  const DeviceInfo& device;
  bool pinned = false;  // The caller asked for this backend by name.
};

struct RunContext {
  void* workspace = nullptr;  // WorkspaceBytes() of undefined contents, in the backend's place.
  ErrorRecord* errors = nullptr;
};

// One way to run one kind of op. Fallback, breakers, stats and copies belong to the engine.
//
// Every op that a backend sees is valid, has its tensors in place(), and has outputs that overlap
// no input. One thread makes all calls. Derive from Backend or KernelBackend, below.
class AnyBackend {
 public:
  virtual ~AnyBackend() = default;

  virtual absl::string_view op_name() const = 0;
  virtual absl::string_view name() const = 0;
  virtual Place place() const = 0;
  virtual Speed speed() const { return Speed::kTuned; }

  // Ops, without data, that the backend must get right before it serves. For wrappers of libraries
  // whose behaviour differs by version.
  virtual std::vector<Op> StartUpChecks() const { return {}; }

  // Looks at shapes, strides, alignment and options, never at values. A null data pointer stands
  // for a fresh allocation, aligned to kAllocationAlignment.
  virtual Verdict Check(const Op& op, const CheckContext& context) const = 0;

  // After NotReady, starts the missing work in the background. May be called again meanwhile.
  virtual void Prepare(const Op& /*op*/) {}

  // For an accepted op in place(): a name for the shapes that are tuned together, if there is
  // anything to tune, and the names of the ways to run it, the default first. The backend takes the
  // one that the device's choices hold for the class.
  virtual std::string TuningClass(const Op& /*op*/) const { return {}; }
  virtual std::vector<std::string> Candidates(const Op& /*op*/) const { return {}; }

  // False if a recording of Run could outlast something that it needs.
  virtual bool CanBeRecorded() const { return true; }

  // For an accepted op. While the result lives, the backend evicts nothing that the op, or a
  // recording of it, needs.
  virtual std::shared_ptr<const void> Retain(const Op& /*op*/) const { return nullptr; }

  // For an accepted op.
  virtual int64_t WorkspaceBytes(const Op& /*op*/) const { return 0; }

  // Queues an accepted op that has at least one output element; never allocates device memory or
  // waits for the device. An error trips the breaker, unless it is RESOURCE_EXHAUSTED.
  virtual absl::Status Run(const Op& op, const RunContext& context) = 0;
};

template <typename OpType>
class Backend : public AnyBackend {
 public:
  explicit Backend(absl::string_view op_name = OpType::kName) : op_name_(op_name) {}

  absl::string_view op_name() const final { return op_name_; }

  Verdict Check(const Op& op, const CheckContext& context) const final {
    return CheckOp(Get<OpType>(op), context);
  }
  void Prepare(const Op& op) final { PrepareOp(Get<OpType>(op)); }
  int64_t WorkspaceBytes(const Op& op) const final { return WorkspaceFor(Get<OpType>(op)); }
  absl::Status Run(const Op& op, const RunContext& context) final {
    return RunOp(Get<OpType>(op), context);
  }

 private:
  virtual Verdict CheckOp(const OpType& /*op*/, const CheckContext& /*context*/) const {
    return Accept();
  }
  virtual void PrepareOp(const OpType& /*op*/) {}
  virtual int64_t WorkspaceFor(const OpType& /*op*/) const { return 0; }
  virtual absl::Status RunOp(const OpType& op, const RunContext& context) = 0;

  absl::string_view op_name_;
};

// A backend for any op whose kernels take `Params`, which is all that it sees of the op.
template <typename Params>
class KernelBackend : public AnyBackend {
 public:
  explicit KernelBackend(const OpDefinition& op) : op_name_(op.name()) {}

  absl::string_view op_name() const final { return op_name_; }

  Verdict Check(const Op& /*op*/, const CheckContext& /*context*/) const override {
    return Accept();
  }
  absl::Status Run(const Op& op, const RunContext& context) final {
    return RunKernel(ParamsOf<Params>(op), context);
  }

 private:
  virtual absl::Status RunKernel(const Params& params, const RunContext& context) = 0;

  absl::string_view op_name_;
};

// Each op's backends are tried in the order in which they stand here.
using BackendList = std::vector<std::unique_ptr<AnyBackend>>;

// A device and the backends that run on it, which may refer to it.
struct Platform {
  std::unique_ptr<Device> device;
  BackendList backends;
};

}  // namespace kernelserve
