#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/core/device.h"
#include "engine/ops/op.h"

namespace kernelserve {

// What some work writes after it has read the old values, and so needs back to start again.
struct Overwrites {
  // Only the slots or pages that it fills are saved, just before it runs.
  struct Update {
    Op op;                      // An AppendKv or a CopyPages.
    int64_t offset;             // In the undo log.
    bool is_of_states = false;  // The pages are rows of a pool of states.
  };

  bool empty() const { return tensors.empty() && updates.empty(); }
  void Add(const Tensor& tensor);
  size_t AddUpdate(const Op& op);  // Of an op that updates a cache. Returns its index.

  std::vector<Tensor> tensors;
  std::vector<Update> updates;
  int64_t slot_bytes = 0;  // Of all the updates.
};

// Finds the Overwrites of a list of ops.
class OverwriteTracer {
 public:
  // Tensors that lie in `scratch` are made anew by each run, and are passed over.
  explicit OverwriteTracer(Tensor scratch = {}) : scratch_(std::move(scratch)) {}

  // Takes the next op. If its slots must be saved, returns its index among the updates.
  std::optional<size_t> Trace(const Op& op);

  const Overwrites& overwrites() const { return overwrites_; }

  // Those of a run that makes these copies before the ops, and after them.
  Overwrites OverwritesWith(std::span<const TensorCopy> inputs,
                            std::span<const TensorCopy> outputs) const;

 private:
  // Tensors, with their addresses at hand so that a long list is quick to search.
  class TensorSet {
   public:
    void Add(const Tensor& tensor);
    bool Overlaps(const Tensor& tensor) const;
    bool Covers(const Tensor& tensor) const;

   private:
    std::vector<ByteRange> addresses_;
    std::vector<Tensor> tensors_;
  };

  Tensor scratch_;
  TensorSet old_reads_, outputs_, updates_;
  Overwrites overwrites_;
};

// Of one op alone.
Overwrites OverwritesOf(const Op& op);

}  // namespace kernelserve
