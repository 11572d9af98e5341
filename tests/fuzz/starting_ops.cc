#include "tests/fuzz/starting_ops.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "absl/strings/str_split.h"
#include "client/cpp/tensor.h"
#include "client/kernelctl/files/tensor_source.h"
#include "client/kernelctl/ops/op_flags.h"
#include "engine/ops/op.h"
#include "engine/wire/tensor.h"
#include "tests/support/must.h"

namespace kernelserve {
namespace {

using Tensors = std::vector<std::pair<std::string, v1::Tensor>>;

v1::Tensor Zeros(client::Shape shape, v1::Dtype dtype = v1::DTYPE_FLOAT32) {
  const std::string bytes(client::DenseBytes(dtype, shape).value(), '\0');
  return client::InlineTensor(dtype, shape, client::AsBytes(bytes));
}

v1::Tensor Ints(const std::vector<int32_t>& values, int64_t rows = 0) {
  const int64_t count = std::ssize(values);
  return client::InlineTensor(v1::DTYPE_INT32,
                              rows == 0 ? std::vector{count} : std::vector{rows, count / rows},
                              client::AsBytes(values));
}

Tensors operator+(Tensors some, const Tensors& more) {
  some.insert(some.end(), more.begin(), more.end());
  return some;
}

// `options` are in protobuf's text format.
v1::Op OpOf(const std::string& kind, const Tensors& tensors, const std::string& options = "") {
  std::string text = kind + " {" + options;
  for (const auto& [name, tensor] : tensors)
    text += " " + name + " {" + tensor.ShortDebugString() + "}";
  v1::Op op;
  if (!google::protobuf::TextFormat::ParseFromString(text + "}", &op))
    throw std::invalid_argument(text);
  return op;
}

std::vector<v1::Op> AttentionOps(const std::string& resident_id) {
  const auto pool = [&](uint64_t offset) {
    v1::Tensor tensor = client::TensorSpec(v1::DTYPE_FLOAT32, {4, 2, 1, 4});
    tensor.set_resident_id(resident_id);
    tensor.set_offset(offset);
    return tensor;
  };
  const v1::Tensor rows = Zeros({2, 2, 1, 4}), packed_rows = Zeros({4, 1, 4});
  const v1::Tensor lse = Zeros({2, 1, 2}), starts = Ints({0, 1, 4});
  const Tensors dense = {{"q", rows}, {"k", rows}, {"v", rows}};
  const Tensors pages = {{"block_table", Ints({3, 1, 0, 2}, 2)}, {"seqused_kv", Ints({2, 1})}};
  const Tensors caches = pages + Tensors{{"k_cache", pool(0)}, {"v_cache", pool(4096)}};
  const Tensors masks = {{"bias", Zeros({2, 1, 2, 2})},
                         {"block_mask", Zeros({1, 1, 1, 1}, v1::DTYPE_BOOL)},
                         {"prefix_lens", Ints({1, 0})},
                         {"sinks", Zeros({1})}};
  return {
      OpOf("attention", dense + masks, "causal: true return_lse: true"),
      OpOf("attention", pages + Tensors{{"q", rows}, {"k", pool(0)}, {"v", pool(4096)}}),
      OpOf("attention",
           {{"q", packed_rows},
            {"k", packed_rows},
            {"v", packed_rows},
            {"cu_seqlens_q", starts},
            {"cu_seqlens_kv", starts}},
           "layout: LAYOUT_THD"),
      OpOf("attention_backward",
           dense + masks + Tensors{{"out", rows}, {"dout", rows}, {"lse", lse}}),
      OpOf("merge_attention", {{"outs", rows}, {"outs", rows}, {"lses", lse}, {"lses", lse}}),
      OpOf("append_kv", caches + Tensors{{"k", rows}, {"v", rows}}),
      OpOf("copy_pages",
           {{"cache", pool(0)}, {"src_pages", Ints({0, 1, -1})}, {"dst_pages", Ints({1, 3, -1})}}),
      OpOf("append_kv",
           caches + Tensors{{"k", packed_rows}, {"v", packed_rows}, {"cu_seqlens_q", starts}}),
      OpOf("rope", caches + Tensors{{"x", rows},
                                    {"k", rows},
                                    {"v", rows},
                                    {"positions", Ints({0, 1})},
                                    {"cos", Zeros({2, 2})},
                                    {"sin", Zeros({2, 2})}}),
  };
}

std::vector<v1::Op> GemmOps(const v1::Tensor& weight, const v1::Tensor& experts) {
  const Tensors groups = {{"a", Zeros({4, 32})}, {"offsets", Ints({0, 1, 4})}};
  return {
      OpOf("gemm", {{"a", Zeros({2, 32})}, {"b", weight}}, "trans_b: true"),
      OpOf("unpack_weight", {{"weight", weight}}),
      OpOf("unpack_weight", {{"weight", experts}}),
      OpOf("grouped_gemm", groups + Tensors{{"b", experts}}, "trans_b: true"),
      OpOf("grouped_gemm", groups + Tensors{{"b", Zeros({2, 32, 4})},
                                            {"order", Ints({2, 0, 3, 1})},
                                            {"weights", Zeros({2, 2})}}),
  };
}

// Their rows' examples are not valid once they are made small, and filled with zeros.
std::vector<v1::Op> OpsWithNoSmallExample() {
  const std::vector<float> entries = {2, 1, 1, 2};
  const v1::Tensor definite =
      client::InlineTensor(v1::DTYPE_FLOAT32, {1, 2, 2}, client::AsBytes(entries));
  const v1::Tensor windows = Zeros({1, 2, 2, 2});
  return {
      OpOf("cat", {{"tensors", Zeros({2, 4})}, {"tensors", Zeros({1, 4})}}),
      OpOf("segment_reduce", {{"data", Zeros({4, 2})}, {"lengths", Ints({1, 0, 3})}},
           "reduce: COMBINER_MAX"),
      OpOf("gated_activation_backward", {{"dout", Zeros({2, 4})}, {"gate", Zeros({2, 8})}}),
      OpOf("convolution_backward",
           {{"dout", windows}, {"input", Zeros({1, 2, 3, 3})}, {"weight", Zeros({2, 2, 2, 2})}}),
      OpOf("fold", {{"input", Zeros({2, 8, 4})}}, "output_size: 3 kernel_size: 2"),
      OpOf("avg_pool_backward", {{"dout", windows}}, "input_size: [4, 4] kernel_size: 2"),
      OpOf("cholesky", {{"A", definite}}),
      OpOf("lu_factor", {{"A", definite}}),
      OpOf("solve", {{"A", definite}, {"B", Zeros({1, 2, 3})}}),
  };
}

}  // namespace

std::vector<v1::Op> StartingOps(const std::string& resident_id, const v1::Tensor& weight,
                                const v1::Tensor& experts) {
  std::vector<v1::Op> ops = AttentionOps(resident_id);
  for (v1::Op& op : GemmOps(weight, experts)) ops.push_back(std::move(op));
  for (v1::Op& op : OpsWithNoSmallExample()) ops.push_back(std::move(op));
  ops.push_back(OpOf("sample", {{"logits", Zeros({2, 3, 4})},
                                {"draft_tokens", Ints({1, 3, 0, -1}, 2)},
                                {"history", Ints({0, 1, 2, 3}, 2)}}));
  ops.push_back(OpOf("sample",
                     {{"logits", Zeros({2, 4})},
                      {"temperatures", Zeros({2})},
                      {"top_ks", Ints({2, -1})},
                      {"logit_bias_ids", Ints({1, 3, 0, -1}, 2)},
                      {"logit_bias_values", Zeros({2, 2})}},
                     "skip_bad_rows: true seed: 7 unseeded_rows: 1"));
  return ops;
}

v1::Op ExampleOp(const std::string& name) {
  v1::Op op = ctl::EmptyOp(name);
  const OpRow& row = FindOp(name)->row();
  for (const absl::string_view flag : absl::StrSplit(row.example, ' ')) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(flag.substr(2), '=');
    const auto& [field, text] = parts;
    if (std::ranges::find(row.fields, field, &Field::name)->kind == Field::Kind::kAttribute) {
      Must(ctl::SetOption(op, field, text));
    } else if (ctl::IsSpeltAsNumber(text)) {
      *ctl::MutableTensor(op, field).mutable_number() = Must(ctl::ParseNumber(text));
    } else {
      Tensor layout = Must(ctl::TensorSource::Open(text, Content::kAny, DType::kNone)).layout();
      for (int64_t& size : layout.shape) size = std::min<int64_t>(size, 8);
      ctl::MutableTensor(op, field) = Zeros(layout.shape, ToWire(layout.dtype));
    }
  }
  return op;
}

v1::PackWeightOp PackingOf(const std::vector<int64_t>& shape) {
  v1::PackWeightOp op;
  op.set_format(v1::WEIGHT_FORMAT_INT8);
  op.mutable_shape()->Assign(shape.begin(), shape.end());
  *op.mutable_weight() = Zeros(shape, v1::DTYPE_INT8);
  *op.mutable_weight_scale() = Zeros({1});
  return op;
}

}  // namespace kernelserve
