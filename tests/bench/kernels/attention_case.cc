#include "tests/bench/kernels/attention_case.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace kernelserve {
namespace {

using Counts = std::vector<int64_t>;

int64_t Size(Settings& settings, const std::string& key, int64_t fallback, int64_t least = 1) {
  return settings.Count(key, fallback, least, kMaxAttentionCount);
}

int64_t Sum(const Counts& counts) { return std::reduce(counts.begin(), counts.end()); }

enum class MaskKind : uint8_t { kNone, kPadding, kFull, kTree };

// What an op's index tensors and masks will hold.
struct Tables {
  Counts queries, keys;  // Of each sequence.
  bool lengths_differ = false;
  float blocks_on = 0;
  MaskKind mask = MaskKind::kNone;
  int64_t prefix = 0;
  uint64_t seed = 0;
};

// Queries are as many as keys, unless `skv` sets the keys apart.
Tables DrawLengths(Settings& settings) {
  const bool own_queries = settings.Has("skv");
  const int64_t batch = Size(settings, "b", 1);
  const int64_t queries = Size(settings, "s", 1024);
  const int64_t longest = Size(settings, "skv", queries);
  const int64_t shortest = settings.Count("ragged", longest, 1, longest);
  const int64_t skew = Size(settings, "skew", 1);
  Tables tables{.keys = Counts(batch),
                .lengths_differ = shortest < longest || skew > 1,
                .seed = static_cast<uint64_t>(settings.Count("seed", 1))};
  std::mt19937_64 random(tables.seed);
  for (int64_t& keys : tables.keys) {
    keys = shortest + static_cast<int64_t>(random() % (longest - shortest + 1));
  }
  tables.keys.back() *= skew;  // The last, which a kernel that works in order starts too late.
  tables.queries = own_queries ? Counts(batch, queries) : tables.keys;
  if (const int64_t decodes = Size(settings, "decodes", 0, 0); decodes > 0) {
    tables.queries.insert(tables.queries.end(), decodes, 1);
    tables.keys.insert(tables.keys.end(), decodes, Size(settings, "decode_skv", longest));
    tables.lengths_differ = true;
  }
  return tables;
}

void FillOffsets(const Tensor& offsets, const Counts& counts) {
  if (!offsets.present()) return;
  auto* const values = static_cast<int32_t*>(offsets.data);
  values[0] = 0;
  std::partial_sum(counts.begin(), counts.end(), values + 1);
}

void FillShuffledPages(const Attention& op, const Counts& keys, std::mt19937_64& random) {
  std::vector<int32_t> pages(op.k.shape[0]);
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, random);
  std::ranges::copy(keys, static_cast<int32_t*>(op.seqused_kv.data));
  auto* row = static_cast<int32_t*>(op.block_table.data);
  auto next = pages.begin();
  for (const int64_t length : keys) {
    const int64_t needed = CeilDiv(length, op.k.shape[op.kv_axes().token]);
    std::fill(std::copy_n(next, needed, row), row + op.block_table.shape[1], -1);
    next += needed;
    row += op.block_table.shape[1];
  }
}

void FillBlockMask(const Tensor& mask, float share, std::mt19937_64& random) {
  const std::span blocks(static_cast<uint8_t*>(mask.data), mask.elements());
  std::ranges::fill(blocks, 0);
  std::fill_n(blocks.begin(), std::llround(share * static_cast<double>(blocks.size())), 1);
  std::ranges::shuffle(blocks, random);
}

// The queries are drafts, in the last keys. Each sees the cache, its ancestors and itself.
void FillTree(uint8_t* rows, int64_t row_size, int64_t queries, int64_t keys,
              std::mt19937_64& random) {
  const int64_t cached = keys - queries;
  std::fill_n(rows, cached, 1);
  for (int64_t query = 0; query < queries; ++query) {
    uint8_t* const row = rows + query * row_size;
    if (query > 0) std::copy_n(rows + random() % query * row_size, keys, row);
    row[cached + query] = 1;
  }
}

void FillMask(const Tensor& mask, const Tables& tables, std::mt19937_64& random) {
  const int64_t size = mask.shape[2] * mask.shape[3];
  for (int64_t batch = 0; batch < mask.shape[0]; ++batch) {
    const std::span rows(static_cast<uint8_t*>(mask.data) + batch * size, size);
    const int64_t keys = tables.keys[batch];
    std::ranges::fill(rows, 0);
    if (tables.mask == MaskKind::kPadding) {
      std::fill_n(rows.begin(), keys - random() % (keys / 2 + 1), 1);
    } else if (tables.mask == MaskKind::kTree) {
      FillTree(rows.data(), mask.shape[3], tables.queries[batch], keys, random);
    } else {
      std::ranges::generate(rows, [&] { return random() % 4 != 0; });
    }
  }
}

