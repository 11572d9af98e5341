#include "engine/reference/reference.h"

#include "engine/reference/formula.h"
#include "engine/reference/sample.h"

namespace kernelserve {
namespace {

template <typename FloatOp>
void Compute(const FloatOp& op, ErrorRecord& /*errors*/) {
  const int64_t pieces = PieceCount(op);
  for (int64_t piece = 0; piece < pieces; ++piece) {
    for (const OutputRun& run : ComputePiece(op, piece, Precision::Exact())) {
      for (int64_t i = 0; i < std::ssize(run.values); ++i) {
        run.tensor->Store(run.offset + i * run.stride, run.values[i]);
      }
    }
  }
}

void Compute(const Sample& op, ErrorRecord& errors) {
  for (int64_t index = 0; index < op.logits.shape[0]; ++index) {
    const ReferenceRow row(op, index);
    if (const std::optional<ValueError> error = row.error()) {
      errors.Report(*error, index);
      return;
    }
    op.tokens.Store(index * op.tokens.strides[0], row.Token());
  }
}

}  // namespace

void RunReference(const Op& op, ErrorRecord& errors) {
  std::visit([&](const auto& typed) { Compute(typed, errors); }, op);
}

}  // namespace kernelserve
