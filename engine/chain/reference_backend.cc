#include "engine/chain/reference_backend.h"

#include "engine/ops/host/call.h"
#include "engine/ops/reference.h"

namespace kernelserve {

Verdict ReferenceBackend::Check(const Op& op, const CheckContext& context) const {
  // Several seconds of work, during which the device serves nobody else.
  constexpr double kFlopBudget = 2e9;
  // A host op's kernels leave it some dtypes and options, which nothing else takes.
  if (context.pinned || Is<host::Call>(op) || Flops(op) <= kFlopBudget) return Accept();
  return Decline("takes at most ", kFlopBudget, " FLOPs unless pinned, got ", Flops(op));
}

absl::Status ReferenceBackend::Run(const Op& op, const RunContext& context) {
  RunReference(op, *context.errors);
  return absl::OkStatus();
}

BackendList WithReferences(BackendList backends) {
  BackendList chains;
  for (const OpDefinition* op : AllOps()) {
    for (std::unique_ptr<AnyBackend>& backend : backends) {
      if (backend != nullptr && backend->op_name() == op->name())
        chains.push_back(std::move(backend));
    }
    if (!op->row().is_fusion) chains.push_back(std::make_unique<ReferenceBackend>(op->name()));
  }
  return chains;
}

}  // namespace kernelserve
