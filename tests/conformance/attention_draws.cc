// Random combinations of every attention option.
#include <cmath>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "engine/ops/attention/reference_head.h"
#include "tests/conformance/attention_cases.h"
#include "tests/conformance/draw.h"

namespace kernelserve {
namespace {

class SpecDraw {
 public:
  SpecDraw(Draw& draw, bool backward, bool dense)
      : draw_(draw),
        backward_(backward),
        usual_(dense || draw.Between(1, 10) <= 7),
        dtype_(usual_ ? draw.Pick({DType::kFloat16, DType::kBFloat16}) : draw.FloatDType()) {
    DrawDenseOptions();
    if (dense && backward && !draw.OneIn(3)) {  // A library may decline short sequences.
      spec_.q_len += 63;
      spec_.kv_len += 63;
    }
    if (!dense && !draw.OneIn(8)) {
      if (!draw.OneIn(3)) DrawSequences();
      if (!backward) DrawCache();
      DrawScoreOptions();
    }
    if (!usual_ || draw.OneIn(2)) DrawStorage();
    if (!dense) DrawChunksAndLeftPadding();
  }

  const AttentionSpec& spec() const { return spec_; }
  DType dtype() const { return dtype_; }

 private:
  // The backward pass gets less, since its inputs take a whole reference forward pass.
  Lengths DrawLengths() {
    return {draw_.Length(backward_ ? 150 : 200), draw_.Length(backward_ ? 170 : 320)};
  }

  int64_t DrawHeadSize() {
    if (!usual_) return draw_.Length(144);
    return draw_.OneIn(5) ? 8 * draw_.Between(1, 32) : draw_.Pick({64, 64, 64, 128, 128, 256});
  }

  void DrawDenseOptions() {
    const auto side = [&] { return draw_.OneIn(3) ? -1 : draw_.Length(160) - 1; };
    const Lengths lengths = DrawLengths();
    spec_.q_len = lengths.q;
    spec_.kv_len = draw_.OneIn(5) ? lengths.q : lengths.kv;
    spec_.head_dim = DrawHeadSize();
    if (draw_.OneIn(6)) spec_.value_dim = DrawHeadSize();
    if (draw_.OneIn(15)) {
      const bool latent = !usual_ && !backward_;
      spec_.head_dim = latent ? 576 : 192;
      spec_.value_dim = latent ? 512 : 128;
    }
    spec_.kv_heads = draw_.Between(1, backward_ ? 2 : 3);
    spec_.heads = spec_.kv_heads * draw_.Pick({1, 1, 2, 3});
    spec_.batch = draw_.Between(spec_.heads == 1 ? 2 : 1, backward_ && spec_.heads > 2 ? 1 : 2);
    spec_.layout = draw_.Pick({Layout::kBshd, Layout::kBhsd});
    spec_.causal = draw_.OneIn(2);
    spec_.align = draw_.Pick({Align::kBottomRight, Align::kTopLeft});
    if (draw_.OneIn(3)) spec_.window = {side(), side()};
    spec_.scale = draw_.Pick<std::optional<float>>({{}, {}, {}, 0.02F, 0.3F, -0.1F});
    spec_.return_lse = !draw_.OneIn(3);
    if (draw_.OneIn(usual_ ? 12 : 2)) spec_.out_dtype = draw_.FloatDType();
  }

  void DrawSequences() {
    const bool decoding = !backward_ && draw_.OneIn(5);
    spec_.batch = draw_.Between(1, backward_ ? 3 : 4);
    for (int64_t i = 0; i < spec_.batch; ++i) {
      Lengths lengths = DrawLengths();
      if (decoding) lengths = {1, lengths.kv * draw_.Pick({1, 1, 4})};
      if (draw_.OneIn(5)) lengths.q = draw_.Between(0, 1);
      if (draw_.OneIn(12)) lengths.kv = 0;
      spec_.sequences.push_back(lengths);
    }
    if (draw_.OneIn(3)) spec_.padding = {draw_.Pick({0, 1, 70}), draw_.Pick({0, 3, 70})};
    if (draw_.OneIn(3)) return;
    spec_.layout = Layout::kThd;
    spec_.trailing_rows = draw_.Pick({0, 0, 1, 70});
  }

  void DrawCache() {
    const auto multiples_of = [&](int64_t size) {
      return spec_.head_dim % size == 0 && spec_.value_dim % size == 0;
    };
    if (draw_.OneIn(4) && (!usual_ || multiples_of(16))) {
      spec_.cache_dtype = draw_.Pick({DType::kFloat8E4M3, DType::kFloat8E5M2, DType::kInt8});
      spec_.quantized_q = !usual_ && draw_.OneIn(2);
      spec_.scales = draw_.Pick({CacheScales::kNone, CacheScales::kScalar, CacheScales::kPerHead});
    }
    if (!draw_.OneIn(3)) return;
    spec_.page_size = draw_.OneIn(4) ? draw_.Length(100) : draw_.Pick({1, 5, 16, 16, 64, 256});
    spec_.page_layout = draw_.Pick({PageLayout::kNhd, PageLayout::kHnd});
    const int64_t run = IsQuantized(spec_.cache_dtype) ? 32 : 32 / ElementBytes(dtype_);
    if (multiples_of(run) && draw_.OneIn(3)) spec_.page_layout = PageLayout::kNz;
  }

  // Of "bhqk", the first `broadcasting` may become 1 or be left out.
  std::string DrawShape(int broadcasting) {
    std::string shape = "bhqk";
    for (int dim = 0; dim < broadcasting; ++dim) {
      if (draw_.OneIn(dim < 2 ? 2 : 5)) shape[dim] = '1';
    }
    while (shape.size() > 1 && shape[0] == '1' && draw_.OneIn(2)) shape.erase(0, 1);
    return shape;
  }

