#include "engine/reference/reference.h"

#include "engine/reference/formula.h"
#include "engine/reference/sample.h"
#include "kernels/common/sequence.h"

namespace kernelserve {
namespace {

void CheckIndices(const Attention& op, ErrorRecord& errors) {
  const AttentionParams p = op.Params();
  for (int batch = 0; batch < p.batch; ++batch) {
    CheckPages(p.paging, batch, 0, PlanSequence(p, batch, errors).kv.length, errors);
  }
}

void CheckIndices(const AttentionBackward& op, ErrorRecord& errors) {
  CheckIndices(op.forward, errors);
}

void CheckIndices(const AppendKv& op, ErrorRecord& errors) {
  const AppendKvParams p = op.Params();
  for (int batch = 0; batch < p.batch; ++batch) {
    if (Addition added; PlanAddition(p, batch, errors, added)) {
      CheckPages(p.paging, batch, added.position, added.position + added.rows.length, errors);
    }
  }
}

void CheckIndices(const auto& /*op*/, ErrorRecord& /*errors*/) {}

template <typename FloatOp>
void Compute(const FloatOp& op, ErrorRecord& errors) {
  CheckIndices(op, errors);
  if (!errors.clear()) return;
  const int64_t pieces = PieceCount(op);
  for (int64_t piece = 0; piece < pieces; ++piece) {
    for (const OutputRun& run : ComputePiece(op, piece, Precision::Exact())) {
      for (int64_t i = 0; i < std::ssize(run.values); ++i) {
        run.tensor->Store(run.offset + i * run.stride, run.values[i]);
      }
    }
  }
}

void Compute(const Sample& op, ErrorRecord& errors) { ComputeSample(op, errors); }

}  // namespace

absl::Status CheckIndexValues(const Op& op) {
  ErrorRecord errors;
  std::visit([&](const auto& typed) { CheckIndices(typed, errors); }, op);
  return ToStatus(errors, op);
}

void RunReference(const Op& op, ErrorRecord& errors) {
  std::visit([&](const auto& typed) { Compute(typed, errors); }, op);
}

}  // namespace kernelserve
