#include "tests/jit/drawn_program.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <thread>

#include "engine/ops/elementwise/conversions.h"
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/norm/normalize.h"
#include "engine/ops/reduction/reduction.h"

namespace kernelserve {

DrawnProgram::DrawnProgram(uint64_t seed, int64_t most_elements) : generator_(seed) {
  constexpr int64_t kSizes[] = {1, 2, 3, 8, 12, 49, 64, 96, 197, 768, 1001, 4096, 20000, 70001};
  Dims shape;
  for (int64_t left = most_elements, tries = 2 + Below(5); tries > 0 && shape.size() < 4; --tries) {
    const int64_t size = kSizes[Below(std::ssize(kSizes))];
    if (size > left) continue;
    shape.insert(shape.begin() + Below(std::ssize(shape) + 1), size);
    left /= size;
  }
  if (shape.empty()) shape = {most_elements};
  for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
    if (Below(2) == 0) usual_dim_.push_back(dim);
  }
  if (Below(3) == 0) usual_dim_ = {-1};

  Tensor x = Input(AnyFloat(), shape);
  for (int64_t count = 2 + Below(7); count > 0; --count) {
    floats_.push_back(x);
    if (Below(10) == 0) Add(Elementwise::Named("abs", {Input(AnyFloat(), {5})}));
    x = AddAny(Below(6) == 0 ? Rearranged(x) : x);
  }
  if (x.rank() > 0 && x.shape.back() > 8 && Below(4) == 0) {
    Normalize norm{.kind = static_cast<RowKind>(Below(3)), .x = x};
    if (norm.kind != RowKind::kSoftmax) {
      if (Below(3) != 0) norm.weight = Input(AnyFloat(), {x.shape.back()});
      if (Below(2) == 0) norm.bias = Input(x.dtype, {x.shape.back()});
      if (Below(3) == 0) norm.residual = Input(x.dtype, x.shape);
    }
    Add(norm);
  }
  SetLifetimes();
}

DType DrawnProgram::AnyFloat() {
  return std::array{DType::kFloat32, DType::kFloat16, DType::kBFloat16}[Below(3)];
}

Tensor DrawnProgram::Input(DType dtype, const Dims& shape) {
  Dims stored = shape;
  const bool transposes = shape.size() > 1 && Below(6) == 0;
  const int64_t other = transposes ? Below(std::ssize(shape) - 1) : 0;
  if (transposes) std::swap(stored[other], stored.back());
  if (!stored.empty() && Below(6) == 0) stored.back() = RoundUp<int64_t>(stored.back(), 8);
  Tensor view = buffers_.emplace_back(HostTensor(dtype, stored)).memory.view();
  FillRandom(view, generator_());
  if (transposes) std::swap(view.strides[other], view.strides.back());
  view.shape = shape;
  return view;
}

// What x may be combined with.
Tensor DrawnProgram::Partner(const Tensor& x) {
  for (int tries = 0; tries < 2; ++tries) {
    const Tensor& earlier = floats_[Below(std::ssize(floats_))];
    const auto broadcast = [](int64_t a, int64_t b) { return a == b || a == 1 || b == 1; };
    if (earlier.data != x.data && std::ranges::equal(x.shape, earlier.shape, broadcast) &&
        (x.elements() % earlier.elements() == 0 || earlier.elements() % x.elements() == 0) &&
        (std::ranges::equal(x.shape, earlier.shape, std::less_equal()) ||
         std::ranges::equal(x.shape, earlier.shape, std::greater_equal())))
      return earlier;
  }
  Dims shape = x.shape;
  for (int64_t& size : shape) size = Below(4) == 0 ? 1 : size;
  const Tensor input = Input(Below(3) == 0 ? AnyFloat() : x.dtype, shape);
  return Below(4) == 0 ? Add(Elementwise::Named("neg", {input})) : input;
}

Tensor DrawnProgram::Rearranged(Tensor x) {
  if (x.rank() < 2) return x;
  const int64_t dim = Below(x.rank() - 1);
  switch (Below(4)) {
    case 0:
      std::swap(x.strides[dim], x.strides.back());
      std::swap(x.shape[dim], x.shape.back());
      return x;
    case 1:  // The same elements, under sizes that may not divide the old ones.
      if (!x.IsDense()) return x;
      std::swap(x.shape[dim], x.shape.back());
      return Tensor::Dense(x.dtype, x.shape, x.data);
    case 2:
      x.shape[dim] = (x.shape[dim] + 1) / 2;
      return x;
    default:
      x.data = Advanced(x.data, x.dtype, (x.shape[dim] - 1) * x.strides[dim]);
      x.strides[dim] *= -1;
      return x;
  }
}

