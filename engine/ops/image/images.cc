#include "engine/ops/image/images.h"

#include <algorithm>
#include <cstring>

namespace kernelserve::host {
namespace {

// A pool's stride is its kernel's size, unless it is given.
Dims StrideOf(const Call& call, const Dims& kernel) {
  return call.integers("stride").empty() ? kernel : call.integers("stride");
}

int64_t AlongOr(const Dims& values, int axis, int64_t otherwise) {
  return values.empty() ? otherwise : Along(values, axis);
}

}  // namespace

int RankInName(const Call& call) { return call.name()[call.name().size() - 2] - '0'; }

image::View ViewOf(const Tensor& tensor, int rank) {
  if (!tensor.present()) return {};
  const int channel = tensor.rank() - rank - 1;
  image::View view{.data = tensor.data,
                   .dtype = tensor.dtype,
                   .batch = channel == 0 ? 1 : static_cast<int>(tensor.shape[0]),
                   .channels = static_cast<int>(tensor.shape[channel]),
                   .batch_stride = channel == 0 ? 0 : tensor.strides[0],
                   .channel_stride = tensor.strides[channel]};
  int64_t stride_bits = view.batch > 1 ? view.batch_stride : 0;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t size = tensor.shape[channel + 1 + axis];
    view.size[3 - rank + axis] = static_cast<int>(size);
    view.strides[3 - rank + axis] = tensor.strides[channel + 1 + axis];
    if (size > 1) stride_bits |= tensor.strides[channel + 1 + axis];
  }
  view.has_runs = view.channel_stride == 1 && (stride_bits | view.channels) % 8 == 0 &&
                  reinterpret_cast<uintptr_t>(view.data) % 16 == 0;
  return view;
}

image::Triple TripleOf(const Dims& values, int rank, int otherwise) {
  image::Triple triple = {otherwise, otherwise, otherwise};
  for (int axis = 0; axis < rank; ++axis)
    triple[3 - rank + axis] = static_cast<int>(AlongOr(values, axis, otherwise));
  return triple;
}

Dims LastSizes(const Dims& shape, int rank) { return {shape.end() - rank, shape.end()}; }

Dims WithLastSizes(Dims shape, const Dims& sizes) {
  std::ranges::copy(sizes, shape.end() - std::ssize(sizes));
  return shape;
}

absl::Status RequireImageSizes(absl::string_view name, const Dims& shape, int rank) {
  double plane = 1;
  for (const int64_t size : LastSizes(shape, rank)) plane *= static_cast<double>(size);
  if (plane < 0x1p31 && std::ranges::max(shape) <= static_cast<int64_t>(kLargestImageSize))
    return absl::OkStatus();
  return Invalid(name, ".shape is ", ToString(shape),
                 "; each size must be at most 2^28, and a channel must have under 2^31 elements");
}

absl::Status RequireImages(const Call& call, const char* name, int rank) {
  const Tensor& images = call[name];
  if (images.rank() != rank + 1 && images.rank() != rank + 2) {
    return BadShape(
        call, name,
        absl::StrCat("send ", rank + 2, " dimensions, or ", rank + 1, " for one image"));
  }
  if (std::ranges::count(LastSizes(images.shape, rank), 0) > 0)
    return BadShape(call, name, "no size after the channels' may be 0");
  return RequireImageSizes(name, images.shape, rank);
}

absl::StatusOr<int> RequireBatch(const Call& call, const char* name, int least, int most) {
  const int rank = call[name].rank() - 2;
  if (rank < least || rank > most) {
    return BadShape(
        call, name,
        absl::StrCat("send [N, C, ...] with ", least + 2,
                     least < most ? absl::StrCat(" to ", most + 2) : "", " dimensions"));
  }
  KS_RETURN_IF_ERROR(RequireImages(call, name, rank));
  return rank;
}

absl::Status RequireOneForEachAxis(const Call& call, int rank,
                                   std::initializer_list<const char*> names) {
  for (const Argument& argument : call.spec().arguments) {
    const auto is_named = [&](const char* name) { return std::strcmp(name, argument.name) == 0; };
    if (std::ranges::none_of(names, is_named)) continue;
    const int64_t count = std::ssize(call.integers(argument.name));
    if (count == 1 || count == rank || (count == 0 && !argument.required)) continue;
    return Invalid(argument.name, " has ", count, " values; send 1",
                   rank > 1 ? absl::StrCat(" or ", rank) : "");
  }
  return absl::OkStatus();
}

