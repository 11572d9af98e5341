// Recipes of nll_loss and the cross-entropies.
#include <algorithm>

#include "engine/cuda/gemm/library_gemm.h"
#include "engine/cuda/tensor/backends.h"
#include "engine/cuda/tensor/losses.h"
#include "engine/ops/gemm/gemm.h"
#include "engine/ops/loss/classes.h"
#include "kernels/cuda/tensor/losses.h"
#include "kernels/cuda/tensor/rows.h"
#include "kernels/cuda/tensor/statistics.h"

namespace kernelserve::tensor_ops {
namespace {

unsigned ClassAxes(const Tensor& scores) { return 1U << host::ClassAxis(scores); }

ClassTargets TargetsOf(const Call& call, Steps& steps, DType logits) {
  const Tensor& target = call["target"];
  const bool has_classes = IsInteger(target.dtype);
  return {
      .classes = has_classes ? steps.Indices(target) : Elements(),
      .shares = has_classes ? Elements() : steps.Read(WithLast(target, ClassAxes(target)), logits),
      .weight = steps.Read(call["weight"], DType::kFloat32),
      .ignored = host::IgnoredClass(call),
      .smoothing = static_cast<float>(call.real("label_smoothing"))};
}

// The cross-entropy of rows of logits that come a chunk at a time.
class RowsLoss {
 public:
  RowsLoss(const Call& call, Steps& steps, int samples, DType dtype)
      : steps_(steps), terms_(call, steps, samples) {
    rows_.targets = TargetsOf(call, steps, dtype);
    rows_.dout = steps.Read(call["dout"]);
    rows_.has_dout_by_row = call["dout"].rank() > 0;
    if (!terms_.takes_mean()) return;
    if (rows_.targets.shares.present()) {
      rows_.scale = 1 / static_cast<float>(samples);
      return;
    }
    weights_ = steps.Take<float>(samples);
    steps.Queue(LaunchClassPicks,
                {.shape = {samples}, .targets = rows_.targets, .weights = weights_});
    if (!call.has("loss")) return;
    auto* const divisor = steps.Take<float>(1);
    steps.Queue(LaunchLossTerms, {.dtype = DType::kFloat32,
                                  .x = weights_,
                                  .count = samples,
                                  .out = {divisor, DType::kFloat32},
                                  .is_total = true});
    rows_.divisor = divisor;
  }

  // `logits` are those of the samples from `first` on. `gradient` may be null, or their own memory.
  void Add(int first, const Tensor& logits, int stride, void* gradient) const {
    const LineShape shape = steps_.Rows(logits);
    const auto skip = [](Elements& elements, int64_t count) {
      elements.data = Advanced(elements.data, elements.dtype, count);
    };
    CrossEntropyRows rows = rows_;
    skip(rows.targets.classes, first);
    skip(rows.targets.shares, int64_t{first} * shape.length);
    skip(rows.dout, rows.has_dout_by_row ? first : 0);
    rows.logits = ElementsOf(logits);
    rows.rows = shape.outer;
    rows.length = shape.length;
    rows.stride = stride;
    rows.terms = terms_.From(first);
    rows.gradient = gradient;
    rows.zeroes_if_refused = gradient == logits.data;
    steps_.Queue(LaunchCrossEntropyRows, rows);
  }

  void Finish() const { terms_.Reduce(weights_); }

 private:
  Steps& steps_;
  SampleTerms terms_;
  CrossEntropyRows rows_;
  float* weights_ = nullptr;
};

void CrossEntropyByRows(const Call& call, Steps& steps) {
  const Tensor& target = call["target"];
  const DType dtype = CommonFloat({call.first(), IsInteger(target.dtype) ? Tensor() : target});
  const unsigned axes = ClassAxes(call.first());
  const Tensor logits = steps.Input(WithLast(call.first(), axes), dtype);
  const LineShape shape = steps.Rows(logits);
  const RowsLoss loss(call, steps, shape.outer, dtype);
  loss.Add(0, logits, shape.length,
           call.has("loss") ? steps.Write(WithLast(call["out"], axes), dtype).data : nullptr);
  loss.Finish();
}

// Each term is one score, less that of the softmax's divisor if they are logits.
void PickScores(const Call& call, Steps& steps) {
  if (!IsInteger(call["target"].dtype) || call.real("label_smoothing") > 0)
    return CrossEntropyByRows(call, steps);
  const Tensor& scores = call.first();
  ClassPicks picks{.scores = steps.Read(scores),
                   .shape = scores.rank() <= 2 ? steps.Rows(scores) : steps.Lines(scores, 1),
                   .targets = TargetsOf(call, steps, scores.dtype)};
  const int samples = picks.shape.lines();
  if (call.name() == "cross_entropy") {
    auto* const softmax_terms = steps.Take<float2>(samples);
    steps.Queue(LaunchStatistic,
                {Statistic::kSoftmaxTerms, picks.scores, {softmax_terms}, picks.shape});
    picks.softmax_terms = softmax_terms;
  }
  const SampleTerms terms(call, steps, samples);
  picks.terms = terms.From(0);
  if (terms.takes_mean()) picks.weights = steps.Take<float>(samples);
  steps.Queue(LaunchClassPicks, picks);
  terms.Reduce(picks.weights);
}

// Makes the logits of a chunk of rows at a time. For the gradients it replaces them with their own,
// and multiplies that by the weight and by the input.
class LinearCrossEntropy final : public RecipeBackend {
 public:
  LinearCrossEntropy(const CudaDevice& device, absl::string_view op_name)
      : RecipeBackend(device, op_name, kAnySize), library_(device) {}