Tensor DrawnProgram::Add(Op op) {
  for (const OutputSpec& spec : OutputSpecs(Describe(op).value())) {
    buffers_.push_back({HostTensor(spec.dtype, spec.shape), static_cast<int>(ops_.size())});
    *FindOperand(op, spec.name) = buffers_.back().memory.view();
  }
  return *FindOperand(ops_.emplace_back(std::move(op)).op, "out");
}

Tensor DrawnProgram::AddAny(const Tensor& x) {
  switch (Below(9)) {
    case 0:
      return Add(Elementwise::Named(std::array{"abs", "relu", "neg", "floor"}[Below(4)], {x}));
    case 1:
      return Add(Cast{.x = x, .out_dtype = AnyFloat()});
    case 2: {
      Elementwise op = Elementwise::Named(std::array{"div", "add"}[Below(2)], {x});
      op.inputs[1].number = Number::Real(1.7);
      return Add(op);
    }
    case 3: {
      const Tensor other = Partner(x);
      const Tensor flags = Add(Elementwise::Named("gt", {x, other}));
      return Add(Elementwise::Named("where", {flags, other, x}));
    }
    case 4:
    case 5:
      return AddReduction(x);
    default: {
      const char* name = std::array{"add", "subtract", "multiply", "maximum"}[Below(4)];
      return Add(Elementwise::Named(name, {x, Partner(x)}));
    }
  }
}

// The values are made whole numbers first, so that their sum is the same in any order.
Tensor DrawnProgram::AddReduction(const Tensor& x) {
  using enum Reduction::Kind;
  const auto kind = std::array{kSum, kMean, kAmax, kAmin, kVectorNorm, kCountNonzero}[Below(6)];
  const bool picks = kind == kAmax || kind == kAmin;
  Reduction op{.kind = kind,
               .input = picks ? x : Add(Elementwise::Named("round", {x})),
               .dim = Below(5) == 0 ? Dims{Below(x.rank())} : usual_dim_,
               .keepdim = true};
  Tensor result = Add(op);
  if (kind == kCountNonzero) result = Add(Cast{.x = result, .out_dtype = DType::kFloat32});
  return Below(3) == 0 ? result : Add(Elementwise::Named("subtract", {x, result}));
}

size_t DrawnProgram::BufferOf(const Tensor& tensor) const {
  return std::ranges::find_if(
             buffers_,
             [&](const Buffer& buffer) { return MayOverlap(buffer.memory.view(), tensor); }) -
         buffers_.begin();
}

void DrawnProgram::SetLifetimes() {
  for (size_t i = 0; i < ops_.size(); ++i) {
    for (const Operand& operand : Operands(ops_[i].op)) {
      const int maker = buffers_[BufferOf(*operand.tensor)].made_by;
      if (maker >= 0 && operand.role == Role::kInput) ops_[maker].lifetime = i - maker;
    }
  }
  for (ProgramOp& part : ops_) {
    if (Below(6) == 0) part.lifetime = ProgramOp::kOutlastsProgram;
  }
}

DrawnProgram::Placed DrawnProgram::PlaceOn(Device& device) const {
  Placed placed{ops_};
  const Place place = device.info().place;
  for (const Buffer& buffer : buffers_) {
    const Tensor& from = buffer.memory.view();
    void* const data = placed.memory.emplace_back(device.Allocate(from.bytes()).value()).get();
    EXPECT_EQ(device.Copy(from, Tensor::Dense(from.dtype, from.shape, data, place)),
              absl::OkStatus());
  }
  EXPECT_EQ(device.Synchronize(), absl::OkStatus());
  for (ProgramOp& part : placed.ops) {
    for (const Operand& operand : Operands(part.op)) {
      Tensor& tensor = *operand.tensor;
      const size_t index = BufferOf(tensor);
      tensor.data =
          placed.memory[index].get() + (static_cast<char*>(tensor.data) -
                                        static_cast<char*>(buffers_[index].memory.view().data));
      tensor.place = place;
    }
  }
  return placed;
}