  void DrawScoreOptions() {
    const int64_t odds = draw_.Pick({3, 6, 12});  // Options come both in crowds and alone.
    const auto now = [&] { return draw_.OneIn(odds); };
    if (now()) {
      for (int64_t i = 0; i < spec_.batch; ++i) spec_.prefix_lens.push_back(draw_.Length(160) - 1);
    }
    if (now()) spec_.softcap = draw_.Pick({1.0F, 5.0F, 30.0F});
    // One head's dsinks is one sum, which may cancel to leave no tolerance.
    spec_.sinks = now() && (!backward_ || spec_.heads > 1);
    if (now()) spec_.alibi = draw_.Pick({"h", "bh"});
    if (now()) spec_.bias = DrawShape(4);
    if (draw_.OneIn(2)) spec_.bias_dtype = draw_.FloatDType();
    if (now()) spec_.mask = DrawShape(4);
    if (now()) {
      spec_.block_mask = DrawShape(2);
      spec_.block_size = draw_.Pick<std::vector<int64_t>>(
          {{}, {1}, {24}, {64}, {128}, {32, 200}, {draw_.Length(100), draw_.Length(100)}});
    }
    if (now()) spec_.dropout = draw_.Pick({0.1F, 0.5F, 0.8F});
    spec_.seed = draw_.Bits();
    spec_.return_stats = now();
    if (draw_.OneIn(3)) spec_.tables = draw_.Anyhow(1, Role::kOutput);
    if (draw_.OneIn(3)) spec_.masks = draw_.Anyhow(1, Role::kOutput);
    if (draw_.OneIn(3)) spec_.lse = draw_.Anyhow(2, Role::kOutput);
  }

  void DrawChunksAndLeftPadding() {
    if (draw_.OneIn(6)) spec_.chunk = draw_.Length(200);
    if (spec_.scales == CacheScales::kPerHead && draw_.OneIn(2))
      spec_.scales = CacheScales::kPerSequence;
    if (spec_.sequences.empty() || !draw_.OneIn(4)) return;
    for (const Lengths& lengths : spec_.sequences)
      spec_.kv_start.push_back(draw_.Between(0, lengths.kv));
  }

  void DrawStorage() {
    // A row that holds NaN as padding cannot also stand for one that is used.
    const Role role =
        spec_.sequences.empty() && spec_.page_size == 0 ? Role::kInput : Role::kOutput;
    const int rank = AxesOf(spec_.layout).rank;
    for (Storage* storage : {&spec_.q, &spec_.k, &spec_.v}) {
      *storage =
          usual_ ? Storage{.offset = 16 * draw_.Between(0, 1), .padding = 16 * draw_.Between(0, 1)}
                 // Equal keys or values would make gradients cancel to zero.
                 : draw_.Anyhow(rank, backward_ ? Role::kOutput : role);
    }
    for (Storage* storage : {&spec_.out, &spec_.dout, &spec_.dq, &spec_.dk, &spec_.dv}) {
      *storage = usual_ ? draw_.Aligned() : draw_.Anyhow(rank, Role::kOutput);
    }
    if (!usual_) spec_.lse = draw_.Anyhow(rank - 1, Role::kOutput);
  }

  Draw& draw_;
  bool backward_;
  bool usual_;  // Such as the tensor-core backends take.
  DType dtype_;
  AttentionSpec spec_;
};

// A query that sees one key adds nothing to dq and dk. Unless several see more, those gradients and
// their tolerance are about zero, and a comparison would measure only rounding noise.
bool HasGradients(const Attention& op) {
  constexpr int kFewestQueries = 8;
  int queries = 0;
  for (int64_t batch = 0; batch < op.batch(); ++batch) {
    for (int64_t index = 0; index < op.q.shape[op.head_axis()]; ++index) {
      const ReferenceHead head(op, batch, index, Precision::Exact());
      for (int64_t query = 0; query < head.q_len(); ++query) {
        int keys = 0;
        for (int64_t key = 0; key < head.kv_len() && keys < 2; ++key) {
          keys += head.Visible(query, key) && std::isfinite(head.ScoreOf(query, key, 0).value);
        }
        if (keys == 2 && ++queries == kFewestQueries) return true;
      }
    }
  }
  return false;
}

Case DrawForward(uint64_t seed, bool dense, std::optional<DType> dtype = {}) {
  Draw draw(seed);
  const SpecDraw drawn(draw, /*backward=*/false, dense);
  Case test = BuildForward(drawn.spec(), dtype.value_or(drawn.dtype()));
  test.why = absl::StrCat(dense ? "dense draw " : "draw ", seed);
  return test;
}

Case DrawBackward(uint64_t seed, bool dense) {
  Draw draw(seed);
  while (true) {
    const SpecDraw drawn(draw, /*backward=*/true, dense);
    Case test = BuildBackward(drawn.spec(), drawn.dtype());
    test.why = absl::StrCat(dense ? "dense draw " : "draw ", seed);
    if (!Validate(test.op).ok() || HasGradients(ForwardOf(test))) return test;
  }
}

}  // namespace

Case RandomAttentionCase(uint64_t seed) { return DrawForward(seed, /*dense=*/false); }
Case RandomFloat32AttentionCase(uint64_t seed) {
  return DrawForward(seed, /*dense=*/false, DType::kFloat32);
}
Case RandomBackwardCase(uint64_t seed) { return DrawBackward(seed, /*dense=*/false); }
Case RandomDenseAttentionCase(uint64_t seed) { return DrawForward(seed, /*dense=*/true); }
Case RandomDenseBackwardCase(uint64_t seed) { return DrawBackward(seed, /*dense=*/true); }

}  // namespace kernelserve
