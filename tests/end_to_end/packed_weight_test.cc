// What keeps a packed weight's bytes safe.
#include "tests/end_to_end/any_device.h"

namespace kernelserve {
namespace {

using testing::ElementsAre;

class PackedWeights : public OnAnyDevice {
 protected:
  static constexpr int64_t kDepth = 128;

  // A row of 1.5 and a row of -1.
  client::ResidentTensor Pack() {
    std::vector<int8_t> codes(kDepth, 3);
    codes.resize(2 * kDepth, -4);
    v1::PackWeightOp op;
    op.set_format(v1::WEIGHT_FORMAT_INT8);
    op.add_shape(2);
    op.add_shape(kDepth);
    *op.mutable_weight() =
        client::InlineTensor(v1::DTYPE_INT8, {2, kDepth}, client::AsBytes(codes));
    *op.mutable_weight_scale() = Floats({2, 1}, {0.5, 0.25});
    return Must(client().PackWeight(op));
  }

  void ExpectIntact(const client::ResidentTensor& weight) {
    v1::GemmOp op;
    *op.mutable_a() = Floats({1, kDepth}, std::vector<float>(kDepth, 1));
    *op.mutable_b() = weight.tensor();
    op.set_trans_b(true);
    EXPECT_THAT(OutOf(client().Run(op)), ElementsAre(192, -128));
  }
};

TEST_P(PackedWeights, NothingCanWriteToOne) {
  const client::ResidentTensor weight = Pack();
  const auto refused = Fails(absl::StatusCode::kInvalidArgument, "packed");
  v1::Tensor disguised = client::TensorSpec(v1::DTYPE_FLOAT32, {1, 2});
  disguised.set_resident_id(weight.tensor().resident_id());
  v1::GemmOp op = SmallGemm();
  *op.mutable_out() = disguised;
  EXPECT_THAT(client().Run(op).status(), refused);
  EXPECT_THAT(client().CreateProgram({AsOp(op)}, {}, {}).status(), refused);
  *op.mutable_out() = client::Named("out");
  EXPECT_THAT(
      Must(client().CreateProgram({AsOp(op)}, {}, {"out"})).Run({}, {{"out", disguised}}).status(),
      refused);
  EXPECT_THAT(Must(client().Upload(Floats({1, 2}, {1, 2}))).ReadInto(disguised),
              Fails(absl::StatusCode::kInvalidArgument));
  EXPECT_THAT(weight.Write(Floats({2, kDepth}, std::vector<float>(2 * kDepth))), refused);
  ExpectIntact(weight);
  EXPECT_EQ(Metric("kernelserve_worker_restarts_total"), 0);
}

TEST_P(PackedWeights, OneOutlastsItsWorker) {
  const client::ResidentTensor before = Pack();
  KillWorker();
  ExpectIntact(before);
  ExpectIntact(Pack());
  ExpectIntact(before);
}

KS_ON_EACH_DEVICE(PackedWeights);

}  // namespace
}  // namespace kernelserve
