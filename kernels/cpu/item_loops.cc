#include "kernels/cpu/item_loops.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/common/params/append_check.h"
#include "kernels/cpu/for_each.h"

namespace kernelserve {

void RunOnCpu(const RowParams& p, ThreadPool& pool, ErrorRecord& /*errors*/) {
  ForEach(pool, p.rows, 3 * p.shape[0], [&](int64_t row) {
    RowWorker<SingleElements, 1, LoneThread> worker(p, p.kind, row, {});
    if (!worker.Run()) worker.NormalizeInDoubles();
  });
}

void RunOnCpu(const RopeParams& p, ThreadPool& pool, ErrorRecord& errors) {
  p.CheckPositions(0, 1, errors);
  if (p.appends()) CheckAppend(p.append, errors);
  if (!errors.clear()) return;
  ForEach(pool, p.Items(), int64_t{p.heads + 2 * p.append.heads} * p.head_dim, [&](int64_t item) {
    std::array<float, kMostRotaryChannels> turns;
    TokenRotator<SingleElements, LoneThread>(p, item, {}, turns.data()).Run();
  });
}

void RunOnCpu(const RouteParams& p, ThreadPool& pool, ErrorRecord& errors) {
  // Indices are kept here, since a client could rewrite an output in shared memory.
  const int slots = p.tokens * p.top_k;
  std::vector<int32_t> chosen(slots);
  RouteParams own = p;
  own.chosen = {chosen.data(), DType::kInt32, p.top_k, 1};
  ForEach(pool, p.tokens, int64_t{p.experts} * p.top_k, [&](int64_t token) {
    std::vector<uint32_t> scratch(p.ScratchWords());
    TokenRouter(own, static_cast<int>(token), LoneThread(), scratch.data()).Run(errors);
  });
  std::vector<int32_t> next(p.experts + 1);
  for (const int32_t expert : chosen) ++next[expert + 1];
  p.offsets[0] = 0;
  for (int expert = 0; expert < p.experts; ++expert) {
    p.counts[expert] = next[expert + 1];
    p.offsets[expert + 1] = next[expert + 1] += next[expert];
  }
  for (int slot = 0; slot < slots; ++slot) {
    p.chosen.At(slot / p.top_k, slot % p.top_k) = chosen[slot];
    p.order[next[chosen[slot]]++] = slot;
  }
}

void RunOnCpu(const PackParams& p, ThreadPool& pool, ErrorRecord& errors) {
  std::memset(p.to.codes, 0, PackedBytes(p.to.layout));
  for (int phase = 0; phase < PackParams::kPhases; ++phase) {
    const bool walks_a_row = phase == PackParams::kSort || phase == PackParams::kFactors;
    ForEach(pool, p.Items(phase), walks_a_row ? p.to.layout.k / 8 : 8,
            [&](int64_t item) { p.Do(phase, item, errors); });
  }
}

void RunOnCpu(const UnpackParams& p, ThreadPool& pool, ErrorRecord& /*errors*/) {
  ForEach(pool, p.Items(), 8, [&](int64_t item) { p.Do(item); });
}

}  // namespace kernelserve
