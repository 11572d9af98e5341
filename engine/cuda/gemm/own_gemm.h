#pragma once

// What the backends on our own tensor-core GEMM kernels share.
#include <string>
#include <vector>

#include "engine/cuda/backends.h"
#include "engine/cuda/gemm/pass.h"

namespace kernelserve {

// A backend whose every method is one walk through the op's steps.
template <typename OpType>
class PassBackend : public CudaBackend<OpType> {
 public:
  using CudaBackend<OpType>::CudaBackend;

 private:
  // In a pass that only measures, an error is the reason to decline. OUT_OF_RANGE means Unsuited.
  virtual absl::Status Walk(const OpType& op, Pass& pass, ErrorRecord* errors) const = 0;

  Verdict CheckOp(const OpType& op, const CheckContext& /*context*/) const final {
    Pass pass;
    const absl::Status status = Walk(op, pass, nullptr);
    if (absl::IsOutOfRange(status)) return Unsuited(status.message());
    return status.ok() ? Accept() : Decline(status.message());
  }
  int64_t WorkspaceFor(const OpType& op) const final {
    Pass pass;
    return Walk(op, pass, nullptr).ok() ? pass.bytes() : 0;
  }
  absl::Status RunOp(const OpType& op, const RunContext& context) final {
    Pass pass(context.workspace, this->stream());
    return Walk(op, pass, context.errors);
  }
};

// One way to run a product.
struct Recipe {
  enum Kernel : uint8_t { kStreaming, kTiles, kLibrary };
  Kernel kernel;
  int height = 0;       // Of a tile of rows.
  int parts = 0;        // The warps, or the blocks, among which k is split.
  int weight_rows = 0;  // Of a tile, where there is a choice.

  std::string Name() const;
};

// The error is the reason to decline. `dtype` is what a will be multiplied in.
absl::Status CheckOwnGemm(const GemmParams& p, DType dtype, const DeviceInfo& device);

// For a 16-bit weight. The likeliest to be fastest comes first.
std::vector<Recipe> OwnRecipes(const GemmParams& p, const DeviceInfo& device);

// The one with that name, or else the first.
Recipe Pick(const std::vector<Recipe>& recipes, absl::string_view name);
std::vector<std::string> NamesOf(const std::vector<Recipe>& recipes);

// `experts` is 0 unless the product is grouped.
std::string ClassOf(const GemmParams& p, int experts);

absl::Status RunOwnGemm(const GemmParams& p, const Recipe& recipe, const RowTiles& tiles,
                        int experts, const LaunchContext& context, Pass& pass);

}  // namespace kernelserve
