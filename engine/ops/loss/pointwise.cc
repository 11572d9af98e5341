// Losses with a term for each element.
#include "engine/ops/loss/pointwise.h"

#include "engine/ops/loss/loss.h"

namespace kernelserve::host {
namespace {

// The tensors that decide the terms' shape and dtype.
constexpr std::initializer_list<const char*> kMain = {"input", "input1", "input2", "target"};

Dims ShapeOfTerms(const Call& call) { return BroadcastShape(call, kMain).value(); }

double TermFlops(const Call& call) {
  return 32 * static_cast<double>(Tensor{.shape = ShapeOfTerms(call)}.elements());
}

Described DescribeBroadcast(const Call& call) {
  KS_ASSIGN_OR_RETURN(const Dims shape, BroadcastShape(call, kMain));
  return LossOutput(call, shape, kMain);
}

Described DescribeDistance(const Call& call) {
  KS_RETURN_IF_ERROR(RequireShape(call, "weight", call.first().shape));
  if (call.has("delta") && !(call.real("delta") > 0))
    return Invalid("delta is ", call.real("delta"), "; it must be above 0");
  return DescribeBroadcast(call);
}

Described DescribeBinary(const Call& call) {
  KS_RETURN_IF_ERROR(RequireShape(call, "target", call.first().shape));
  for (const char* name : {"weight", "pos_weight"}) {
    if (BroadcastShape(call, {"input", name}).value_or(Dims{-1}) != call.first().shape)
      return BadShape(call, name, "it must broadcast to " + ToString(call.first().shape));
  }
  return DescribeBroadcast(call);
}

// One that lacks the input's last dimension gets it back.
Tensor VarianceOf(const Call& call) {
  Tensor variance = call["var"];
  if (variance.present() && variance.rank() + 1 == call.first().rank()) {
    variance.shape.push_back(1);
    variance.strides.push_back(0);
  }
  return variance;
}

Described DescribeGaussian(const Call& call) {
  const Number& number = call.number("var");
  if (IsComplex(number.dtype) || number.As<double>() < 0)
    return Invalid("var is ", number.As<double>(), "; it must be real, and 0 or more");
  const Dims shape = VarianceOf(call).shape;
  const Dims& whole = call.first().shape;
  int shared = shape.size() == whole.size() ? 0 : 2;
  for (size_t axis = 0; shared < 2 && axis < shape.size(); ++axis)
    shared += shape[axis] == whole[axis] ? 0 : shape[axis] == 1 ? 1 : 2;
  if (!number.present() && shared > 1)
    return BadShape(call, "var", "send input's, with at most one size of 1 or without the last");
  return DescribeBroadcast(call);
}

Described DescribeRanking(const Call& call) {
  for (const char* name : {"input2", "target"})
    KS_RETURN_IF_ERROR(RequireRank(name, call[name], call.first().rank()));
  return DescribeBroadcast(call);
}

PointwiseLoss LossNamed(const Call& call) {
  const absl::string_view name = call.name();
  const bool is_full = call.flag("full");
  if (name == "mse_loss") return {PointwiseLoss::kSquared};
  if (name == "l1_loss") return {PointwiseLoss::kAbsolute};
  if (name == "smooth_l1_loss") return {PointwiseLoss::kSmoothL1, call.real("beta")};
  if (name == "huber_loss") return {PointwiseLoss::kHuber, call.real("delta")};
  if (name == "binary_cross_entropy") return {PointwiseLoss::kBinary};
  if (name == "binary_cross_entropy_with_logits") return {PointwiseLoss::kBinaryWithLogits};
  if (name == "kl_div") return {.kind = PointwiseLoss::kKlDiv, .has_logs = call.flag("log_target")};
  if (name == "poisson_nll_loss")
    return {PointwiseLoss::kPoisson, call.real("eps"), call.flag("log_input"), is_full};
  if (name == "gaussian_nll_loss")
    return {.kind = PointwiseLoss::kGaussian, .setting = call.real("eps"), .is_full = is_full};
  return {name == "margin_ranking_loss" ? PointwiseLoss::kRanking : PointwiseLoss::kHinge,
          call.real("margin")};
}

void Run(const Call& call, ForEach for_each) {
  const PointwiseTerms terms = TermsOf(call);
  const Line x(terms.x), y(terms.y), z(terms.z), weight(terms.weight);
  const double divisor = terms.divides_by_weights ? SumOfTerms(for_each, x.size(), 1,
                                                               [&](int64_t i) { return weight[i]; })
                                                  : terms.divisor;
  const auto term = [&](int64_t i) {
    return terms.loss.Term(terms.loss.kind, x[i], y[i], z.Or(i, terms.fixed_z)) * weight.Or(i, 1);
  };
  WriteLoss(call, for_each, x.size(), 1, term, divisor);
}

constexpr Argument kPrediction = kInput.Of(kFloats);
constexpr Argument kTarget =
    AnyTensor("target", "It broadcasts with input").Of(kReals).Required("float32:4x256");
constexpr Argument kSigns = AnyTensor("target", "1 or -1").Of(kReals).Required("float32:4x256");
constexpr Argument kProbabilities =
    FloatTensor("target", "Like input, from 0 to 1").Required("float32:4x256");
constexpr Argument kWeight = FloatTensor("weight", "Like input: a factor for each term");
constexpr Argument kBroadcastWeight =
    FloatTensor("weight", "A factor for each term; it broadcasts");

constexpr std::initializer_list<Argument> kDistanceArguments = {
    kPrediction, kTarget, kSizeAverage, kReduce, kReduction, kWeight, kLoss};

constexpr Spec kSpecs[] = {
    {"mse_loss", "(input - target)^2", kDistanceArguments, DescribeDistance, Run, nullptr,
     TermFlops},
    {"l1_loss", "|input - target|", kDistanceArguments, DescribeDistance, Run, nullptr, TermFlops},
    {"smooth_l1_loss",
     "For d = |input - target|: d^2 / (2 * beta) below beta, and otherwise d - beta / 2",
     {kPrediction, kTarget, kSizeAverage, kReduce, kReduction,
      Real("beta", "0 or more").Default(1).Within(0), kLoss},
     DescribeDistance,
     Run,
     nullptr,
     TermFlops},
    {"huber_loss",
     "For d = |input - target|: d^2 / 2 below delta, and otherwise delta * (d - delta / 2)",
     {kPrediction, kTarget, kReduction, Real("delta", "Above 0").Default(1), kWeight, kLoss},
     DescribeDistance,
     Run,
     nullptr,
     TermFlops},
    {"binary_cross_entropy",
     "-target * log(input) - (1 - target) * log(1 - input), with no logarithm below -100",
     {FloatTensor("input", "From 0 to 1").Required("float32:4x256"), kProbabilities.LikeFirst(),
      kBroadcastWeight, kSizeAverage, kReduce, kReduction, kLoss},
     DescribeBinary,
     Run,
     [](const Call& /*call*/) { return ValueRules{{"input", 0, 1}, {"target", 0, 1}}; }},
    {"binary_cross_entropy_with_logits",
     "binary_cross_entropy of sigmoid(input), with no early overflow",
     {kPrediction, kProbabilities, kBroadcastWeight, kSizeAverage, kReduce, kReduction,
      FloatTensor("pos_weight", "A factor for the positive part; it broadcasts"), kLoss},
     DescribeBinary,
     Run},
    {"kl_div",
     "target * (log(target) - input), for an input of log-probabilities",
     {kPrediction, kTarget.Of(kFloats), kSizeAverage, kReduce,
      OneOf("reduction", "mean none sum batchmean",
            "Default mean; batchmean divides the sum by input's first size"),
      Flag("log_target", "The target holds logarithms too").Example("true"), kLoss},
     DescribeBroadcast,
     Run,
     nullptr,
     TermFlops},
    {"poisson_nll_loss",
     "rate - target * log(rate)",
     {kInput.Of(kReals), kTarget, Flag("log_input", "The input is the rate's logarithm", true),
      Flag("full", "Add Stirling's approximation of log(target!)"), kSizeAverage,
      Real("eps", "Added to a rate before its logarithm").Default(1e-8), kReduce, kReduction,
      kLoss},
     DescribeBroadcast,
     Run,
     nullptr,
     TermFlops},
    {"gaussian_nll_loss",
     "(log(var) + (input - target)^2 / var) / 2",
     {kPrediction, kTarget,
      Scalar("var", "0 or more. Like input, with one size of 1 or without the last; or a number.")
          .Of(kFloats)
          .Required("float32:4"),
      Flag("full", "Add the constant log(2 pi) / 2"),
      Real("eps", "The least variance that is used").Default(1e-6), kReduction, kLoss},
     DescribeGaussian,
     Run,
     [](const Call& /*call*/) { return ValueRules{{"var", 0, kInfinity}}; },
     TermFlops},
    {"margin_ranking_loss",
     "max(0, margin - target * (input1 - input2))",
     {AnyTensor("input1", "Of any shape").Of(kReals).Required("float32:4x256"),
      AnyTensor("input2", "With as many dimensions").Of(kReals).Required("float32:4x256"), kSigns,
      Real("margin", "How far apart they should be").Default(0), kSizeAverage, kReduce, kReduction,
      kLoss},
     DescribeRanking,
     Run,
     nullptr,
     TermFlops},
    {"hinge_embedding_loss",
     "input where target is 1, and max(0, margin - input) where it is -1",
     {kPrediction, kSigns, Real("margin", "How far unlike pairs should be").Default(1),
      kSizeAverage, kReduce, kReduction, kLoss},
     DescribeBroadcast,
     Run,
     nullptr,
     TermFlops},
};

}  // namespace

PointwiseTerms TermsOf(const Call& call) {
  const Dims shape = ShapeOfTerms(call);
  const Tensor third =
      call.has("var") ? VarianceOf(call) : call[call.has("input2") ? "input2" : "pos_weight"];
  PointwiseTerms terms{LossNamed(call), Expanded(call.first(), shape),
                       Expanded(call["target"], shape), Expanded(third, shape),
                       Expanded(call["weight"], shape)};
  if (call.number("var").present()) terms.fixed_z = call.number("var").As<double>();
  const absl::string_view reduction = ReductionOf(call);
  if (reduction == "batchmean") terms.divisor = static_cast<double>(SizeOf(call.first(), 0));
  if (reduction != "mean") return terms;
  terms.divisor = static_cast<double>(terms.x.elements());
  terms.divides_by_weights = call.has("weight") && terms.loss.kind <= PointwiseLoss::kAbsolute;
  return terms;
}

std::span<const Spec> PointwiseLossSpecs() { return kSpecs; }

}  // namespace kernelserve::host