void FillSlopes(const Tensor& slopes) {
  const auto heads = static_cast<double>(slopes.elements());
  for (int head = 0; head < slopes.elements(); ++head)
    slopes.Store(head, std::exp2(-8 * (head + 1) / heads));
}

void FillTables(const Attention& op, const Tables& tables) {
  std::mt19937_64 random(tables.seed);
  FillOffsets(op.cu_seqlens_q, tables.queries);
  FillOffsets(op.cu_seqlens_kv, tables.keys);
  if (op.block_table.present()) FillShuffledPages(op, tables.keys, random);
  if (op.block_mask.present()) FillBlockMask(op.block_mask, tables.blocks_on, random);
  if (op.mask.present()) FillMask(op.mask, tables, random);
  if (op.alibi_slopes.present()) FillSlopes(op.alibi_slopes);
  if (op.prefix_lens.present()) {
    std::ranges::transform(tables.keys, static_cast<int32_t*>(op.prefix_lens.data),
                           [&](int64_t keys) { return std::min(keys, tables.prefix); });
  }
}

// Sets the layout and the index tensors. Returns the sizes that q and k have before their heads.
std::pair<Dims, Dims> LayOut(Attention& op, const Tables& tables, Settings& settings) {
  const int64_t batch = std::ssize(tables.keys);
  const int64_t page = Size(settings, "page", 0, 0);
  const bool queries_differ = std::ranges::min(tables.queries) < std::ranges::max(tables.queries);
  Dims q_rows = {batch, tables.queries[0]};
  Dims kv_rows = {batch, tables.keys[0]};
  if (page > 0 ? queries_differ : tables.lengths_differ) {
    op.layout = Layout::kThd;
    op.cu_seqlens_q = settings.Dense(DType::kInt32, {batch + 1});
    if (page == 0) op.cu_seqlens_kv = op.cu_seqlens_q;
    q_rows = {Sum(tables.queries)};
    kv_rows = {Sum(tables.keys)};
  }
  if (page > 0) {
    Counts pages = tables.keys;
    for (int64_t& count : pages) count = CeilDiv(count, page);
    op.block_table = settings.Dense(DType::kInt32, {batch, std::ranges::max(pages)});
    op.seqused_kv = settings.Dense(DType::kInt32, {batch});
    kv_rows = {Sum(pages), page};
  }
  return {q_rows, kv_rows};
}

PageLayout PageLayoutOf(Settings& settings) {
  const std::string name = settings.Take("page_layout").value_or("nhd");
  if (name == "hnd") return PageLayout::kHnd;
  if (name == "nz") return PageLayout::kNz;
  settings.Require(name == "nhd", "page_layout is nhd, hnd or nz");
  return PageLayout::kNhd;
}

// Reorders a pool of [pages, page size, Hkv, D].
Tensor InLayout(const Tensor& pool, PageLayout layout, Settings& settings) {
  if (!pool.present() || layout == PageLayout::kNhd) return pool;
  const Dims& nhd = pool.shape;
  if (layout == PageLayout::kHnd)
    return settings.Dense(pool.dtype, {nhd[0], nhd[2], nhd[1], nhd[3]});
  constexpr int64_t kRunBytes = 32;
  const int64_t run = kRunBytes / ElementBytes(pool.dtype);
  settings.Require(nhd[3] % run == 0, "in nz pages a head takes a multiple of 32 bytes");
  return settings.Dense(pool.dtype, {nhd[0], nhd[2], nhd[3] / run, nhd[1], run});
}

MaskKind MaskKindOf(Settings& settings) {
  const std::optional<std::string> name = settings.Take("mask");
  if (name == "padding") return MaskKind::kPadding;
  if (name == "full") return MaskKind::kFull;
  if (name == "tree") return MaskKind::kTree;
  settings.Require(!name, "mask is padding, full or tree");
  return MaskKind::kNone;
}

