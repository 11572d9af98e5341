// Hyper-connections, which widen a residual stream to n streams, and their gradients.
#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/ops/host/families.h"
#include "engine/ops/host/maths.h"
#include "engine/ops/sequence/operands.h"
#include "engine/ops/sequence/sequence.h"

namespace kernelserve::host {
namespace {

using Values = std::vector<double>;

constexpr int64_t kMostStreams = 64;
constexpr float kMostIterations = 10000;

// Returns the dimensions in front of the streams.
absl::StatusOr<Dims> CheckStreams(const Call& call, absl::string_view inner) {
  const Tensor& x = call["x"];
  if (x.rank() < 2 || x.rank() > 4)
    return BadShape(call, "x", absl::StrCat("send [", inner, "] behind up to two dimensions"));
  KS_RETURN_IF_ERROR(RequireSize("x", x, x.rank() - 2, 1, kMostStreams));
  KS_RETURN_IF_ERROR(RequireSize("x", x, x.rank() - 1, 1, kMostChannels));
  return Dims(x.shape.begin(), x.shape.end() - 2);
}

// Weights are the same for every token, or else each token has its own.
absl::Status CheckWeights(const Call& call, const char* name, const Dims& tokens, const Dims& own) {
  if (call[name].shape == own || call[name].shape == Joined(tokens, own)) return absl::OkStatus();
  return BadShape(call, name,
                  absl::StrCat("send ", ToString(own), " or ", ToString(Joined(tokens, own))));
}

OutputSpec Like(const Call& call, const char* input, const char* output) {
  return {output, call[input].dtype, call[input].shape};
}

Described DescribeSinkhorn(const Call& call) {
  KS_ASSIGN_OR_RETURN(const Dims tokens, CheckStreams(call, "n, n"));
  const int64_t n = SizeFromEnd(call["x"], 2);
  KS_RETURN_IF_ERROR(RequireShape(call, "x", Joined(tokens, {n, n})));
  KS_RETURN_IF_ERROR(RequireShape(call, "dout", call["x"].shape));
  return OutputSpecs{Like(call, "x", "out")};
}

Described DescribeAggregate(const Call& call) {
  KS_ASSIGN_OR_RETURN(const Dims tokens, CheckStreams(call, "n, channels"));
  KS_RETURN_IF_ERROR(CheckWeights(call, "pre", tokens, {SizeFromEnd(call["x"], 2)}));
  const Dims shape = Joined(tokens, {call["x"].shape.back()});
  if (!call.has("dout")) return Out(call["x"].dtype, shape);
  KS_RETURN_IF_ERROR(RequireShape(call, "dout", shape));
  return OutputSpecs{Like(call, "x", "out"), Like(call, "pre", "dpre")};
}

Described DescribeMix(const Call& call) {
  KS_ASSIGN_OR_RETURN(const Dims tokens, CheckStreams(call, "n, channels"));
  const int64_t n = SizeFromEnd(call["x"], 2);
  KS_RETURN_IF_ERROR(CheckWeights(call, "mix", tokens, {n, n}));
  KS_RETURN_IF_ERROR(CheckWeights(call, "post", tokens, {n}));
  KS_RETURN_IF_ERROR(RequireShape(call, "y", Joined(tokens, {call["x"].shape.back()})));
  if (!call.has("dout")) return OutLikeFirst(call);
  KS_RETURN_IF_ERROR(RequireShape(call, "dout", call["x"].shape));
  return OutputSpecs{Like(call, "x", "out"), Like(call, "mix", "dmix"), Like(call, "post", "dpost"),
                     Like(call, "y", "dy")};
}

Described DescribeConnection(const Call& call) {
  KS_ASSIGN_OR_RETURN(const Dims tokens, CheckStreams(call, "n, channels"));
  const Tensor& x = call["x"];
  const int64_t n = SizeFromEnd(x, 2);
  KS_RETURN_IF_ERROR(RequireShape(call, "phi", {n * x.shape.back(), n * (n + 2)}));
  KS_RETURN_IF_ERROR(RequireShape(call, "alpha", {3}));
  KS_RETURN_IF_ERROR(RequireShape(call, "bias", {n * (n + 2)}));
  const DType wide = x.dtype == DType::kFloat64 ? x.dtype : DType::kFloat32;
  return OutputSpecs{{"out", x.dtype, Joined(tokens, {x.shape.back()})},
                     {"pre", wide, Joined(tokens, {n})},
                     {"post", wide, Joined(tokens, {n})},
                     {"mix", wide, Joined(tokens, {n, n})}};
}

TokenGrid GridOf(const Call& call) {
  const Tensor& x = call["x"];
  return {x.rank() == 4 ? x.shape[0] : 1, x.rank() > 2 ? x.shape[x.rank() - 3] : 1};
}

// One token's rows, end to end.
Values LoadRows(const HeadsView& view, int64_t offset, int rows, int64_t width) {
  Values values(rows * width);
  for (int i = 0; i < rows; ++i)
    LoadChannels(view, offset + i * view.head_stride, std::span(values).subspan(i * width, width));
  return values;
}

void StoreRows(const HeadsView& view, int64_t offset, int64_t width, const Values& values) {
  for (int64_t i = 0; i < std::ssize(values) / width; ++i)
    StoreChannels(view, offset + i * view.head_stride, std::span(values).subspan(i * width, width));
}

// Step s of Sinkhorn's iteration divides rows if it is even, and columns if it is odd.
class Sinkhorn {
 public:
  Sinkhorn(const SinkhornParams& p, Values logits) : n_(p.size), matrix_(std::move(logits)) {
    // The first division undoes a shift of each row, which keeps exp from overflowing.
    Values shifts(n_);
    for (int i = 0; i < n_ * n_ && p.iterations > 0; ++i)
      shifts[i / n_] = Larger(shifts[i / n_], matrix_[i]);
    for (int i = 0; i < n_ * n_; ++i) matrix_[i] = std::exp(matrix_[i] - shifts[i / n_]);
    for (int step = 0; step < 2 * p.iterations; ++step) {
      Values& sums = divisors_.emplace_back(Sums(matrix_, step));
      for (int i = 0; i < n_; ++i) sums[i] += step == 0 ? p.eps * std::exp(-shifts[i]) : p.eps;
      for (int i = 0; i < n_ * n_; ++i) matrix_[i] /= sums[LineOf(i, step)];
    }
  }

