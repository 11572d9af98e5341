#include "engine/ops/elementwise/fused.h"

#include <algorithm>

#include "engine/core/status.h"
#include "engine/ops/table.h"

namespace kernelserve {
namespace {

constexpr std::array<absl::string_view, FusedElementwise::kMostOutputs> kOutputNames = {
    "out", "out1", "out2", "out3", "out4", "out5", "out6", "out7"};

int64_t StoredElements(const Tensor& tensor) { return WithoutBroadcast(tensor).elements(); }

// From the innermost. Those along which `lead` does not vary come last.
std::vector<int> MemoryOrder(const Tensor& lead) {
  std::vector<int> order;
  for (int dim = lead.rank() - 1; dim >= 0; --dim) {
    if (lead.shape[dim] != 1) order.push_back(dim);
  }
  std::ranges::stable_sort(order, {}, [&](int dim) {
    return lead.strides[dim] == 0 ? INT64_MAX : std::abs(lead.strides[dim]);
  });
  return order;
}

}  // namespace

void AddFusedElementwise(OpTable& table) {
  table.Add(FusedElementwise(), [](FusedElementwise& op) {
    OpRow row{.name = FusedElementwise::kName,
              .summary = "Elementwise ops, reductions and norms in one kernel",
              .fields = {Input("inputs", op.inputs, "All of one shape")},
              .is_fusion = true};
    for (size_t i = 0; i < op.outs.size(); ++i)
      row.fields.push_back(Output(kOutputNames[i], op.outs[i], "That shape, or 1 in places"));
    return row;
  });
}

unsigned VaryingDims(const Tensor& tensor) {
  unsigned dims = 0;
  for (int dim = 0; dim < tensor.rank(); ++dim)
    dims |= tensor.shape[dim] > 1 && tensor.strides[dim] != 0 ? 1U << dim : 0;
  return dims;
}

int64_t FusedElementwise::reduced_elements() const {
  int64_t count = 1;
  for (size_t dim = 0; dim < shape().size(); ++dim)
    count *= (reduced >> dim & 1) != 0 ? shape()[dim] : 1;
  return count;
}

absl::StatusOr<OutputSpecs> FusedElementwise::Describe() const {
  if (inputs.empty() || inputs.size() > kMostInputs || numbers.size() > kMostNumbers)
    return Invalid("it has ", inputs.size(), " inputs and ", numbers.size(), " numbers");
  for (const Tensor& input : inputs)
    KS_RETURN_IF_ERROR(RequireTable("inputs", input, input.dtype, {shape()}));
  OutputSpecs specs;
  for (const Result& result : results) {
    Dims sizes = shape();
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      if ((result.dims >> dim & 1) == 0) sizes[dim] = 1;
    }
    specs.push_back({kOutputNames.at(specs.size()), steps[result.step].dtype, std::move(sizes)});
  }
  return specs;
}

void FusedElementwise::AddResult(int step, const Tensor& view) {
  outs.at(results.size()) = WithoutBroadcast(view);
  results.push_back({step, VaryingDims(view)});
}

void FusedElementwise::Simplify() {
  const Dims sizes = shape();
  absl::InlinedVector<Tensor*, 8> tensors;
  for (Tensor& input : inputs) tensors.push_back(&input);
  for (size_t i = 0; i < results.size(); ++i)
    tensors.push_back(&(outs[i] = BroadcastTo(outs[i], sizes)));
  // Scattered writes cost more than scattered reads, but a reduction writes little.
  const auto first_out = tensors.begin() + std::ssize(inputs);
  const Tensor& lead =
      **std::ranges::max_element(reduced != 0 ? tensors.begin() : first_out, tensors.end(), {},
                                 [](const Tensor* tensor) { return StoredElements(*tensor); });

  Dims kept_dims;  // From the outermost, the innermost of each merged run.
  Dims merged;
  for (const int dim : MemoryOrder(lead)) {
    const auto continues = [&](const Tensor* tensor) {
      return tensor->strides[dim] == tensor->strides[kept_dims.front()] * merged.front();
    };
    if (!merged.empty() && (reduced >> dim & 1) == (reduced >> kept_dims.front() & 1) &&
        std::ranges::all_of(tensors, continues)) {
      merged.front() *= sizes[dim];
    } else {
      kept_dims.insert(kept_dims.begin(), dim);
      merged.insert(merged.begin(), sizes[dim]);
    }
  }
  const unsigned was_reduced = std::exchange(reduced, 0);
  for (size_t dim = 0; dim < kept_dims.size(); ++dim)
    reduced |= (was_reduced >> kept_dims[dim] & 1) << dim;
  if (merged.empty()) merged = {1};
  for (Tensor* tensor : tensors) {
    Dims strides(merged.size());
    std::ranges::transform(kept_dims, strides.begin(),
                           [&](int64_t dim) { return tensor->strides[dim]; });
    tensor->shape = merged;
    tensor->strides = std::move(strides);
  }
  for (const Result& result : std::exchange(results, {}))
    AddResult(result.step, outs[results.size()]);
}

FusedElementwise::Analysis FusedElementwise::Analyze() const {
  Analysis analysis;
  for (const FusedStep& step : steps) {
    unsigned dims = step.kind == FusedStep::Kind::kLoad ? VaryingDims(inputs[step.index]) : 0;
    int pass = 0;
    for (const int operand : step.operands) {
      dims |= analysis.dims[operand];
      pass = std::max(pass, analysis.pass[operand]);
    }
    if (step.kind == FusedStep::Kind::kReduce) {
      dims &= ~reduced;
      analysis.passes = std::max(analysis.passes, ++pass);
    } else if (step.kind == FusedStep::Kind::kNormalize) {
      dims |= reduced;
      analysis.normalizes = true;
    }
    analysis.dims.push_back(dims);
    analysis.pass.push_back(pass);
  }
  for (const Result& result : results) {
    if ((result.dims & reduced) != 0)
      analysis.passes = std::max(analysis.passes, analysis.pass[result.step] + 1);
  }
  return analysis;
}

}  // namespace kernelserve
