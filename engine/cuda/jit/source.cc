// Writes a kernel as one line for each step. The templates in kernels/cuda/jit do the rest.
#include <array>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/cuda/jit/kernel_spec.h"

namespace kernelserve::jit {
namespace {

using Kind = FusedStep::Kind;

template <typename Enum>
std::string Spell(absl::string_view type, Enum value) {
  return absl::StrCat(type, "{", static_cast<int>(value), "}");
}
std::string Spell(DType dtype) { return Spell("DType", dtype); }

const char* TypeOf(Arithmetic arithmetic) {
  return std::array{"int64_t", "float", "double"}.at(static_cast<size_t>(arithmetic));
}

std::string Value(int step) { return absl::StrCat("v", step); }

// Steps that vary along the reduced dimensions are "inner": a thread has them for each of its
// items. The others are "outer". With no reduction, all are inner.
class SourceWriter {
 public:
  explicit SourceWriter(const KernelSpec& spec)
      : spec_(spec), tiling_(spec.tiling), defined_(spec.steps.size()) {}

  std::string Write() && {
    const Tiling& t = tiling_;
    text_ = absl::StrFormat(
        R"(#include "kernels/cuda/jit/arguments.h"
constexpr kernelserve::jit::Tiling kTiling{%d, %d, %d, %d, %d, %d, %d, %d, %d, %d, %d};
#include "kernels/cuda/jit/normalize.cuh"
namespace kernelserve::jit {
extern "C" __global__ void __launch_bounds__(kThreads) %s(const __grid_constant__ Arguments a) {
)",
        t.rank, t.reduced, t.across, t.width, t.chunks, t.threads, t.lanes, t.ragged, t.wide,
        t.loops, t.splits, kKernelName);
    if (t.reduced == 0) {
      Line("const auto inner = PlacesOfThread(a)");
    } else {
      Line("const Team team(a)");
      if (!t.loops) Line("const auto inner = team.PlacesFrom(0)");
    }
    Line("TriggerAndSync()");
    // Before anything waits for a load, all that come from memory are under way.
    for (const KernelSpec::Operand& input : spec_.inputs) {
      if (!t.loops && (t.reduced == 0 || input.dims + 1 == 1U << t.rank)) Define(input.step);
    }
    for (int pass = 0; pass < spec_.passes; ++pass) WritePass(pass);
    for (size_t i = 0; i < spec_.outputs.size(); ++i) {
      if (!IsInner(spec_.outputs[i].dims)) Store(i);
    }
    return text_ + "}\n}\n";
  }

 private:
  template <typename... Parts>
  void Line(const Parts&... parts) {
    absl::StrAppend(&text_, "  ", parts..., ";\n");
  }

  bool IsInner(unsigned dims) const {
    return tiling_.reduced == 0 || (dims & tiling_.reduced) != 0;
  }

  void WritePass(int pass) {
    std::vector<int> reductions;
    std::vector<int> wanted;
    for (int i = 0; i < std::ssize(spec_.steps); ++i) {
      if (spec_.steps[i].kind == Kind::kReduce && spec_.pass[i] == pass + 1) {
        reductions.push_back(i);
        wanted.push_back(spec_.steps[i].operands[0]);
        DeclareTotals(i);
      } else if (!IsInner(spec_.dims[i]) && spec_.pass[i] <= pass) {
        Define(i);
      }
    }
    std::vector<size_t> outputs;
    for (size_t i = 0; i < spec_.outputs.size(); ++i) {
      const KernelSpec::Operand& output = spec_.outputs[i];
      if (!IsInner(output.dims) || spec_.pass[output.step] != pass) continue;
      outputs.push_back(i);
      wanted.push_back(output.step);
    }

    const std::vector<bool> defined_outside = defined_;
    if (tiling_.loops) {
      text_ +=
          "#pragma unroll 1\n"
          "  for (Index i = team.begin(); i < team.end(); i += Team::kItemsPerTurn) {\n";
      Line("const auto inner = team.PlacesFrom(i)");
      std::vector<bool> seen(spec_.steps.size());
      for (const int step : wanted) DefineLoadsOf(step, seen);
    }
    for (const int step : wanted) Define(step);
    for (const int i : reductions)
      Line("t", i, ".Add(inner, ", Value(spec_.steps[i].operands[0]), ")");
    for (const size_t output : outputs) Store(output);
    if (tiling_.loops) {
      text_ += "  }\n";
      defined_ = defined_outside;
    }
    FinishReductions(reductions);
  }

  void DeclareTotals(int index) {
    const FusedStep& step = spec_.steps[index];
    std::string power;
    if (step.power == 0) {
      Define(step.operands[1]);
      power = absl::StrCat(", ", Value(step.operands[1]), ".value");
    }
    Line(absl::StrFormat(
        "Totals<%s, %s, %s, %s, %d, %d> t%d(a%s)", Spell(spec_.steps[step.operands[0]].dtype),
        Spell(step.dtype), Spell("ReductionRule::Term", step.term),
        Spell("ReductionRule::Combiner", step.combiner), step.power, step.averages, index, power));
  }

  void FinishReductions(const std::vector<int>& reductions) {
    for (const int i : reductions) Line("t", i, ".Share()");
    if (tiling_.splits) {
      for (size_t n = 0; n < reductions.size(); ++n) Line("t", reductions[n], ".Save(", n, ")");
      Line("if (!ArrivesLast(a)) return");
      for (size_t n = 0; n < reductions.size(); ++n)
        Line("t", reductions[n], ".TakeSaved(", n, ")");
    }
    for (const int i : reductions) {
      Line("const auto ", Value(i), " = t", i, ".Finish()");
      defined_[i] = true;
    }
  }

  void DefineLoadsOf(int index, std::vector<bool>& seen) {
    if (defined_[index] || seen[index]) return;
    seen[index] = true;
    if (spec_.steps[index].kind == Kind::kLoad) Define(index);
    for (const int operand : spec_.steps[index].operands) DefineLoadsOf(operand, seen);
  }

  void Define(int index) {
    if (defined_[index]) return;
    defined_[index] = true;
    const FusedStep& step = spec_.steps[index];
    std::vector<std::string> operands;
    for (const int operand : step.operands) {
      Define(operand);
      operands.push_back(Value(operand));
    }
    Line("const auto ", Value(index), " = ", Expression(step, operands));
  }

  std::string Expression(const FusedStep& step, const std::vector<std::string>& operands) const {
    if (step.kind == Kind::kLoad) {
      const KernelSpec::Operand& input = spec_.inputs[step.index];
      return absl::StrFormat("Load<%s>(a.views[%d], %s)", Layout(input), step.index,
                             IsInner(input.dims) ? "inner" : "team.ToRead()");
    }
    if (step.kind == Kind::kNumber)
      return absl::StrFormat("Constant<%s>(a.numbers[%d])", TypeOf(step.arithmetic), step.index);
    if (step.kind == Kind::kNormalize) {
      return absl::StrFormat("Row<%s, %s>(inner, %s).Normalized(a, %s.value)",
                             Spell("RowKind", step.row_kind), Spell(step.dtype), operands[0],
                             operands[1]);
    }
    return absl::StrFormat("Apply<%d, %s, %s, %s>(%s)", step.index, TypeOf(step.arithmetic),
                           Spell(step.common), Spell(step.dtype), absl::StrJoin(operands, ", "));
  }

  void Store(size_t index) {
    const KernelSpec::Operand& output = spec_.outputs[index];
    Define(output.step);
    Line(absl::StrFormat("Store<%s>(a.views[%d], %s, %s)", Layout(output),
                         spec_.inputs.size() + index,
                         IsInner(output.dims) ? "inner" : "team.ToWrite()", Value(output.step)));
  }

  std::string Layout(const KernelSpec::Operand& operand) const {
    return absl::StrCat(Spell(spec_.steps[operand.step].dtype), ", ", operand.dims, ", ",
                        Spell("Access", operand.access));
  }

  const KernelSpec& spec_;
  const Tiling& tiling_;
  std::vector<bool> defined_;
  std::string text_;
};

}  // namespace

std::string SourceOf(const KernelSpec& spec) { return SourceWriter(spec).Write(); }

}  // namespace kernelserve::jit
