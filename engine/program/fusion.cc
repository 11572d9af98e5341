#include "engine/program/fusion.h"

#include "engine/ops/elementwise/fused.h"
#include "engine/ops/gemm/gemm.h"
#include "engine/program/elementwise_fusion.h"
#include "engine/program/gemm_fusion.h"

namespace kernelserve {

std::span<const FusionPattern> FusionPatterns() {
  static constexpr FusionPattern kPatterns[] = {
      {FusedGemm::kName, LongestFirst<FuseGemm>},
      {FusedElementwise::kName, FuseElementwise},
  };
  return kPatterns;
}

}  // namespace kernelserve
