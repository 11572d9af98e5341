#include "engine/ops/indexing/copy_pages.h"
#include "engine/ops/indexing/gather.h"
#include "engine/ops/table.h"

namespace kernelserve {

void AddIndexingOps(OpTable& table) {
  table.Add(Gather{.kind = Gather::kGather}, [](Gather& op) {
    return OpRow{
        .name = op.name(),
        .summary = "The entries of x along one axis, like NumPy's take",
        .fields = {Input("x", op.x, "Of any shape, or a packed weight", Content::kAny)
                       .Required("float16:64x4096"),
                   Indices("indices", op.indices, "Of any shape").Required("int32:16"),
                   Attribute("axis", op.axis, "If negative, from the end; default 0"),
                   DTypeChoice("out_dtype", op.out_dtype, "For a packed weight; default float32"),
                   Output("out", op.out,
                          "x's shape, with that of the indices in place of the axis")},
        .positional = {"x", "indices"},
        .example = "--x=float16:2x16x64 --indices=int32:4 --axis=1",
        .always_in_metrics = true,
        .reads_int64 = true};
  });
  table.Add(Gather{.kind = Gather::kEmbedding}, [](Gather& op) {
    return OpRow{
        .name = op.name(),
        .summary = "out = table[ids]",
        .fields = {Input("table", op.x, "[V, D], which may be a packed weight", Content::kAny)
                       .Required("float16:32000x512"),
                   Indices("ids", op.indices, "Of any shape").Required("int32:512"),
                   DTypeChoice("out_dtype", op.out_dtype, "For a packed weight; default float32"),
                   Output("out", op.out, "[..., D]")},
        .positional = {"table", "ids"},
        .example = "--table=float16:1000x64 --ids=int32:2x16",
        .always_in_metrics = true,
        .reads_int64 = true};
  });
  table.Add(CopyPages(), [](CopyPages& op) {
    return OpRow{
        .name = CopyPages::kName,
        .summary = "cache[dst_pages] = cache[src_pages], in place",
        .fields =
            {Update("cache", op.cache, "A pool of pages, of any dtype and layout").Required(),
             Indices("src_pages", op.src_pages, "[N]; a -1 in both lists is padding").Required(),
             Indices("dst_pages", op.dst_pages, "[N], each page at most once").Required(),
             Input("source", op.source, "Another pool, to read src_pages from", Content::kAsStored),
             Attribute("axis", op.axis, "The dimension that counts pages; default 0")},
        .positional = {"cache", "src_pages", "dst_pages"}};
  });
}

}  // namespace kernelserve
