// Losses of each sample's scores for some classes.
#include <optional>
#include <vector>

#include "engine/ops/host/maths.h"
#include "engine/ops/loss/classes.h"
#include "engine/ops/loss/loss.h"

namespace kernelserve::host {
namespace {

constexpr int64_t kUsualIgnoredClass = -100;

// The layout of the scores, which linear_cross_entropy never stores.
Tensor ScoresOf(const Call& call) {
  if (!call.has("linear_weight")) return call.first();
  Dims shape = call.first().shape;
  const Dims& weight = call["linear_weight"].shape;
  shape.pop_back();
  shape.insert(shape.end(), weight.begin(), weight.end() - 1);
  return {call.first().dtype, shape, Dims(shape.size(), 0)};
}

bool HasClassNumbers(const Call& call) { return IsInteger(call["target"].dtype); }

Described DescribeClasses(const Call& call) {
  const Tensor scores = ScoresOf(call);
  if (scores.rank() == 0) return BadShape(call, "input", "send [C] or [N, C, ...]");
  KS_RETURN_IF_ERROR(RequireShape(call, "weight", {scores.shape[ClassAxis(scores)]}));
  Dims samples = scores.shape;
  samples.erase(samples.begin() + ClassAxis(scores));
  if (!HasClassNumbers(call)) {
    KS_RETURN_IF_ERROR(RequireShape(call, "target", scores.shape));
    if (IgnoredClass(call) >= 0)
      return Invalid("ignore_index is set, but target holds probabilities");
    return LossOutput(call, samples, {"input", "target"});
  }
  if (!samples.empty() || call["target"].shape != Dims{1})
    KS_RETURN_IF_ERROR(RequireShape(call, "target", samples));
  return LossOutput(call, samples, {"input"});
}

ValueRules ClassRules(const Call& call) {
  if (!HasClassNumbers(call)) return {};
  const Tensor scores = ScoresOf(call);
  ValueRule rule = IndicesBelow("target", scores.shape[ClassAxis(scores)]);
  rule.exempt = IgnoredClass(call);
  return {rule};
}

// Turns each sample's log-probabilities into its term, and reduces those.
class ClassLoss {
 public:
  using LogProbability = absl::FunctionRef<double(int64_t class_number)>;

  explicit ClassLoss(const Call& call)
      : call_(call),
        layout_(Lines::Along(ScoresOf(call), ClassAxis(ScoresOf(call)))),
        targets_(call["target"], HasClassNumbers(call) ? 0 : 1U << ClassAxis(ScoresOf(call))),
        weight_(call["weight"]),
        has_class_numbers_(HasClassNumbers(call)),
        ignored_(IgnoredClass(call)),
        smoothing_(call.real("label_smoothing")) {}

  int64_t classes() const { return layout_.length(); }

  bool Counts(int64_t sample) const { return !has_class_numbers_ || ClassOf(sample) >= 0; }

  // For a sample that counts.
  double TermOf(int64_t sample, LogProbability log_probability) const {
    const auto cost = [&](int64_t c) { return -weight_.Or(c, 1) * log_probability(c); };
    const double spread = smoothing_ / static_cast<double>(classes());
    double term = 0;
    if (!has_class_numbers_) {
      const Line shares = targets_[sample];
      for (int64_t c = 0; c < classes(); ++c)
        term += cost(c) * (shares[c] * (1 - smoothing_) + spread);
      return term;
    }
    for (int64_t c = 0; smoothing_ > 0 && c < classes(); ++c) term += cost(c) * spread;
    const int64_t target = ClassOf(sample);
    return target < 0 ? 0 : term + (1 - smoothing_) * cost(target);
  }

  // What a class of a sample that counts costs, for each unit of minus its log-probability.
  double CostOf(int64_t sample, int64_t c) const {
    const double share = !has_class_numbers_ ? targets_[sample][c] : ClassOf(sample) == c ? 1 : 0;
    return weight_.Or(c, 1) *
           (share * (1 - smoothing_) + smoothing_ / static_cast<double>(classes()));
  }

  // Of the sum of the terms.
  double Divisor(ForEach for_each) const {
    if (ReductionOf(call_) != "mean") return 1;
    return SumOfTerms(for_each, layout_.count(), 1, [&](int64_t sample) {
      if (!has_class_numbers_) return 1.0;
      const int64_t target = ClassOf(sample);
      return target < 0 ? 0 : weight_.Or(target, 1);
    });
  }

