#include "engine/program/fusion.h"

#include "engine/ops/gemm/gemm.h"
#include "engine/program/gemm_fusion.h"

namespace kernelserve {

std::span<const FusionPattern> FusionPatterns() {
  static constexpr FusionPattern kPatterns[] = {
      {FusedGemm::kName, LongestFirst<FuseGemm>},
  };
  return kPatterns;
}

}  // namespace kernelserve
