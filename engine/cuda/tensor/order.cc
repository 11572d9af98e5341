// Recipes of the ops that sort, search or count.
#include <algorithm>

#include "engine/cuda/tensor/backends.h"
#include "engine/cuda/tensor/steps.h"
#include "engine/ops/elementwise/promotion.h"
#include "kernels/cuda/tensor/counting.h"
#include "kernels/cuda/tensor/scans.h"
#include "kernels/cuda/tensor/sorting.h"
#include "kernels/cuda/tensor/statistics.h"

namespace kernelserve::tensor_ops {
namespace {

int64_t* Int64s(const Tensor& tensor) { return static_cast<int64_t*>(tensor.data); }

void Rank(const Call& call, Steps& steps) {
  const bool takes_one = call.name() == "kthvalue", has_values = call.name() != "argsort";
  const unsigned along = 1U << call.axis(), of_outputs = takes_one ? 0 : along;
  const Tensor x = steps.Input(WithLast(call.first(), along));
  const Tensor places = steps.Output(WithLast(call[has_values ? "indices" : "out"], of_outputs));
  const LineShape shape = steps.Rows(x);
  steps.Queue(LaunchRanking,
              {.x = ElementsOf(x),
               .rows = shape.outer,
               .length = shape.length,
               .descending = call.flag("descending") || call.flag("largest"),
               .first = takes_one ? steps.Count(call.integer("k") - 1) : 0,
               .count = steps.Count(places.elements() / shape.outer),
               .values = has_values ? steps.Write(WithLast(call["out"], of_outputs)).data : nullptr,
               .places = Int64s(places)});
}

void SearchSorted(const Call& call, Steps& steps) {
  Promotion promotion;
  promotion.Add({call.first()});
  promotion.Add({call["input"], call.number("input")});
  const bool is_whole = IsInteger(promotion.result());
  const DType dtype = is_whole ? DType::kNone : promotion.result();
  const LineShape shape = steps.Rows(call.first());
  steps.Queue(
      LaunchSearch,
      {.sequences = steps.Read(call.first(), dtype),
       .values = call["input"].present()
                     ? steps.Read(call["input"], dtype)
                     : ElementsOf(steps.ScalarOf(call, "input", is_whole ? DType::kInt64 : dtype)),
       .sorter = steps.Indices(call["sorter"]),
       .out = steps.Write(call["out"]),
       .rows = shape.outer,
       .length = shape.length,
       .count = steps.Count(call["out"].elements() / shape.outer),
       .after_equals = call.flag("right") || call.choice("side") == "right"});
}

void Histc(const Call& call, Steps& steps) {
  const DType dtype = call.first().dtype;
  const Tensor counts = steps.Output(call["out"], DType::kInt64);
  Histogram histogram{.x = steps.Read(call.first()),
                      .count = steps.Count(call.first().elements()),
                      .bins = steps.Count(counts.elements()),
                      .least = static_cast<float>(Narrowed(dtype, call.real("min"))),
                      .most = static_cast<float>(Narrowed(dtype, call.real("max"))),
                      .counts = Int64s(counts)};
  const auto place_of = [&](Statistic::Kind kind) {
    auto* const place = steps.Take<int64_t>(1);
    steps.Queue(LaunchStatistic, {kind, histogram.x, {place}, {.length = histogram.count}});
    return place;
  };
  if (call.real("min") == call.real("max")) {
    histogram.place_of_least = place_of(Statistic::kArgmin);
    histogram.place_of_most = place_of(Statistic::kArgmax);
  }
  steps.Fill(counts);
  steps.Queue(LaunchHistogram, histogram);
}

void List(const Call& call, Steps& steps, Listing listing) {
  const int tiles = CeilDiv(listing.count, Listing::kTile);
  auto* const counts = steps.Take<int64_t>(tiles);
  auto* const running_counts = steps.Take<int64_t>(tiles);
  listing.listed = Int64s(steps.Output(call["count"]));
  if (tiles > 1) {
    listing.only_counts = true;
    listing.tile_counts = counts;
    steps.Queue(LaunchListing, listing);
    steps.Queue(LaunchScan,
                {.x = {counts, DType::kInt64}, .out = running_counts, .shape = {.length = tiles}});
  }
  listing.only_counts = false;
  listing.tile_counts = running_counts;
  steps.Queue(LaunchListing, listing);
}

void Nonzero(const Call& call, Steps& steps) {
  const Tensor& x = call.first();
  const Tensor out = steps.Output(call["out"]);
  steps.Fill(out, Number::Integer(-1));
  Listing listing{
      .x = steps.Read(x), .count = steps.Count(x.elements()), .out = out.data, .rank = x.rank()};
  std::ranges::transform(x.shape, listing.shape.begin(),
                         [&](int64_t size) { return steps.Count(size); });
  List(call, steps, listing);
}

void Unique(const Call& call, Steps& steps) {
  if (call.has("dim")) return steps.Refuse(Unsuited("takes no dim"));
  const Tensor& x = call.first();
  const int count = steps.Count(x.elements());
  const Tensor sorted = steps.Scratch(x.dtype, {count});
  auto* const places = steps.Take<int64_t>(count);
  steps.Queue(LaunchRanking, {.x = steps.Read(x),
                              .rows = 1,
                              .length = count,
                              .count = count,
                              .values = sorted.data,
                              .places = places});
  const Tensor out = steps.Output(call["out"]), repeats = steps.Output(call["counts"]);
  steps.Fill(out);
  steps.Fill(repeats);
  List(call, steps,
       {.x = ElementsOf(sorted),
        .count = count,
        .is_of_distinct = true,
        .out = out.data,
        .places = places,
        .inverse = Int64s(steps.Output(call["inverse_indices"])),
        .repeats = Int64s(repeats)});
}

constexpr Needs kAnyReal{.takes_float64 = true};

constexpr Recipe kRecipes[] = {
    {"sort argsort topk kthvalue", Rank, kAnyReal},
    {"searchsorted", SearchSorted, kAnyReal},
    {"histc", Histc},
    {"nonzero", Nonzero, kAnyReal},
    {"unique", Unique, kAnyReal},
};

}  // namespace

void AddOrderBackends(const CudaDevice& device, BackendList& list) {
  AddRecipes(kRecipes, device, list);
}

}  // namespace kernelserve::tensor_ops