  void Write(ForEach for_each, int64_t elements_in_term, Term term) const {
    WriteLoss(
        call_, for_each, layout_.count(), elements_in_term,
        [&](int64_t sample) { return Counts(sample) ? term(sample) : 0; }, Divisor(for_each));
  }

 private:
  // -1 if it is ignored. A target that may hold floats is no private copy, and so may have changed
  // since it was checked.
  int64_t ClassOf(int64_t sample) const {
    const int64_t target = targets_[sample].Integer(0);
    return target == ignored_ || target < 0 || target >= classes() ? -1 : target;
  }

  const Call& call_;
  Lines layout_, targets_;
  Line weight_;
  bool has_class_numbers_;
  int64_t ignored_;
  double smoothing_;
};

void RunNll(const Call& call, ForEach for_each) {
  const ClassLoss loss(call);
  const Lines scores = Lines::Along(call.first(), ClassAxis(call.first()));
  loss.Write(for_each, 1, [&](int64_t sample) {
    return loss.TermOf(sample, [&](int64_t c) { return scores[sample][c]; });
  });
}

template <typename Row>
double TermOfLogits(const ClassLoss& loss, int64_t sample, const Row& logits) {
  const LogSoftmax log_softmax(logits, loss.classes());
  return loss.TermOf(sample, [&](int64_t c) { return log_softmax(logits[c]); });
}

void RunCrossEntropy(const Call& call, ForEach for_each) {
  const ClassLoss loss(call);
  const Lines scores = Lines::Along(call.first(), ClassAxis(call.first()));
  loss.Write(for_each, loss.classes(),
             [&](int64_t sample) { return TermOfLogits(loss, sample, scores[sample]); });
}

// The gradient of the loss, by the logits of one sample that counts.
class LogitGradient {
 public:
  template <typename Row>
  LogitGradient(const ClassLoss& loss, int64_t sample, const Row& logits, double scale)
      : loss_(&loss), sample_(sample), log_softmax_(logits, loss.classes()), scale_(scale) {
    for (int64_t c = 0; c < loss.classes(); ++c) total_cost_ += loss.CostOf(sample, c);
  }

  double operator()(int64_t c, double logit) const {
    return (std::exp(log_softmax_(logit)) * total_cost_ - loss_->CostOf(sample_, c)) * scale_;
  }

 private:
  const ClassLoss* loss_;
  int64_t sample_;
  LogSoftmax log_softmax_;
  double scale_, total_cost_ = 0;
};

// With dout, there is one for all samples or one for each.
double DoutOf(const Line& dout, int64_t sample) {
  return dout.Or(dout.size() == 1 ? 0 : sample, 1);
}

// The loss becomes `loss`, and the input's gradient is `out`.
Described WithGradient(const Call& call, Described forward) {
  KS_ASSIGN_OR_RETURN(const OutputSpecs specs, std::move(forward));
  KS_RETURN_IF_ERROR(RequireShape(call, "dout", specs[0].shape));
  return OutputSpecs{{"out", call.first().dtype, call.first().shape},
                     {"loss", specs[0].dtype, specs[0].shape}};
}

void RunCrossEntropyBackward(const Call& call, ForEach for_each) {
  RunCrossEntropy(call, for_each);
  const ClassLoss loss(call);
  const int axis = ClassAxis(call.first());
  const Lines scores = Lines::Along(call.first(), axis), outputs = Lines::Along(call["out"], axis);
  const Line dout(call["dout"]);
  const double divisor = loss.Divisor(for_each);
  for_each(scores.count(), scores.length(), [&](int64_t sample) {
    const Line logits = scores[sample], out = outputs[sample];
    if (!loss.Counts(sample)) return out.Fill(Number::Integer(0));
    const LogitGradient gradient(loss, sample, logits, DoutOf(dout, sample) / divisor);
    for (int64_t c = 0; c < out.size(); ++c) out.Set(c, gradient(c, logits[c]));
  });
}

Described DescribeLinear(const Call& call) {
  const Tensor& x = call.first();
  const Tensor& weight = call["linear_weight"];
  if (x.rank() != 1 && x.rank() != 2) return BadShape(call, "input", "send [D] or [N, D]");
  if (weight.rank() < 2 || weight.shape.back() != x.shape.back() ||
      (x.rank() == 1 && weight.rank() > 2))
    return BadShape(call, "linear_weight", "send [C, D] or, for a batch, [C, ..., D]");
  KS_RETURN_IF_ERROR(
      RequireShape(call, "linear_bias", Dims(weight.shape.begin(), weight.shape.end() - 1)));
  KS_RETURN_IF_ERROR(CheckShape("linear_weight", ScoresOf(call).shape));
  return DescribeClasses(call);
}

std::vector<double> ValuesOf(const Line& line) {
  std::vector<double> values(line.size());
  for (int64_t i = 0; i < line.size(); ++i) values[i] = line[i];
  return values;
}

// Each thread holds the logits of one sample at a time.
struct LinearLayer {
  explicit LinearLayer(const Call& call)
      : inputs(Lines::Along(call.first(), call.first().rank() - 1)),
        weights(Lines::Along(call["linear_weight"], call["linear_weight"].rank() - 1)),
        bias(call["linear_bias"]),
        places(Walk(ScoresOf(call), ~3U).size()),
        dtype(LogitsDType(call)) {}

