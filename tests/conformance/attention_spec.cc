#include "tests/conformance/attention_spec.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/ops/attention/reference_head.h"
#include "engine/ops/reference.h"

namespace kernelserve {
namespace {

// The queries, or the keys, of a batch.
struct Side {
  Side(const AttentionSpec& spec, int64_t Lengths::* side) : packed(spec.layout == Layout::kThd) {
    const Lengths uniform = {spec.q_len, spec.kv_len};
    used.assign(spec.sequences.empty() ? spec.batch : 0, uniform.*side);
    for (const Lengths& lengths : spec.sequences) used.push_back(lengths.*side);
    if (side == &Lengths::kv) first_used = spec.kv_start;
    first_used.resize(used.size());
    longest = used.empty() ? uniform.*side : std::ranges::max(used);
    padded = longest + spec.padding.*side;
    for (const int64_t length : used)
      owned.push_back(packed ? length + spec.padding.*side : padded);
    rows = packed ? Offsets(owned).back() + spec.trailing_rows : padded;
  }

  // What the tensor's sequence `batch` uses, or any sequence if `batches` is 1.
  int64_t UsedBy(int64_t batch, int64_t batches) const {
    return batches == 1 ? longest : used[batch];
  }

  bool packed;
  std::vector<int64_t> used, owned, first_used;
  int64_t longest, padded, rows;
};

// A flag for each token of each batch or page of `tensor`.
std::vector<bool> UsedRows(const Tensor& tensor, const Axes& axes, const Side& side,
                           const Tensor& block_table = {}) {
  const int64_t tokens = tensor.shape[axes.token];
  const std::vector<int64_t> starts = Offsets(side.owned);
  std::vector<bool> used(axes.Batches(tensor) * tokens);
  for (int64_t batch = 0; batch < std::ssize(side.used); ++batch) {
    for (int64_t token = side.first_used[batch]; token < side.used[batch]; ++token) {
      if (block_table.present()) {
        const auto page = static_cast<int64_t>(ValueAt(block_table, {batch, token / tokens}));
        used[page * tokens + token % tokens] = true;
      } else {
        used[starts[batch] + token] = true;
      }
    }
  }
  return used;
}

void PoisonUnused(const Tensor& tensor, const Axes& axes, const std::vector<bool>& used) {
  if (std::find(used.begin(), used.end(), false) == used.end()) return;
  const double poison = tensor.dtype == DType::kInt8 ? 127 : NAN;
  ForEachElement(tensor, [&](const Dims& index, int64_t offset) {
    const int64_t batch = axes.batch == Axes::kAbsent ? 0 : index[axes.batch];
    if (!used[batch * tensor.shape[axes.token] + index[axes.token]]) tensor.Store(offset, poison);
  });
}

// The shape that `pattern` spells, out of the last sizes of `full`.
Dims Spelled(const std::string& pattern, const Dims& full) {
  Dims shape(full.end() - std::ssize(pattern), full.end());
  for (size_t dim = 0; dim < pattern.size(); ++dim) {
    if (pattern[dim] == '1') shape[dim] = 1;
  }
  return shape;
}

Tensor WithRank4(const Tensor& tensor) {
  Dims shape(4 - tensor.rank(), 1);
  shape.insert(shape.end(), tensor.shape.begin(), tensor.shape.end());
  return BroadcastTo(tensor, shape);
}

class Builder {
 public:
  Builder(const AttentionSpec& spec, DType dtype)
      : spec_(spec),
        dtype_(dtype),
        queries_(spec, &Lengths::q),
        keys_(spec, &Lengths::kv),
        batch_(std::ssize(queries_.used)),
        kv_heads_(spec.kv_heads > 0 ? spec.kv_heads : spec.heads),
        test_{spec.why},
        op_{.layout = spec.layout,
            .scale = spec.scale,
            .causal = spec.causal,
            .align = spec.align,
            .window = spec.window,
            .return_lse = spec.return_lse,
            .out_dtype = spec.out_dtype,
            .page_layout = spec.page_layout,
            .softcap = spec.softcap,
            .block_size = spec.block_size,
            .dropout = spec.dropout,
            .seed = spec.seed,
            .return_stats = spec.return_stats,
            .chunk = spec.chunk,
            .float8_weights = spec.float8_weights} {}

