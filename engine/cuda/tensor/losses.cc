// Recipes of the losses with a term for each element or row, and of CTC.
#include "engine/cuda/tensor/losses.h"

#include <algorithm>
#include <cmath>

#include "engine/cuda/tensor/backends.h"
#include "engine/ops/loss/loss.h"
#include "engine/ops/loss/pointwise.h"
#include "kernels/cuda/tensor/losses.h"

namespace kernelserve::tensor_ops {
namespace {

void Pointwise(const Call& call, Steps& steps) {
  const host::PointwiseTerms terms = host::TermsOf(call);
  const bool is_total = host::ReductionOf(call) != "none";
  const DType dtype = CommonFloat({terms.x, terms.y, terms.z, terms.weight});
  steps.Queue(LaunchLossTerms, {.loss = terms.loss,
                                .dtype = dtype,
                                .x = steps.Read(terms.x, dtype).data,
                                .y = steps.Read(terms.y, dtype).data,
                                .z = steps.Read(terms.z, dtype).data,
                                .weight = steps.Read(terms.weight, dtype).data,
                                .fixed_z = static_cast<float>(terms.fixed_z),
                                .count = steps.Count(terms.x.elements()),
                                .out = steps.Write(call["out"], is_total ? DType::kNone : dtype),
                                .is_total = is_total,
                                .divisor = terms.divisor,
                                .divides_by_weights = terms.divides_by_weights});
}

// Gives `loss` its first operands: the named tensors, broadcast to `shape`.
void RunRowLoss(const Call& call, Steps& steps, RowLoss loss, const Dims& shape,
                std::array<const char*, 3> names) {
  const auto floats = [&](const char* name) {
    return steps.Read(host::Expanded(call[name], shape), CommonFloat({call[name]}));
  };
  const Tensor layout = Tensor::Dense(DType::kFloat32, shape);
  const LineShape rows = steps.Lines(layout, layout.rank() - 1);
  const SampleTerms terms(call, steps, rows.outer);
  loss.x = floats(names[0]);
  loss.y = floats(names[1]);
  loss.z = floats(names[2]);
  loss.rows = rows.outer;
  loss.length = rows.length;
  loss.margin = static_cast<float>(call.real("margin"));
  loss.power = static_cast<float>(call.real("p"));
  loss.terms = terms.From(0);
  steps.Queue(LaunchRowLoss, loss);
  terms.Reduce();
}

void Cosine(const Call& call, Steps& steps) {
  Dims shape = host::BroadcastShape(call, {"input1", "input2"}).value();
  if (call["target"].elements() > 1) shape[0] = call["target"].shape[0];
  const Tensor target = BroadcastTo(call["target"], {shape.begin(), shape.end() - 1});
  RunRowLoss(call, steps,
             {.kind = RowLoss::kCosine, .target = steps.Read(target, CommonFloat({target}))}, shape,
             {"input1", "input2", ""});
}

void Triplet(const Call& call, Steps& steps) {
  const Dims shape = host::BroadcastShape(call, {"anchor", "positive", "negative"}).value();
  if (!(call.real("p") >= 1) || std::isinf(call.real("p")))
    return steps.Refuse(Unsuited("needs a finite p of 1 or more"));
  const std::array names = {"anchor", "positive", "negative"};
  const auto is_short = [&](const char* name) { return call[name].shape.back() != shape.back(); };
  if (!shape.empty() && std::ranges::count_if(names, is_short) > 1)
    return steps.Refuse(Unsuited("needs each pair of rows to have one length"));
  RunRowLoss(call, steps,
             {.kind = RowLoss::kTriplet,
              .eps = static_cast<float>(call.real("eps")),
              .swaps = call.flag("swap")},
             shape, names);
}

void Margin(const Call& call, Steps& steps) {
  const bool has_many = call.name() == "multilabel_margin_loss";
  RunRowLoss(call, steps,
             {.kind = has_many ? RowLoss::kMultilabelMargin : RowLoss::kMultiMargin,
              .target = steps.Indices(call["target"]),
              .weight = steps.Read(call["weight"]),
              .is_label = steps.Take<bool>(has_many ? call.first().elements() : 0)},
             call.first().shape, {"input", "", ""});
}

void SoftMargin(const Call& call, Steps& steps) {
  const Dims shape = host::BroadcastShape(call, {"input", "target", "weight"}).value();
  if (shape.back() != call.first().shape.back())
    return steps.Refuse(Unsuited("needs input to have a score for each class"));
  RunRowLoss(call, steps, {RowLoss::kSoftMargin}, shape, {"input", "target", "weight"});
}

void Ctc(const Call& call, Steps& steps) {
  const Tensor& scores = call.first();
  const Tensor& targets = call["targets"];
  const int most_labels = steps.Count(std::min(targets.shape.back(), scores.shape[0]));
  if (most_labels > CtcLoss::kMostLabels)
    return steps.Refuse(
        Decline("takes at most ", CtcLoss::kMostLabels, " labels, got ", most_labels));
  const int batch = steps.Count(call["input_lengths"].elements());
  const SampleTerms terms(call, steps, batch);
  steps.Queue(LaunchCtcLoss,
              {.log_probs = steps.Read(scores),
               .targets = steps.Indices(targets),
               .input_lengths = steps.Indices(call["input_lengths"]),
               .target_lengths = steps.Indices(call["target_lengths"]),
               .batch = batch,
               .classes = steps.Count(scores.shape.back()),
               .blank = steps.Count(call.integer("blank")),
               .target_stride = targets.rank() == 2 ? steps.Count(targets.shape[1]) : 0,
               .most_labels = most_labels,
               .averages = terms.takes_mean(),
               .zero_infinity = call.flag("zero_infinity"),
               .terms = terms.From(0)});
  terms.Reduce();
}

constexpr Recipe kRecipes[] = {
    {"mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy "
     "binary_cross_entropy_with_logits kl_div poisson_nll_loss gaussian_nll_loss "
     "margin_ranking_loss hinge_embedding_loss",
     Pointwise},
    {"cosine_embedding_loss", Cosine},
    {"triplet_margin_loss", Triplet},
    {"multi_margin_loss multilabel_margin_loss", Margin},
    {"multilabel_soft_margin_loss", SoftMargin},
    {"ctc_loss", Ctc},
};

}  // namespace

SampleTerms::SampleTerms(const Call& call, Steps& steps, int samples)
    : steps_(steps),
      reduction_(host::ReductionOf(call)),
      samples_(samples),
      out_(steps.Write(host::LossOf(call))),
      terms_(reduction_ == "none" ? out_ : Elements{steps.Take<float>(samples), DType::kFloat32}) {}

void SampleTerms::Reduce(const float* weights) const {
  if (reduction_ == "none") return;
  steps_.Queue(LaunchLossTerms, {.dtype = DType::kFloat32,
                                 .x = terms_.data,
                                 .weight = weights,
                                 .count = samples_,
                                 .out = out_,
                                 .is_total = true,
                                 .divisor = takes_mean() ? samples_ : 1.0,
                                 .divides_by_weights = takes_mean() && weights != nullptr});
}

void AddLossBackends(const CudaDevice& device, BackendList& list) {
  AddRecipes(kRecipes, device, list);
}

}  // namespace kernelserve::tensor_ops