  const Values& matrix() const { return matrix_; }

  // It carries the gradient of each entry's logarithm, and undoes the divisions as it goes.
  Values Gradient(Values gradient) {
    for (int i = 0; i < n_ * n_; ++i) gradient[i] *= matrix_[i];
    for (int step = static_cast<int>(divisors_.size()) - 1; step >= 0; --step) {
      const Values sums = Sums(gradient, step);
      for (int i = 0; i < n_ * n_; ++i) {
        gradient[i] -= matrix_[i] * sums[LineOf(i, step)];
        matrix_[i] *= divisors_[step][LineOf(i, step)];
      }
    }
    return gradient;
  }

 private:
  int LineOf(int entry, int step) const { return step % 2 == 0 ? entry / n_ : entry % n_; }
  Values Sums(const Values& entries, int step) const {
    Values sums(n_);
    for (int i = 0; i < n_ * n_; ++i) sums[LineOf(i, step)] += entries[i];
    return sums;
  }

  int n_;
  Values matrix_;
  std::vector<Values> divisors_;
};

void RunSinkhorn(const Call& call, ForEach for_each) {
  const SinkhornParams p = SinkhornOf(call);
  for_each(p.grid.size(), int64_t{p.size} * p.size * (p.iterations + 1), [&](int64_t token) {
    const auto load = [&](const HeadsView& view) {
      return LoadRows(view, p.grid.Offset(view, token), p.size, p.size);
    };
    Sinkhorn sinkhorn(p, load(p.x));
    StoreRows(p.out, p.grid.Offset(p.out, token), p.size,
              p.dout.present() ? sinkhorn.Gradient(load(p.dout)) : sinkhorn.matrix());
  });
}

void Mix(const MixParams& p, ForEach for_each) {
  const int64_t width = p.channels;
  for_each(p.grid.size(), width * p.inputs * p.outputs, [&](int64_t token) {
    const auto load = [&](const HeadsView& view, int rows, int64_t columns) {
      return LoadRows(view, p.grid.Offset(view, token), rows, columns);
    };
    const Values x = load(p.x, p.inputs, width), weights = load(p.weights, p.outputs, p.inputs);
    const Values y = load(p.y, 1, width), y_weights = load(p.y_weights, p.outputs, 1);
    Values out(p.outputs * width);
    for (int64_t i = 0; i < p.outputs; ++i) {
      for (int64_t c = 0; c < width; ++c) out[i * width + c] = y_weights[i] * y[c];
      for (int64_t j = 0; j < p.inputs; ++j) {
        for (int64_t c = 0; c < width; ++c)
          out[i * width + c] += weights[i * p.inputs + j] * x[j * width + c];
      }
    }
    StoreRows(p.out, p.grid.Offset(p.out, token), width, out);
  });
}

void Dots(const StreamDotParams& p, ForEach for_each) {
  for_each(int64_t{p.rows} * p.columns, p.grid.size() * p.channels, [&](int64_t entry) {
    const int64_t i = entry / p.columns, j = entry % p.columns;
    const int64_t place = i * p.out.head_stride + j * p.out.channel_stride;
    Values left(p.channels), right(p.channels);
    double total = 0;
    for (int64_t token = 0; token < p.grid.size(); ++token) {
      LoadChannels(p.left, p.grid.Offset(p.left, token) + i * p.left.head_stride, left);
      LoadChannels(p.right, p.grid.Offset(p.right, token) + j * p.right.head_stride, right);
      double dot = 0;
      for (int c = 0; c < p.channels; ++c) dot += left[c] * right[c];
      total += dot;
      if (!p.sums_tokens) Store(p.out, p.grid.Offset(p.out, token) + place, dot);
    }
    if (p.sums_tokens) Store(p.out, place, total);
  });
}

void RunSteps(const Call& call, ForEach for_each) {
  const StreamSteps steps = StreamStepsOf(call);
  for (const MixParams& mix : steps.mixes) Mix(mix, for_each);
  for (const StreamDotParams& dots : steps.dots) Dots(dots, for_each);
}

void RunConnection(const Call& call, ForEach for_each) {
  const StreamGateParams p = StreamGatesOf(call);
  const TokenGrid& grid = p.sinkhorn.grid;
  const int n = p.streams();
  for_each(grid.size(), int64_t{p.depth()} * p.columns(), [&](int64_t token) {
    const Values x = LoadRows(p.x, grid.Offset(p.x, token), n, p.channels);
    Values logits(p.columns()), row(p.columns());
    double squares = 0;
    for (int k = 0; k < p.depth(); ++k) {
      squares += x[k] * x[k];
      LoadChannels(p.phi, k * p.phi.token_stride, row);
      for (int j = 0; j < p.columns(); ++j) logits[j] += x[k] * row[j];
    }
    const double norm = std::sqrt(squares / p.depth() + p.norm_eps);
    for (int j = 0; j < p.columns(); ++j) {
      logits[j] = Load(p.alpha, std::min(j / n, 2) * p.alpha.channel_stride) * logits[j] / norm +
                  Load(p.bias, j * p.bias.channel_stride);
    }
    for (int i = 0; i < n; ++i) {
      Store(p.pre, grid.Offset(p.pre, token) + i * p.pre.head_stride, Sigmoid(logits[i]));
      Store(p.post, grid.Offset(p.post, token) + i * p.post.head_stride,
            2 * Sigmoid(logits[n + i]));
    }
    const Sinkhorn mix(p.sinkhorn, {logits.begin() + int64_t{2} * n, logits.end()});
    StoreRows(p.sinkhorn.out, grid.Offset(p.sinkhorn.out, token), n, mix.matrix());
  });
  RunSteps(call, for_each);
}

double MoreFlops(const Call& call) {
  const auto n = static_cast<double>(SizeFromEnd(call["x"], 2));
  const double for_each_element = call.has("phi") ? 2 * n * (n + 2) : 4 * n;
  const auto iterations = static_cast<double>(call.integer("iterations"));
  return for_each_element * static_cast<double>(call["x"].elements()) +
         16 * iterations * n * n * static_cast<double>(GridOf(call).size());
}

// Keeps the logits small, where the sigmoids and Sinkhorn's iteration are well conditioned.
void MakeConnectionPlausible(const Call& call) {
  FillIfPresent(call["alpha"], 1 / std::sqrt(SizeFromEnd(call["phi"], 2)));
}

constexpr Argument kMatrices = FloatTensor("x", "[..., n, n]").Required("float32:32x4x4");
constexpr Argument kIterations =
    Integer("iterations", "Each divides rows, then columns").Default(20).Within(0, kMostIterations);
constexpr Argument kEps = Real("eps", "Added to each sum").Default(1e-6).Within(0);
constexpr Argument kStreams = FloatTensor("x", "[..., n, C]").Required("float32:32x4x64");
constexpr Argument kPre = FloatTensor("pre", "[n] or [..., n]").Required("float32:32x4");
constexpr Argument kMix = FloatTensor("mix", "[n, n] or [..., n, n]").Required("float32:32x4x4");
constexpr Argument kPost = FloatTensor("post", "[n] or [..., n]").Required("float32:32x4");
constexpr Argument kY = FloatTensor("y", "[..., C]: the layer's output").Required("float32:32x64");
constexpr Argument kDx = Result("out", "The gradient of x");
constexpr Argument kAggregate = Result("out", "[..., C]: the layer's input");

constexpr Spec kSpecs[] = {
    {.name = "sinkhorn",
     .summary = "Makes exp(x) doubly stochastic, by dividing rows and columns by their sums",
     .arguments = {kMatrices, kIterations, kEps, Result("out", "Like x")},
     .describe = DescribeSinkhorn,
     .run = RunSinkhorn,
     .more_flops = MoreFlops},
    {.name = "sinkhorn_backward",
     .summary = "The gradient of sinkhorn",
     .arguments = {kOutGradient.Required("float32:32x4x4"), kMatrices, kIterations, kEps, kDx},
     .describe = DescribeSinkhorn,
     .run = RunSinkhorn,
     .more_flops = MoreFlops},
    {.name = "stream_aggregate",
     .summary = "out = the sum over j of pre[j] * x[j]",
     .arguments = {kStreams, kPre, kAggregate},
     .describe = DescribeAggregate,
     .run = RunSteps},
    {.name = "stream_aggregate_backward",
     .summary = "The gradients of stream_aggregate",
     .arguments = {kOutGradient.Required("float32:32x64"), kStreams, kPre, kDx,
                   Result("dpre", "That of pre")},
     .describe = DescribeAggregate,
     .run = RunSteps},
    {.name = "stream_mix",
     .summary = "out[i] = the sum over j of mix[i, j] * x[j], plus post[i] * y",
     .arguments = {kStreams, kMix, kPost, kY, Result("out", "Like x")},
     .describe = DescribeMix,
     .run = RunSteps,
     .more_flops = MoreFlops},
    {.name = "stream_mix_backward",
     .summary = "The gradients of stream_mix",
     .arguments = {kOutGradient.Required("float32:32x4x64"), kStreams, kMix, kPost, kY, kDx,
                   Result("dmix", "That of mix"), Result("dpost", "That of post"),
                   Result("dy", "That of y")},
     .describe = DescribeMix,
     .run = RunSteps,
     .more_flops = MoreFlops},
    {.name = "hyper_connection",
     .summary = "A layer's input and the weights of its stream_mix, from the streams",
     .arguments = {kStreams.Required("float32:32x2x4"),
                   FloatTensor("phi",
                               "[n C, n (n + 2)]: the columns of pre, post and mix, in that order")
                       .Required("float32:8x8"),
                   FloatTensor("alpha", "[3]: a factor for each of those").Required("float32:3"),
                   FloatTensor("bias", "[n (n + 2)]").Required("float32:8"), kIterations, kEps,
                   Real("norm_eps", "Of the RMS norm").Default(1e-6).Within(0), kAggregate,
                   Result("pre", "float32 [..., n]"), Result("post", "float32 [..., n]"),
                   Result("mix", "float32 [..., n, n]")},
     .describe = DescribeConnection,
     .run = RunConnection,
     .more_flops = MoreFlops,
     .make_plausible = MakeConnectionPlausible},
};

}  // namespace

SinkhornParams SinkhornOf(const Call& call) {
  return {.grid = GridOf(call),
          .size = SizeFromEnd(call["x"], 2),
          .iterations = static_cast<int>(call.integer("iterations")),
          .eps = call.real("eps"),
          .x = ViewOf(call["x"], "bthc"),
          .dout = ViewOf(call["dout"], "bthc"),
          .out = ViewOf(call[call.has("mix") ? "mix" : "out"], "bthc")};
}

StreamGateParams StreamGatesOf(const Call& call) {
  StreamGateParams p{.sinkhorn = SinkhornOf(call),
                     .channels = SizeFromEnd(call["x"], 1),
                     .norm_eps = call.real("norm_eps"),
                     .pre = ViewOf(call["pre"], "bth"),
                     .post = ViewOf(call["post"], "bth"),
                     .phi = ViewOf(call["phi"], "tc"),
                     .alpha = ViewOf(call["alpha"], "c"),
                     .bias = ViewOf(call["bias"], "c")};
  p.x = std::exchange(p.sinkhorn.x, {});
  return p;
}

StreamSteps StreamStepsOf(const Call& call) {
  const TokenGrid grid = GridOf(call);
  const int n = SizeFromEnd(call["x"], 2), channels = SizeFromEnd(call["x"], 1);
  const auto view = [&](const char* name, const char* axes) { return ViewOf(call[name], axes); };
  const auto streams = [&](const char* name) { return view(name, "bthc"); };
  const auto one_stream = [&](const char* name) { return view(name, "btc"); };
  const auto aggregate = [&](const char* from, const char* weights, const char* to) {
    return MixParams{grid,          n, 1, channels, streams(from), view(weights, "btc"), {}, {},
                     one_stream(to)};
  };
  // The gradient of weights that give each of the streams `many` a share of the stream `one`.
  const auto shares = [&](const char* many, const char* one, const char* to) {
    return StreamDotParams{
        grid,           n, 1, channels, call[to].rank() == 1, streams(many), one_stream(one),
        view(to, "bth")};
  };
  if (call.has("pre")) {
    if (!call.has("dout")) return {{aggregate("x", "pre", "out")}};
    return {
        {{grid, 1, n, channels, one_stream("dout"), view("pre", "bth"), {}, {}, streams("out")}},
        {shares("x", "dout", "dpre")}};
  }
  if (!call.has("dout")) {
    return {{{grid, n, n, channels, streams("x"), streams("mix"), one_stream("y"),
              view("post", "bth"), streams("out")}}};
  }
  return {{{grid, n, n, channels, streams("dout"), view("mix", "btch"), {}, {}, streams("out")},
           aggregate("dout", "post", "dy")},
          {{grid, n, n, channels, call["mix"].rank() == 2, streams("dout"), streams("x"),
            streams("dmix")},
           shares("dout", "y", "dpost")}};
}

std::span<const Spec> StreamSpecs() { return kSpecs; }

}  // namespace kernelserve::host