 private:
  static constexpr int64_t kChunkBytes = int64_t{512} << 20;

  // With more chunks than this, a 16-bit sum would be rounded too often.
  static constexpr int kMostRoundings = 4;

  // The library cannot be told that the targets were refused. So it writes only to the workspace,
  // but for dweight, to which it then adds a product of zeros.
  struct Gradients {
    Tensor x, dx, dweight, dbias, ones;
  };

  static Gradients StartGradients(const Call& call, Steps& steps, const Tensor& x, int64_t chunk) {
    const bool rounds_often = CeilDiv(x.shape[0], chunk) > kMostRoundings;
    Gradients g{.x = steps.Scratch(x.dtype, x.shape),
                .dx = steps.Scratch(x.dtype, x.shape),
                .dweight = steps.Output(call["dweight"], rounds_often ? DType::kFloat32 : x.dtype)};
    if (!steps.measures())
      steps.Note(ToStatus(cudaMemsetAsync(g.x.data, 0, g.x.bytes(), steps.stream())));
    steps.Copy(x, g.x);
    steps.Fill(g.dweight);
    if (!call.has("dbias")) return g;
    g.dbias = steps.Scratch(DType::kFloat32, {1, g.dweight.shape[0]});
    g.ones = steps.Scratch(x.dtype, {1, chunk});
    steps.Fill(g.dbias);
    steps.Fill(g.ones, Number::Real(1));
    return g;
  }

  void Multiply(Steps& steps, Gemm gemm) const {
    if (!steps.verdict().accepted()) return;
    gemm.out_dtype = gemm.out.dtype;
    Pass measured;
    if (const absl::Status status = library_.Run(gemm.Params(), measured); !status.ok())
      return steps.Refuse(Decline(status.message()));
    void* const workspace = steps.Borrow(measured.bytes());
    if (steps.measures()) return;
    Pass pass(workspace, steps.stream());
    steps.Note(library_.Run(gemm.Params(), pass));
  }

  void Walk(const Call& call, Steps& steps) const override {
    const DType dtype = call.first().dtype;
    if (call["linear_weight"].rank() > 2)
      return steps.Refuse(Unsuited("needs a matrix as linear_weight"));
    if (!IsInteger(call["target"].dtype) && call["target"].dtype != dtype)
      return steps.Refuse(Unsuited("needs probabilities in the input's dtype"));
    const DType logits_dtype = host::LogitsDType(call);
    const Tensor weight = steps.Input(call["linear_weight"]),
                 bias = steps.Input(call["linear_bias"], logits_dtype);
    const LineShape shape = steps.Rows(call.first());
    const int samples = shape.outer, classes = steps.Count(weight.shape[0]),
              stride = RoundUp(classes, 64);
    const Tensor x = Tensor::Dense(dtype, {samples, shape.length}, steps.Input(call.first()).data);
    const int64_t most_rows =
        std::max<int64_t>(kChunkBytes * 8 / ElementBits(logits_dtype) / stride / 128, 1) * 128;
    const int64_t chunk = std::min<int64_t>(
        RoundUp<int64_t>(CeilDiv<int64_t>(samples, CeilDiv<int64_t>(samples, most_rows)), 128),
        samples);
    const Tensor all_logits =
        host::Slice(steps.Scratch(logits_dtype, {chunk, stride}), 1, 0, classes);
    const RowsLoss loss(call, steps, samples, logits_dtype);
    const bool is_backward = call.has("loss");
    const Gradients g = is_backward ? StartGradients(call, steps, x, chunk) : Gradients();
    for (int first = 0; first < samples; first += static_cast<int>(chunk)) {
      const int64_t count = std::min<int64_t>(chunk, samples - first);
      const auto rows_of = [&](const Tensor& tensor) {
        return host::Slice(tensor, 0, first, count);
      };
      const Tensor logits = host::Slice(all_logits, 0, 0, count);
      Multiply(steps, {.a = rows_of(x), .b = weight, .bias = bias, .out = logits, .trans_b = true});
      loss.Add(first, logits, stride, is_backward ? logits.data : nullptr);
      if (!is_backward) continue;
      Multiply(steps, {.a = logits, .b = weight, .out = rows_of(g.dx)});
      Multiply(steps,
               {.a = logits, .b = rows_of(g.x), .c = g.dweight, .out = g.dweight, .trans_a = true});
      if (g.dbias.present())
        Multiply(
            steps,
            {.a = host::Slice(g.ones, 1, 0, count), .b = logits, .c = g.dbias, .out = g.dbias});
    }
    loss.Finish();
    if (!is_backward) return;
    steps.Copy(Tensor::Dense(dtype, call["out"].shape, g.dx.data), call["out"]);
    steps.Copy(Tensor::Dense(DType::kFloat32, {classes}, g.dbias.data), call["dbias"]);
  }

  mutable LibraryGemm library_;
};

constexpr Recipe kRecipes[] = {
    {"nll_loss cross_entropy", PickScores, kAnySize},
    {"cross_entropy_backward", CrossEntropyByRows, kAnySize},
};

}  // namespace

void AddClassLossBackends(const CudaDevice& device, BackendList& list) {
  AddRecipes(kRecipes, device, list);
  for (const char* op : {"linear_cross_entropy", "linear_cross_entropy_backward"})
    list.push_back(std::make_unique<LinearCrossEntropy>(device, op));
}

}  // namespace kernelserve::tensor_ops