  double Logit(const std::vector<double>& values, const Line& others, int64_t row) const {
    double logit = bias.Or(row, 0);
    for (int64_t d = 0; d < others.size(); ++d) logit += values[d] * others[d];
    return Narrowed(dtype, logit);
  }

  std::vector<double> Logits(int64_t sample) const {
    const std::vector<double> x = ValuesOf(inputs[sample / places]);
    std::vector<double> logits;
    for (int64_t row = sample % places; row < weights.count(); row += places)
      logits.push_back(Logit(x, weights[row], row));
    return logits;
  }

  Lines inputs, weights;
  Line bias;
  int64_t places;
  DType dtype;
};

void RunLinear(const Call& call, ForEach for_each) {
  const ClassLoss loss(call);
  const LinearLayer layer(call);
  loss.Write(for_each, loss.classes() * layer.inputs.length(),
             [&](int64_t sample) { return TermOfLogits(loss, sample, layer.Logits(sample)); });
}

Described DescribeLinearBackward(const Call& call) {
  const Tensor& weight = call["linear_weight"];
  KS_RETURN_IF_ERROR(RequireRank("linear_weight", weight, 2));
  KS_ASSIGN_OR_RETURN(OutputSpecs specs, WithGradient(call, DescribeLinear(call)));
  specs.insert(specs.end() - 1, {"dweight", weight.dtype, weight.shape});
  if (call.has("linear_bias"))
    specs.insert(specs.end() - 1, {"dbias", weight.dtype, {weight.shape[0]}});
  return specs;
}

// The weight's gradient works each logit out again, so that none need be kept.
void RunLinearBackward(const Call& call, ForEach for_each) {
  RunLinear(call, for_each);
  const ClassLoss loss(call);
  const LinearLayer layer(call);
  const int64_t samples = layer.inputs.count(), width = layer.inputs.length();
  const Lines dinputs = Lines::Along(call["out"], call["out"].rank() - 1);
  const Lines dweights = Lines::Along(call["dweight"], 1);
  const Line dout(call["dout"]), dbias(call["dbias"]);
  const double divisor = loss.Divisor(for_each);
  const auto add = [&](std::vector<double>& sums, double factor, const Line& row) {
    for (int64_t d = 0; d < width; ++d) sums[d] += factor * row[d];
  };
  const auto write = [&](const std::vector<double>& sums, const Line& row) {
    for (int64_t d = 0; d < width; ++d) row.Set(d, sums[d]);
  };
  std::vector<std::optional<LogitGradient>> gradients(samples);
  for_each(samples, loss.classes() * width, [&](int64_t sample) {
    std::vector<double> sums(width);
    if (loss.Counts(sample)) {
      const std::vector<double> logits = layer.Logits(sample);
      const LogitGradient& gradient =
          gradients[sample].emplace(loss, sample, logits, DoutOf(dout, sample) / divisor);
      for (int64_t c = 0; c < loss.classes(); ++c)
        add(sums, gradient(c, logits[c]), layer.weights[c]);
    }
    write(sums, dinputs[sample]);
  });
  for_each(loss.classes(), samples * width, [&](int64_t c) {
    const std::vector<double> weight = ValuesOf(layer.weights[c]);
    std::vector<double> sums(width);
    double total = 0;
    for (int64_t sample = 0; sample < samples; ++sample) {
      if (!gradients[sample]) continue;
      const double gradient = (*gradients[sample])(c, layer.Logit(weight, layer.inputs[sample], c));
      add(sums, gradient, layer.inputs[sample]);
      total += gradient;
    }
    write(sums, dweights[c]);
    dbias.Set(c, total);
  });
}

double LinearFlops(const Call& call) {
  return static_cast<double>(ScoresOf(call).elements()) *
         (2 * static_cast<double>(call.first().shape.back()) + 32);
}

constexpr Argument kClassWeight = FloatTensor("weight", "[C]: a factor for each class");
constexpr Argument kIgnoreIndex = Integer("ignore_index", "A target that is left out");
constexpr Argument kSmoothing =
    Real("label_smoothing", "The share of each target that is spread over all classes")
        .Default(0)
        .Within(0, 1);
constexpr Argument kTarget =
    AnyTensor("target", "Classes, as integers [N, ...]; or probabilities, as floats [N, C, ...]")
        .Of(kReals)
        .Required("int64:4");

constexpr Argument kLogits =
    FloatTensor("input", "Logits: [C] or [N, C, ...]").Required("float32:4x256");
constexpr Argument kFeatures = FloatTensor("input", "[D] or [N, D]").Required("float32:4x64");
constexpr Argument kLinearIgnoreIndex =
    Integer("ignore_index", "A target that is left out; default -100");
constexpr Argument kDout = FloatTensor("dout", "The gradient of the loss, in its shape; default 1");
constexpr Argument kDinput = Result("out", "The gradient of input");
constexpr Argument kForwardLoss = Result("loss", "The forward op's result");

constexpr Spec kSpecs[] = {
    {"nll_loss",
     "Minus the log-probability of each sample's class. The mean divides by the classes' weights.",
     {FloatTensor("input", "Log-probabilities: [C] or [N, C, ...]").Required("float32:4x256"),
      IndexTensor("target", "Classes: [N, ...]").Required("int32:4"), kClassWeight, kSizeAverage,
      kIgnoreIndex.Default(kUsualIgnoredClass), kReduce, kReduction, kLoss},
     DescribeClasses,
     RunNll,
     ClassRules},
    {"cross_entropy",
     "nll_loss of log_softmax(input)",
     {kLogits, kTarget, kClassWeight, kSizeAverage, kIgnoreIndex.Default(kUsualIgnoredClass),
      kReduce, kReduction, kSmoothing, kLoss},
     DescribeClasses,
     RunCrossEntropy,
     ClassRules},
    {"linear_cross_entropy",
     "cross_entropy of a linear layer's logits, which are never stored whole",
     {kFeatures, FloatTensor("linear_weight", "[C, ..., D]").LikeFirst().Required("float32:256x64"),
      kTarget, FloatTensor("linear_bias", "[C, ...]").LikeFirst(), kClassWeight, kReduction,
      kLinearIgnoreIndex, kSmoothing, kLoss},
     DescribeLinear,
     RunLinear,
     ClassRules,
     LinearFlops},
    {"cross_entropy_backward",
     "The gradient of cross_entropy, and the loss itself",
     {kLogits, kTarget, kClassWeight, kIgnoreIndex.Default(kUsualIgnoredClass), kReduction,
      kSmoothing, kDout, kDinput, kForwardLoss},
     [](const Call& call) { return WithGradient(call, DescribeClasses(call)); },
     RunCrossEntropyBackward,
     ClassRules},
    {"linear_cross_entropy_backward",
     "The gradients of linear_cross_entropy, and the loss itself",
     {kFeatures, FloatTensor("linear_weight", "[C, D]").LikeFirst().Required("float32:256x64"),
      kTarget, FloatTensor("linear_bias", "[C]").LikeFirst(), kClassWeight, kReduction,
      kLinearIgnoreIndex, kSmoothing, kDout, kDinput, Result("dweight", "That of linear_weight"),
      Result("dbias", "That of linear_bias, if it is given"), kForwardLoss},
     DescribeLinearBackward,
     RunLinearBackward,
     ClassRules,
     [](const Call& call) { return 5 * LinearFlops(call); }},
};

}  // namespace

// 16-bit logits can cost a small loss several last places. But on a GPU their gradient replaces
// them as a factor of 16-bit products, and probabilities are read in their dtype.
DType LogitsDType(const Call& call) {
  const DType dtype = call.first().dtype;
  const bool widens = !call.has("loss") && IsInteger(call["target"].dtype);
  return widens && ElementBits(dtype) == 16 ? DType::kFloat32 : dtype;
}

int ClassAxis(const Tensor& scores) { return scores.rank() == 1 ? 0 : 1; }

int64_t IgnoredClass(const Call& call) {
  return call.has("ignore_index") ? call.integer("ignore_index") : kUsualIgnoredClass;
}

std::span<const Spec> ClassLossSpecs() { return kSpecs; }

}  // namespace kernelserve::host