  Case Build() && {
    AddQueries();
    AddKeysAndValues();
    AddLengths();
    AddSlopesAndSinks();
    AddMasks();
    if (spec_.seed_is_stored) {
      op_.seed.reset();
      op_.seeds = test_.AddInput(DType::kUInt64, {1});
    }
    test_.op = op_;
    test_.AddOutput("out", spec_.out);
    test_.AddOutput("lse", spec_.lse);
    test_.AddOutput("row_max", {});
    test_.AddOutput("row_sum", spec_.lse);
    return std::move(test_);
  }

 private:
  float StoredPerUnit(DType dtype) const {
    return IsQuantized(dtype) && spec_.scales != CacheScales::kNone ? kStoredPerUnit : 1;
  }

  void AddQueries() {
    const DType dtype = spec_.quantized_q ? spec_.cache_dtype : dtype_;
    const Axes axes = AxesOf(spec_.layout);
    op_.q = test_.AddInput(
        dtype, HeadsShape(axes, dtype, batch_, queries_.rows, spec_.heads, spec_.head_dim), spec_.q,
        spec_.magnitude * StoredPerUnit(dtype));
    PoisonUnused(op_.q, axes, UsedRows(op_.q, axes, queries_));
    if (spec_.quantized_q)
      op_.q_scale = AddScale(test_, spec_.scales, kv_heads_, spec_.tables, batch_);
  }

  void AddKeysAndValues() {
    const DType dtype = IsQuantized(spec_.cache_dtype) ? spec_.cache_dtype : dtype_;
    const bool paged = spec_.page_size > 0;
    const PageTable pages =
        paged ? AddPageTable(test_, keys_.used, spec_.page_size, spec_.tables) : PageTable();
    op_.block_table = pages.table;
    const Axes axes = op_.kv_axes();
    const auto add = [&](int64_t channels, const Storage& storage, float magnitude) {
      const Dims shape = HeadsShape(axes, dtype, paged ? pages.pages : batch_,
                                    paged ? spec_.page_size : keys_.rows, kv_heads_, channels);
      Tensor tensor = test_.AddInput(dtype, shape, storage, magnitude * StoredPerUnit(dtype));
      PoisonUnused(tensor, axes, UsedRows(tensor, axes, keys_, pages.table));
      return tensor;
    };
    op_.k = add(spec_.head_dim, spec_.k, spec_.magnitude);
    const int64_t value_dim = spec_.value_dim > 0 ? spec_.value_dim : spec_.head_dim;
    op_.v = spec_.values_in_keys ? op_.k : add(value_dim, spec_.v, 1);
    if (spec_.values_in_keys) op_.v.shape.back() = value_dim;
    op_.k_scale = AddScale(test_, spec_.scales, kv_heads_, spec_.tables, batch_);
    op_.v_scale = AddScale(test_, spec_.scales, kv_heads_, spec_.tables, batch_);
  }

  void AddLengths() {
    const auto add = [&](const std::vector<int64_t>& values) {
      return AddIndices(test_, values, spec_.tables);
    };
    const bool paged = op_.block_table.present();
    if (queries_.packed) op_.cu_seqlens_q = add(Offsets(queries_.owned));
    if (keys_.packed && !paged) op_.cu_seqlens_kv = add(Offsets(keys_.owned));
    if (queries_.used != queries_.owned) op_.seqused_q = add(queries_.used);
    if (keys_.used != keys_.owned || paged) op_.seqused_kv = add(keys_.used);
    if (!spec_.prefix_lens.empty()) op_.prefix_lens = add(spec_.prefix_lens);
    if (!spec_.kv_start.empty()) op_.kv_start = add(spec_.kv_start);
  }

  void AddSlopesAndSinks() {
    if (spec_.sinks) op_.sinks = test_.AddInput(DType::kFloat32, {spec_.heads}, spec_.tables, 3);
    if (spec_.alibi.empty()) return;
    op_.alibi_slopes =
        test_.AddOutput(DType::kFloat32, Spelled(spec_.alibi, {batch_, spec_.heads}), spec_.tables);
    int count = 0;
    Assign(op_.alibi_slopes,
           [&](const Dims& /*index*/) { return std::ldexp(0.3, -(count++ % 7)); });
  }

