// torchvision's ops on boxes.
#include <algorithm>
#include <numeric>

#include "engine/ops/image/run_sampler.h"

namespace kernelserve::host {
namespace {

constexpr int kRank = 2;

absl::Status RequireBoxes(const Call& call, int64_t columns) {
  const Tensor& boxes = call["boxes"];
  if (boxes.rank() == 2 && boxes.shape[1] == columns && boxes.shape[0] <= int64_t{1} << 24)
    return absl::OkStatus();
  return BadShape(call, "boxes", absl::StrCat("send [K, ", columns, "], with K at most 2^24"));
}

Described DescribeRegions(const Call& call) {
  KS_RETURN_IF_ERROR(RequireBatch(call, "input", kRank, kRank).status());
  KS_RETURN_IF_ERROR(RequireBoxes(call, 5));
  KS_RETURN_IF_ERROR(RequireOneForEachAxis(call, kRank, {"output_size"}));
  const Dims& size = call.integers("output_size");
  return OutImages(call.first().dtype,
                   {call["boxes"].shape[0], call.first().shape[1], Along(size, 0), Along(size, 1)},
                   kRank);
}

Described DescribeGradient(const Call& call) {
  KS_RETURN_IF_ERROR(RequireBatch(call, "dout", kRank, kRank).status());
  KS_RETURN_IF_ERROR(RequireBoxes(call, 5));
  const Tensor& dout = call.first();
  const Dims& shape = call.has("input") ? call["input"].shape : call.integers("input_size");
  if (shape.size() != 4 || shape[2] == 0 || shape[3] == 0)
    return Invalid("the input's shape is ", ToString(shape), "; it must be [N, C, H, W]");
  KS_RETURN_IF_ERROR(
      RequireShape(call, "dout", {call["boxes"].shape[0], shape[1], dout.shape[2], dout.shape[3]}));
  return OutImages(dout.dtype, shape, kRank);
}

image::View ImagesOf(const Call& call) {
  return ViewOf(call[call.has("dout") ? "out" : "input"], kRank);
}
image::View BinsOf(const Call& call) {
  return ViewOf(call[call.has("dout") ? "dout" : "out"], kRank);
}

template <typename Real>
image::Regions<Real> RegionsOf(const Call& call, ErrorRecord* errors) {
  const image::View images = ImagesOf(call);
  return {ViewOf(call["boxes"], 0),
          images.batch,
          images.size,
          BinsOf(call).size,
          static_cast<Real>(call.real("spatial_scale")),
          errors};
}

void RunAlign(const Call& call, ForEach for_each, ErrorRecord& errors) {
  WithCoordinateType(call, [&]<typename Real>(Real /*type*/) {
    RunSampler(call, RegionSamplingOf<Real>(call, &errors), for_each);
  });
}

void RunPool(const Call& call, ForEach for_each, ErrorRecord& errors) {
  WithCoordinateType(call, [&]<typename Real>(Real /*type*/) {
    image::RegionPool<Real> formula = RegionPoolOf<Real>(call, &errors);
    if (!call.has("dout")) return RunFormula(formula, for_each, 16);
    SumInto(ImagesOf(call), for_each, [&](const image::View& sums, ForEach by_channel) {
      formula.sums = sums;
      RunFormula(formula, by_channel, 16);
    });
  });
}

absl::Status ExplainBox(const Call& call, int64_t box, int32_t fault) {
  if (fault == image::kFarCorner)
    return Invalid("boxes[", box, "] has a corner that is not finite, or is past 2^24 once scaled");
  return Invalid("boxes[", box, ", 0] names no image; it must be 0 or more, and below ",
                 ImagesOf(call).batch);
}

// Boxes whose corners are spread over the image, in order.
void MakeBoxes(const Call& call) {
  const Line boxes(call["boxes"]);
  const image::View images = ImagesOf(call);
  for (int64_t i = 0; i < boxes.size(); ++i) {
    const int64_t column = i % 5;
    const double half = images.size[column % 2 == 1 ? 2 : 1] / 2.0;
    const double place = (static_cast<double>(i * 7919 % 101) / 101 + (column > 2 ? 1 : 0)) * half;
    boxes.Set(i, column == 0 ? static_cast<double>(i / 5 % std::max(images.batch, 1)) : place);
  }
}

// As if each box were the whole image.
double CountRegionFlops(const Call& call) {
  const image::View bins = BinsOf(call);
  const auto ratio = static_cast<double>(call.integer("sampling_ratio"));
  if (ratio > 0) return 32 * static_cast<double>(bins.elements()) * ratio * ratio;
  return 8.0 * bins.batch * bins.channels * static_cast<double>(image::Volume(ImagesOf(call).size));
}

Described DescribeNms(const Call& call) {
  KS_RETURN_IF_ERROR(RequireBoxes(call, 4));
  const int64_t boxes = call.first().shape[0];
  KS_RETURN_IF_ERROR(RequireShape(call, "scores", {boxes}));
  return OutputSpecs{{"out", DType::kInt64, {boxes}}, {"count", DType::kInt64, {}}};
}

void RunNms(const Call& call, ForEach /*for_each*/) {
  const Line scores(call["scores"]), out(call["out"]);
  const image::View boxes = ViewOf(call.first(), 0);
  const double threshold = call.real("iou_threshold");
  std::vector<int> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order,
                    [&](int a, int b) { return image::Precedes(scores[a], a, scores[b], b); });
  out.Fill(Number::Integer(0));
  WithCoordinateType(call, [&]<typename Real>(Real /*type*/) {
    std::vector<image::Corners<Real>> kept;
    for (const int box : order) {
      const auto corners = image::Corners<Real>::Of(boxes, box);
      const auto hides = [&](const image::Corners<Real>& better) {
        return better.IntersectionOverUnion(corners) > threshold;
      };
      if (std::ranges::any_of(kept, hides)) continue;
      out.Set(std::ssize(kept), int64_t{box});
      kept.push_back(corners);
    }
    Line(call["count"]).Set(0, int64_t{std::ssize(kept)});
  });
}

constexpr Argument kFeatures = FloatTensor("input", "[N, C, H, W]").Required(kExampleImages[2]);
constexpr Argument kBoxes =
    FloatTensor("boxes", "[K, 5]: an image's place in the batch, then x1, y1, x2 and y2")
        .Required("float32:6x5");
constexpr Argument kBins =
    PerAxis("output_size", "How many bins a box is cut into", 1).Required("7");
constexpr Argument kScale = Real("spatial_scale", "Multiplies the corners").Default(1);
constexpr Argument kRatio =
    Integer("sampling_ratio",
            "Samples along each side of a bin; if not above 0, one for each pixel")
        .Default(-1)
        .Within(-kInf, 256);
constexpr Argument kAligned = Flag("aligned", "Pixels have their centres at halves");
constexpr Argument kDout = Dout("float32:6x8x7x7");
constexpr Argument kOut = Result("out", "[K, C, ...]");

constexpr std::initializer_list<Argument> kAlign = {kFeatures, kBoxes,   kBins, kScale,
                                                    kRatio,    kAligned, kOut};
constexpr std::initializer_list<Argument> kPool = {kFeatures, kBoxes, kBins, kScale, kOut};
constexpr std::initializer_list<Argument> kAlignGradient = {
    kDout,
    kBoxes,
    PerAxis("input_size", "The input's whole shape", 0).Required("2,8,32,32"),
    kScale,
    kRatio,
    kAligned,
    kInputGradient};
constexpr std::initializer_list<Argument> kPoolGradient = {kDout, kFeatures.LikeFirst(), kBoxes,
                                                           kScale, kInputGradient};

constexpr Spec OnBoxes(const char* name, const char* summary,
                       std::initializer_list<Argument> arguments, decltype(Spec::describe) describe,
                       decltype(Spec::try_run) run) {
  return {.name = name,
          .summary = summary,
          .arguments = arguments,
          .describe = describe,
          .more_flops = CountRegionFlops,
          .try_run = run,
          .explain = ExplainBox,
          .make_plausible = MakeBoxes};
}

constexpr Spec kSpecs[] = {
    OnBoxes("roi_align", "The mean of bilinear samples in each bin of each box", kAlign,
            DescribeRegions, RunAlign),
    OnBoxes("roi_pool", "The largest pixel in each bin of each box", kPool, DescribeRegions,
            RunPool),
    OnBoxes("roi_align_backward", "The gradient of roi_align", kAlignGradient, DescribeGradient,
            RunAlign),
    OnBoxes("roi_pool_backward", "The gradient of roi_pool", kPoolGradient, DescribeGradient,
            RunPool),
    {"nms",
     "Non-maximum suppression: keeps each box that overlaps no kept box with a higher score",
     {FloatTensor("boxes", "[K, 4]: x1, y1, x2 and y2").Required("float32:256x4"),
      FloatTensor("scores", "[K]").Required("float32:256"),
      Real("iou_threshold", "The most intersection over union that is no overlap").Required("0.5"),
      Result("out", "int64 [K]: the kept boxes by falling score, and then zeros"),
      Result("count", "int64: how many are kept")},
     DescribeNms,
     RunNms,
     nullptr,
     [](const Call& call) { return 8 * std::pow(static_cast<double>(call.first().shape[0]), 2); }},
};

}  // namespace

template <typename Real>
image::Resample<image::RegionSampling<Real>> RegionSamplingOf(const Call& call,
                                                              ErrorRecord* errors) {
  const auto ratio = static_cast<int>(std::max<int64_t>(call.integer("sampling_ratio"), 0));
  return {
      ImagesOf(call), BinsOf(call), {RegionsOf<Real>(call, errors), ratio, call.flag("aligned")}};
}
template image::Resample<image::RegionSampling<float>> RegionSamplingOf(const Call&, ErrorRecord*);

template <typename Real>
image::RegionPool<Real> RegionPoolOf(const Call& call, ErrorRecord* errors) {
  return {ViewOf(call["input"], kRank), BinsOf(call), {}, RegionsOf<Real>(call, errors)};
}
template image::RegionPool<float> RegionPoolOf(const Call&, ErrorRecord*);

std::span<const Spec> RegionSpecs() { return kSpecs; }

}  // namespace kernelserve::host
