#pragma once

#include <string>
#include <vector>

#include "tests/conformance/case.h"

namespace kernelserve {

// A checkpoint of seeded bytes, with scales that keep its weights near 1.
struct WeightSpec {
  std::string why;
  WeightFormat format = WeightFormat::kGptq;
  GgufType gguf = GgufType::kQ40;
  int bits = 4;
  int64_t group = 128;  // Or NF4's block size. 0 is a whole row.
  DType scales = DType::kFloat16;
  DType values = DType::kNone;  // Of formats that store them unpacked.
  Columns columns = Columns::kPlain;
  // GPTQ v2, nested NF4, INT4 or INT8 with zero points, one FP8 scale, or binary with none.
  bool variant = false;
  float magnitude = 1;

  // What k must be a multiple of.
  int64_t depth_unit() const;
  bool takes_experts() const { return format != WeightFormat::kNf4; }
};

// Each format, and each way of using it that has code of its own.
std::vector<WeightSpec> EveryWeightSpec();

// One for each way that the fast kernels decode.
std::vector<WeightSpec> EachCodec();

// `shape` is [n, k] or [experts, n, k]. The op has no output.
PackWeight AddCheckpoint(Case& test, const WeightSpec& spec, const Dims& shape);

// Packs a checkpoint, of any case, on the host. Returns its bytes in `test`, and sets `layout`.
Tensor AddPacked(Case& test, PackWeight checkpoint, std::optional<WeightLayout>& layout);
Tensor AddPacked(Case& test, const WeightSpec& spec, const Dims& shape,
                 std::optional<WeightLayout>& layout);

}  // namespace kernelserve