void AddScoreOptions(Attention& op, Tables& tables, int64_t heads, Settings& settings) {
  const int64_t batch = std::ssize(tables.keys);
  const int64_t queries = std::ranges::max(tables.queries);
  const int64_t keys = std::ranges::max(tables.keys);
  tables.mask = MaskKindOf(settings);
  settings.Require(tables.mask != MaskKind::kTree ||
                       std::ranges::equal(tables.queries, tables.keys, std::less_equal()),
                   "mask=tree needs at least as many keys as queries");
  if (tables.mask != MaskKind::kNone) {
    const int64_t rows = tables.mask == MaskKind::kPadding ? 1 : queries;
    op.mask = settings.Dense(DType::kBool, {batch, 1, rows, keys});
  }
  if (settings.Flag("bias")) {
    const DType dtype = IsQuantized(op.q.dtype) ? DType::kBFloat16 : op.q.dtype;
    op.bias = settings.Dense(dtype, {1, heads, queries, keys});
  }
  if (settings.Flag("alibi")) op.alibi_slopes = settings.Dense(DType::kFloat32, {heads});
  tables.prefix = Size(settings, "prefix", 0, 0);
  if (tables.prefix > 0) op.prefix_lens = settings.Dense(DType::kInt32, {batch});
}

}  // namespace

BenchCase AttentionCase(Settings& settings) {
  Tables tables = DrawLengths(settings);
  Attention op{.causal = settings.Flag("causal"),
               .window = {.left = settings.Count("left", Window::kUnbounded, Window::kUnbounded)},
               .softcap = settings.Real("softcap", 0),
               .dropout = settings.Real("dropout", 0),
               .seed = 1,
               .batch_invariant = settings.Flag("batch_invariant"),
               .chunk = Size(settings, "chunk", 0, 0),
               .float8_weights = settings.Flag("float8_weights")};

  const DType dtype = settings.Type("dtype", DType::kBFloat16);
  const DType cache = settings.Type("cache", dtype);
  const int64_t heads = Size(settings, "h", 16);
  const int64_t kv_heads = Size(settings, "hkv", heads);
  const int64_t head_dim = Size(settings, "d", 128);
  const int64_t value_dim = Size(settings, "dv", head_dim);
  const auto tensor = [&](DType type, Dims shape, int64_t count, int64_t channels) {
    shape.insert(shape.end(), {count, channels});
    return settings.Dense(type, shape);
  };
  const auto [q_rows, kv_rows] = LayOut(op, tables, settings);
  op.q = tensor(dtype, q_rows, heads, head_dim);
  op.k = tensor(cache, kv_rows, kv_heads, head_dim);
  op.v = tensor(cache, kv_rows, kv_heads, value_dim);
  if (op.block_table.present()) {
    op.page_layout = PageLayoutOf(settings);
    op.k = InLayout(op.k, op.page_layout, settings);
    op.v = InLayout(op.v, op.page_layout, settings);
  }
  AddScoreOptions(op, tables, heads, settings);
  if (IsQuantized(dtype)) op.q_scale = settings.Dense(DType::kFloat32, {kv_heads});
  if (IsQuantized(cache)) op.k_scale = op.v_scale = settings.Dense(DType::kFloat32, {kv_heads});

  if (settings.Has("blocks")) {
    tables.blocks_on = settings.Real("blocks", 1);
    settings.Require(tables.blocks_on > 0 && tables.blocks_on <= 1,
                     "blocks is the share that is on; give more than 0 and at most 1");
    op.block_mask =
        settings.Dense(DType::kBool, {std::ssize(tables.keys), heads,
                                      CeilDiv(std::ranges::max(tables.queries), op.block().queries),
                                      CeilDiv(std::ranges::max(tables.keys), op.block().keys)});
  }
  const bool values_in_keys = settings.Flag("v_in_k");
  settings.Require(!values_in_keys || value_dim <= head_dim, "v_in_k needs a dv of at most d");
  return {.op = op,
          .fill_tables =
              [tables = std::move(tables)](const Op& filled) {
                const auto* backward = GetIf<AttentionBackward>(&filled);
                FillTables(backward != nullptr ? backward->forward : Get<Attention>(filled),
                           tables);
              },
          .values_in_keys = values_in_keys};
}

BenchCase BackwardCase(Settings& settings) {
  BenchCase made = AttentionCase(settings);
  settings.Require(!made.values_in_keys, "v_in_k is for the forward pass");
  Attention forward = Get<Attention>(made.op);
  if (!forward.q.present() || !forward.v.present()) return made;
  Dims out_shape = forward.q.shape;
  out_shape.back() = forward.v.shape.back();
  forward.out = settings.Dense(forward.q.dtype, out_shape);
  forward.lse = Tensor::Dense(DType::kFloat32, StatsShape(forward.q, forward.layout));
  made.op = AttentionBackward{
      .forward = forward, .dout = forward.out, .return_dbias = settings.Flag("dbias")};
  return made;
}

}  // namespace kernelserve