  void AddMasks() {
    const Dims full = {batch_, spec_.heads, queries_.padded, keys_.padded};
    if (!spec_.bias.empty()) AddBias(Spelled(spec_.bias, full));
    if (!spec_.mask.empty()) AddMask(Spelled(spec_.mask, full));
    if (!spec_.shown_keys.empty()) {
      op_.mask = test_.AddInput(DType::kBool, Spelled("b11k", full), spec_.masks);
      Assign(op_.mask, [&](const Dims& index) {
        const auto [begin, end] = spec_.shown_keys[index[0]];
        return index[3] >= begin && index[3] < end;
      });
    }
    if (spec_.block_mask.empty()) return;
    const Dims blocks = {batch_, spec_.heads, CeilDiv(full[2], op_.block().queries),
                         CeilDiv(full[3], op_.block().keys)};
    op_.block_mask = test_.AddInput(DType::kBool, Spelled(spec_.block_mask, blocks), spec_.masks);
  }

  // Hides scattered keys, and all of some rows.
  void AddBias(const Dims& shape) {
    op_.bias = test_.AddInput(IsFloat(spec_.bias_dtype) ? spec_.bias_dtype : dtype_, shape,
                              spec_.masks, 2);
    const Tensor bias = WithRank4(op_.bias);
    ForEachElement(bias, [&](const Dims& index, int64_t offset) {
      if (index[2] % 11 == 5 || bias.Load(offset) < -2.5) bias.Store(offset, -INFINITY);
      if ((bias.shape[2] > 1 && index[2] >= queries_.UsedBy(index[0], bias.shape[0])) ||
          (bias.shape[3] > 1 && index[3] >= keys_.UsedBy(index[0], bias.shape[0]))) {
        bias.Store(offset, NAN);
      }
    });
  }

  // Some rows see nothing, and some nothing until their first tiles of keys have gone by.
  void AddMask(const Dims& shape) {
    op_.mask = test_.AddInput(DType::kBool, shape, spec_.masks);
    ForEachElement(WithRank4(op_.mask), [&](const Dims& index, int64_t offset) {
      if (index[2] % 7 == 3 || (index[2] % 7 == 4 && index[3] < 130)) op_.mask.Store(offset, 0);
    });
  }

  const AttentionSpec& spec_;
  DType dtype_;
  Side queries_, keys_;
  int64_t batch_, kv_heads_;
  Case test_;
  Attention op_;
};

}  // namespace

Case BuildForward(const AttentionSpec& spec, DType dtype) { return Builder(spec, dtype).Build(); }

Cases BuildForward(const AttentionSpecs& specs, DType dtype) {
  Cases cases;
  for (const AttentionSpec& spec : specs) cases.push_back(BuildForward(spec, dtype));
  return cases;
}

Case BuildBackward(AttentionSpec spec, DType dtype) {
  spec.return_lse = true;
  spec.return_stats = false;
  Case test = BuildForward(spec, dtype);
  if (!Validate(test.op).ok()) return test;  // It is reported when it is run.
  ErrorRecord errors;
  RunReference(test.op, errors);

  AttentionBackward op = {.forward = ForwardOf(test)};
  const Tensor& out = op.forward.out;
  op.dout = test.AddInput(out.dtype, out.shape, spec.dout);
  const Axes axes = AxesOf(spec.layout);
  const std::vector<bool> used = UsedRows(out, axes, Side(spec, &Lengths::q));
  PoisonUnused(out, axes, used);
  PoisonUnused(op.dout, axes, used);
  PoisonUnused(op.forward.lse, {.batch = axes.batch, .token = op.forward.lse.rank() - 1}, used);

  // A bias that is the same for all of a row's keys changes nothing but their odds against a sink.
  op.return_dbias = op.forward.bias.present() && (op.forward.bias.shape.back() > 1 ||
                                                  (spec.sinks && op.forward.bias.elements() > 8));
  test.op = op;
  test.AddOutput("dq", spec.dq);
  test.AddOutput("dk", spec.dk);
  test.AddOutput("dv", spec.dv);
  test.AddOutput("dsinks", spec.tables);
  test.AddOutput("dbias", spec.masks);
  return test;
}

Cases BuildBackward(const AttentionSpecs& specs, DType dtype) {
  Cases cases;
  for (const AttentionSpec& spec : specs) cases.push_back(BuildBackward(spec, dtype));
  return cases;
}

Attention& ForwardOf(Case& test) {
  auto* backward = GetIf<AttentionBackward>(&test.op);
  return backward != nullptr ? backward->forward : Get<Attention>(test.op);
}

}  // namespace kernelserve
