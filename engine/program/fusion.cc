#include "engine/program/fusion.h"

#include "engine/ops/elementwise/fused.h"
#include "engine/ops/elementwise/fused_quantize.h"
#include "engine/ops/gemm/fused_grouped.h"
#include "engine/ops/gemm/gemm.h"
#include "engine/program/elementwise_fusion.h"
#include "engine/program/gemm_fusion.h"
#include "engine/program/quantize_fusion.h"

namespace kernelserve {

std::span<const FusionPattern> FusionPatterns() {
  static constexpr FusionPattern kPatterns[] = {
      {FusedGemm::kName, LongestFirst<FuseGemm>},
      {FusedGroupedGemm::kName, LongestFirst<FuseGroupedGemm>},
      {FusedQuantize::kName, LongestFirst<FuseQuantize>},
      {FusedElementwise::kName, FuseElementwise},
  };
  return kPatterns;
}

}  // namespace kernelserve
