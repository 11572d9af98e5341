#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/client.h"
#include "client/kernelctl/ops/host_op.h"

namespace kernelserve::ctl {

// An op whose tensors are where the server can reach them. Its callers share the inputs, and each
// has outputs of its own, so different callers may use it from different threads.
class PlacedOp {
 public:
  struct Options {
    bool resident = false;  // Keep tensors on the device. They get there by the client's transport.
    int callers = 1;
  };

  // Loads the op's inputs, unless they could not be sent or held. `op` must outlive the result.
  static absl::StatusOr<PlacedOp> Create(const client::Client& client, HostOp& op,
                                         const Options& options);

  // "shm", "inline" or "resident".
  std::string transport() const;

  // Why shared memory was given up for inline bytes; OK otherwise.
  const absl::Status& fallback_reason() const { return workspace_.fallback_reason(); }

  v1::Op Request(int caller) const;

  // Fills the outputs with values that no check would pass, so that an old answer cannot pass for
  // a new one.
  absl::Status Poison(int caller) const;

  // Copies out the answer to the caller's last request.
  absl::StatusOr<Answer> Fetch(int caller, const v1::Result& result) const;

 private:
  // With neither, the output comes back inline. With both, `shared` is its way to the host.
  struct Output {
    std::optional<v1::Tensor> shared;
    std::optional<client::ResidentTensor> resident;
  };

  PlacedOp(const HostOp& op, client::Workspace workspace, bool resident)
      : op_(&op),
        workspace_(std::move(workspace)),
        resident_(resident),
        request_(op.message()),
        device_(RequestedDevice(request_)) {}

  absl::Status PlaceInputs(const client::Client& client);
  absl::StatusOr<v1::Tensor> Put(const Tensor& tensor);
  absl::StatusOr<client::ResidentTensor> PackWeight(const client::Client& client);
  absl::Status AddCaller(const client::Client& client);
  absl::StatusOr<HostTensor> FetchOutput(const OutputSpec& spec, const Output& output,
                                         const v1::Result& result) const;

  const HostOp* op_;
  client::Workspace workspace_;
  bool resident_;
  v1::Op request_;      // With inputs only.
  std::string device_;  // Where resident tensors go; the first of them settles it.
  std::vector<client::ResidentTensor> resident_inputs_;
  std::vector<std::vector<Output>> outputs_;  // By caller, then as in HostOp::outputs().
};

}  // namespace kernelserve::ctl