std::string DrawnProgram::Difference(Device& device, const Placed& got, const Placed& want) const {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const int maker = buffers_[i].made_by;
    if (maker >= 0 && ops_[maker].lifetime != ProgramOp::kOutlastsProgram) continue;
    const Tensor& like = buffers_[i].memory.view();
    const auto fetch = [&](const Placed& placed) {
      HostTensor copy(like.dtype, like.shape);
      const Tensor from =
          Tensor::Dense(like.dtype, like.shape, placed.memory[i].get(), device.info().place);
      EXPECT_EQ(device.Copy(from, copy.view()), absl::OkStatus());
      return copy;
    };
    const HostTensor left = fetch(got);
    const HostTensor right = fetch(want);
    EXPECT_EQ(device.Synchronize(), absl::OkStatus());
    if (std::memcmp(left.view().data, right.view().data, like.bytes()) == 0) continue;
    const bool is_norm = maker >= 0 && Is<Normalize>(ops_[maker].op);
    const double last_place = like.dtype == DType::kBFloat16  ? 0x1p-7
                              : like.dtype == DType::kFloat16 ? 0x1p-10
                                                              : 0;
    const double floor = is_norm && Name(ops_[maker].op) == "softmax" ? 1e-7 : 1e-5;
    for (int64_t element = 0; element < like.elements(); ++element) {
      const double a = left.view().Load(element);
      const double b = right.view().Load(element);
      if (a == b || (std::isnan(a) && std::isnan(b)) ||
          (is_norm && std::abs(a - b) <= (last_place + 1e-5) * std::abs(b) + floor))
        continue;
      return absl::StrCat("op ", maker, " gave ", a, " for ", b, " at element ", element);
    }
  }
  return {};
}

std::string DrawnProgram::ToString() const {
  std::string text;
  for (const ProgramOp& part : ops_) {
    absl::StrAppend(&text, "\n", Name(part.op));
    for (const Operand& operand : Operands(part.op)) {
      const Tensor& tensor = *operand.tensor;
      absl::StrAppend(&text, " #", BufferOf(tensor), ":", Name(tensor.dtype),
                      kernelserve::ToString(tensor.shape), kernelserve::ToString(tensor.strides));
    }
  }
  return text;
}

double ExpectProgramsToEqualTheirParts(Engine& engine, absl::string_view fusing_backend,
                                       absl::string_view backend_of_parts, int draws,
                                       int64_t most_elements) {
  struct Trial {
    DrawnProgram drawn;
    DrawnProgram::Placed placed;
    std::optional<Program> program;
  };
  Device& device = engine.device();
  Scratchpad workspace(device, 1 << 28);
  UndoLog undo_log(engine, [](int /*fd*/, int64_t /*bytes*/) { return absl::OkStatus(); });
  const auto first_seed = static_cast<uint64_t>(GTEST_FLAG_GET(random_seed));
  std::deque<Trial> trials;
  double fused = 0;
  double all = 0;
  for (int started = 0, done = 0; done < draws; ++done, trials.pop_front()) {
    // Later programs' kernels compile meanwhile.
    for (; started < std::min(done + 8, draws); ++started) {
      Trial& trial = trials.emplace_back(DrawnProgram(first_seed + started, most_elements));
      trial.placed = trial.drawn.PlaceOn(device);
      for (ProgramOp& part : trial.placed.ops) part.options.warm_up = true;
      trial.program.emplace(engine, workspace, undo_log, trial.placed.ops).Ready();
    }
    auto& [drawn, placed, program] = trials.front();
    SCOPED_TRACE(absl::StrCat("draw ", first_seed + done, drawn.ToString()));
    const DrawnProgram::Placed parts = drawn.PlaceOn(device);
    for (const ProgramOp& part : parts.ops)
      EXPECT_EQ(engine.Run(part.op, {std::string(backend_of_parts)}).status, absl::OkStatus());
    while (!program->Ready()) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    for (int run = 0; run < 2; ++run) {  // The second is a graph's replay.
      const absl::Status status = program->RunAll(/*careful=*/false, {}).status;
      EXPECT_EQ(status, absl::OkStatus());
      if (IsDeviceLost(status)) return 0;
    }
    EXPECT_EQ(drawn.Difference(device, placed, parts), "");
    for (const RunReport& report : program->reports()) {
      fused += report.backend == fusing_backend ? 1 : 0;
      ++all;
      for (const Fallback& fallback : report.fallbacks) {
        if (fallback.backend != fusing_backend) continue;
        EXPECT_EQ(fallback.cause, FallbackCause::kUnsuited) << fallback.reason;
      }
    }
  }
  return fused / all;
}

}  // namespace kernelserve