Described OutImages(DType dtype, const Dims& shape, int rank) {
  KS_RETURN_IF_ERROR(RequireImageSizes("out", shape, rank));
  return Out(dtype, shape);
}

Dims InputSize(const Call& call) {
  const Tensor& input = call["input"];
  return input.present() ? LastSizes(input.shape, input.rank() - 2) : call.integers("input_size");
}

absl::StatusOr<Dims> CheckedInputSize(const Call& call) {
  if (call.has("input") == call.has("input_size"))
    return Invalid("give either input_size or input");
  if (call.has("input")) KS_RETURN_IF_ERROR(RequireBatch(call, "input", 1, 3).status());
  Dims size = InputSize(call);
  if (size.size() > 3) return Invalid("input_size has ", size.size(), " values; send 1 to 3");
  KS_RETURN_IF_ERROR(RequireImages(call, "dout", static_cast<int>(size.size())));
  KS_RETURN_IF_ERROR(RequireShape(call, "input", WithLastSizes(call["dout"].shape, size)));
  return size;
}

absl::StatusOr<Dims> CountWindows(const Call& call, const Dims& sizes, const Dims& kernel) {
  const bool rounds_up = call.flag("ceil_mode");
  Dims counts;
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    const int64_t stride = Along(StrideOf(call, kernel), axis);
    const int64_t padding = AlongOr(call.integers("padding"), axis, 0);
    const int64_t extent =
        (Along(kernel, axis) - 1) * AlongOr(call.integers("dilation"), axis, 1) + 1;
    const int64_t room = sizes[axis] + 2 * padding - extent + (rounds_up ? stride - 1 : 0);
    if (room < 0) {
      return Invalid("the kernel spans ", extent, " elements along axis ", axis,
                     " of the image, which has only ", sizes[axis] + 2 * padding,
                     " with its padding");
    }
    // No window starts in the padding at the end.
    const int64_t last = room / stride;
    counts.push_back(rounds_up && last * stride >= sizes[axis] + padding ? last : last + 1);
  }
  return counts;
}

image::Windows WindowsOf(const Call& call, const Dims& sizes, const Dims& counts,
                         const Dims& kernel) {
  const auto rank = static_cast<int>(sizes.size());
  return {.size = TripleOf(sizes, rank, 1),
          .count = TripleOf(counts, rank, 1),
          .kernel = TripleOf(kernel, rank, 1),
          .stride = TripleOf(StrideOf(call, kernel), rank, 1),
          .padding = TripleOf(call.integers("padding"), rank, 0),
          .dilation = TripleOf(call.integers("dilation"), rank, 1),
          .is_adaptive = kernel.empty()};
}

// The channel varies slowest, which SumInto relies on.
void ForEachRow(const image::View& sites, int64_t work_at_site, ForEach for_each, RowBody body) {
  if (sites.elements() == 0) return;
  const int rows = sites.size[0] * sites.size[1];
  for_each(int64_t{sites.channels} * sites.batch * rows, sites.size[2] * work_at_site,
           [&](int64_t item) {
             const int64_t plane = item / rows;
             const auto row = static_cast<int>(item % rows);
             body({static_cast<int>(plane % sites.batch), static_cast<int>(plane / sites.batch),
                   image::Triple{row / sites.size[1], row % sites.size[1], 0}});
           });
}

void SumInto(const image::View& out, ForEach for_each,
             absl::FunctionRef<void(const image::View& sums, ForEach by_channel)> add) {
  std::vector<double> memory(out.elements());
  const image::View sums = out.Dense(DType::kFloat64, memory.data(), /*channels_last=*/false);
  add(sums, [&](int64_t count, int64_t work, absl::FunctionRef<void(int64_t)> body) {
    const int64_t each = count / out.channels;
    for_each(out.channels, each * work, [&](int64_t channel) {
      for (int64_t item = 0; item < each; ++item) body(channel * each + item);
    });
  });
  RunFormula(image::Copy{sums, out}, for_each, 1);
}

}  // namespace kernelserve::host
