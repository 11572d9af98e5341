// The recurrence of kernels/common/sequence/params.h, token by token, and its gradients.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "engine/ops/host/maths.h"
#include "engine/ops/sequence/operands.h"
#include "engine/ops/sequence/sequence.h"

namespace kernelserve::host {
namespace {

using Values = std::vector<double>;

double Dot(std::span<const double> a, std::span<const double> b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

void AddScaled(std::span<double> sums, double factor, std::span<const double> terms) {
  for (size_t i = 0; i < sums.size(); ++i) sums[i] += factor * terms[i];
}

std::span<double> RowOf(Values& matrix, int64_t row, int64_t width) {
  return std::span(matrix).subspan(row * width, width);
}

// One head of one sequence, at the token that was last read.
struct Head {
  Head(const ScanParams& params, int sequence, int index)
      : p(params),
        b(sequence),
        head(index),
        length(p.sequences.Length(b)),
        skip(Load(p.d, head * p.d.head_stride)),
        rates(p.decays()),
        q(p.keys),
        k(p.keys),
        decay(p.keys),
        v(p.lines),
        z(p.lines) {
    LoadChannels(p.a, head * p.a.head_stride, rates);
  }

  int64_t At(const HeadsView& view, int t) const {
    return view.Offset(b, head, p.sequences.Start(b) + t);
  }

  void Read(int t) {
    const int group = head / p.heads_in_group();
    LoadChannels(p.q, p.q.Offset(b, group, p.sequences.Start(b) + t), q);
    LoadChannels(p.k, p.k.Offset(b, group, p.sequences.Start(b) + t), k);
    LoadChannels(p.v, At(p.v, t), v);
    LoadChannels(p.z, At(p.z, t), z);
    gate = Load(p.gate, At(p.gate, t)) + Load(p.dt_bias, head * p.dt_bias.head_stride);
    step = p.is_delta() ? Load(p.beta, At(p.beta, t)) : p.softplus ? Softplus(gate) : gate;
    for (int n = 0; n < p.keys; ++n)
      decay[n] = n >= p.decays() ? decay[0] : std::exp(p.is_delta() ? gate : step * rates[n]);
  }

  void Decay(std::span<double> line) const {
    for (size_t n = 0; n < line.size(); ++n) line[n] *= decay[n];
  }

  // What `step` multiplies, given a line that has decayed.
  double Residual(int i, std::span<const double> line) const {
    return p.is_delta() ? v[i] - Dot(line, k) : v[i];
  }

  void Advance(Values& state) const {
    for (int i = 0; i < p.lines; ++i) {
      const std::span<double> line = RowOf(state, i, p.keys);
      Decay(line);
      AddScaled(line, step * Residual(i, line), k);
    }
  }

  // Before z's gate.
  double Output(int i, std::span<const double> line) const {
    return p.scale * Dot(line, q) + (p.d.present() ? skip * v[i] : 0);
  }
  double OutputGate(int i) const { return p.z.present() ? Silu(z[i]) : 1; }

  const ScanParams& p;
  int b, head, length;
  double skip, gate = 0, step = 0;  // The delta rule's step is beta.
  Values rates, q, k, decay, v, z;
};

void ScanHead(Head head) {
  const ScanParams& p = head.p;
  if (head.length == 0) return;
  const auto state_at = [&](int i) {
    return p.state.Offset(p.sequences.StateRow(head.b), head.head, i);
  };
  Values state(int64_t{p.lines} * p.keys), out(p.lines);
  for (int i = 0; i < p.lines && p.sequences.Continues(head.b); ++i)
    LoadChannels(p.state, state_at(i), RowOf(state, i, p.keys));
  for (int t = 0; t < head.length; ++t) {
    head.Read(t);
    head.Advance(state);
    for (int i = 0; i < p.lines; ++i)
      out[i] = head.Output(i, RowOf(state, i, p.keys)) * head.OutputGate(i);
    StoreChannels(p.out, head.At(p.out, t), out);
  }
  for (int i = 0; i < p.lines && p.state.present(); ++i)
    StoreChannels(p.state, state_at(i), RowOf(state, i, p.keys));
}

// Walks one head backwards. It adds to its group's dq and dk, and to `totals`: the gradients of the
// head's rates, then that of D, then that of dt_bias.
class HeadGradients {
 public:
  HeadGradients(Head head, Values& dq, Values& dk, std::span<double> totals)
      : head_(std::move(head)),
        p_(head_.p),
        dq_(dq),
        dk_(dk),
        totals_(totals),
        dstate_(int64_t{p_.lines} * p_.keys),
        line_(p_.keys),
        dlog_decay_(p_.keys) {}

  // It keeps the state at every `span`-th token, and computes those between them again.
  void Run() {
    const int span = 1 + static_cast<int>(std::sqrt(head_.length));
    std::vector<Values> checkpoints = StatesBefore(Values(dstate_.size()), 0, head_.length, span);
    for (int part = static_cast<int>(checkpoints.size()) - 1; part >= 0; --part) {
      const int first = part * span;
      const int end = std::min(first + span, head_.length);
      std::vector<Values> states = StatesBefore(checkpoints[part], first, end, 1);
      for (int t = end - 1; t >= first; --t) StepBack(t, states[t - first]);
    }
  }

 private:
  std::vector<Values> StatesBefore(Values state, int first, int end, int every) {
    std::vector<Values> kept;
    for (int t = first; t < end; ++t) {
      if ((t - first) % every == 0) kept.push_back(state);
      head_.Read(t);
      head_.Advance(state);
    }
    return kept;
  }

  void StepBack(int t, Values& before) {
    head_.Read(t);
    std::ranges::fill(dlog_decay_, 0);
    double dstep = 0;
    for (int i = 0; i < p_.lines; ++i) dstep += StepLineBack(t, i, RowOf(before, i, p_.keys));
    if (p_.is_delta()) {
      Store(p_.dgate, head_.At(p_.dgate, t), std::reduce(dlog_decay_.begin(), dlog_decay_.end()));
      return Store(p_.dbeta, head_.At(p_.dbeta, t), dstep);
    }
    for (int n = 0; n < p_.keys; ++n) {
      dstep += dlog_decay_[n] * head_.rates[n % p_.decays()];
      totals_[n % p_.decays()] += dlog_decay_[n] * head_.step;
    }
    const double dgate = p_.softplus ? dstep * Sigmoid(head_.gate) : dstep;
    totals_[p_.decays() + 1] += dgate;
    Store(p_.dgate, head_.At(p_.dgate, t), dgate);
  }

  // Returns the line's part of the gradient of `step`.
  double StepLineBack(int t, int i, std::span<double> decayed) {
    const auto at = [&](const HeadsView& view) {
      return head_.At(view, t) + i * view.channel_stride;
    };
    head_.Decay(decayed);
    const double residual = head_.Residual(i, decayed);
    std::ranges::copy(decayed, line_.begin());
    AddScaled(line_, head_.step * residual, head_.k);

    const double dout = Load(p_.dout, at(p_.dout));
    if (p_.z.present())
      Store(p_.dz, at(p_.dz), dout * head_.Output(i, line_) * SiluSlope(head_.z[i]));
    const double dy = dout * head_.OutputGate(i);
    const std::span<double> dline = RowOf(dstate_, i, p_.keys);
    AddScaled(dline, dy * p_.scale, head_.q);
    AddScaled(RowOf(dq_, t, p_.keys), dy * p_.scale, line_);
    AddScaled(RowOf(dk_, t, p_.keys), head_.step * residual, dline);
    const double du = Dot(dline, head_.k);
    const double dresidual = du * head_.step;
    if (p_.is_delta()) {
      AddScaled(RowOf(dk_, t, p_.keys), -dresidual, decayed);
      AddScaled(dline, -dresidual, head_.k);
    }
    Store(p_.dv, at(p_.dv), dresidual + dy * head_.skip);
    totals_[p_.decays()] += dy * head_.v[i];
    for (int n = 0; n < p_.keys; ++n) dlog_decay_[n] += dline[n] * decayed[n];
    head_.Decay(dline);
    return du * residual;
  }

  Head head_;
  const ScanParams& p_;
  Values &dq_, &dk_;
  std::span<double> totals_;
  Values dstate_, line_, dlog_decay_;
};

int64_t WorkOfHead(const ScanParams& p) {
  return p.sequences.Rows() / std::max(p.sequences.count, 1) * p.lines * p.keys;
}

}  // namespace

void ComputeScan(const ScanParams& p, ForEach for_each) {
  for_each(int64_t{p.sequences.count} * p.heads, WorkOfHead(p), [&](int64_t item) {
    ScanHead({p, static_cast<int>(item / p.heads), static_cast<int>(item % p.heads)});
  });
}

void ComputeScanGradients(const ScanParams& p, ForEach for_each) {
  const int64_t width = p.decays() + 2;
  const int64_t sequences = p.sequences.count;
  Values totals(sequences * p.heads * width);
  for_each(sequences * p.groups, WorkOfHead(p) * p.heads_in_group(), [&](int64_t item) {
    const auto b = static_cast<int>(item / p.groups);
    const auto group = static_cast<int>(item % p.groups);
    Values dq(int64_t{p.sequences.Length(b)} * p.keys), dk(dq.size());
    for (int head = group * p.heads_in_group(); head < (group + 1) * p.heads_in_group(); ++head)
      HeadGradients({p, b, head}, dq, dk, RowOf(totals, int64_t{b} * p.heads + head, width)).Run();
    for (int t = 0; t < p.sequences.Length(b); ++t) {
      StoreChannels(p.dq, p.dq.Offset(b, group, p.sequences.Start(b) + t), RowOf(dq, t, p.keys));
      StoreChannels(p.dk, p.dk.Offset(b, group, p.sequences.Start(b) + t), RowOf(dk, t, p.keys));
    }
  });
  for (int head = 0; head < p.heads; ++head) {
    Values sums(width);
    for (int64_t b = 0; b < sequences; ++b)
      AddScaled(sums, 1, RowOf(totals, b * p.heads + head, width));
    StoreChannels(p.da, head * p.da.head_stride, std::span(sums).first(p.decays()));
    Store(p.dd, head * p.dd.head_stride, sums[p.decays()]);
    Store(p.ddt_bias, head * p.ddt_bias.head_stride, sums[p.decays() + 1]);
  }
}

}  // namespace kernelserve::host
