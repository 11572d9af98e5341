// Live answers, recomputed on a second backend.
#include "tests/end_to_end/any_device.h"

namespace kernelserve {
namespace {

class Audits : public OnAnyDevice {
 protected:
  std::vector<std::string> Flags() const override { return {"--audit_share=1"}; }

  v1::Result RunAudited(const v1::Op& op) {
    const double before = Metric("kernelserve_audits_total");
    v1::Result result = Must(client().Run(op));
    EXPECT_TRUE(Eventually([&] { return Metric("kernelserve_audits_total") == before + 1; }));
    return result;
  }
};

TEST_P(Audits, RightAnswersTripNothing) {
  EXPECT_EQ(OutOf(RunAudited(AsOp(SmallGemm()))), kProduct);
  v1::Op op;
  *op.mutable_sample()->mutable_logits() = Floats({2, 50}, std::vector<float>(100));
  RunAudited(op);
  v1::AttentionOp& attention = *op.mutable_attention();
  *attention.mutable_q() = *attention.mutable_k() = *attention.mutable_v() =
      Floats({1, 2, 1, 2}, {1, 2, 3, 4});
  attention.set_causal(true);
  attention.set_return_lse(true);
  RunAudited(op);
  EXPECT_EQ(Metric("kernelserve_audit_mismatches_total"), 0);
  EXPECT_EQ(Metric("kernelserve_breaker_trips_total"), 0);
}

TEST_P(Audits, AWrongAnswerOpensOnlyItsOwnBackendsBreaker) {
  const client::Filter first = FirstFor(SmallGemm());
  Must(client().InjectFault(first, v1::FAULT_WRONG));
  EXPECT_NE(OutOf(RunAudited(AsOp(SmallGemm()))), kProduct);
  EXPECT_EQ(Metric("kernelserve_audit_mismatches_total", {"backend=\"" + first.backend + "\""}), 1);
  EXPECT_EQ(BreakerOf(first).state(), v1::BREAKER_STATE_OPEN);
  EXPECT_THAT(BreakerOf(first).reason(), testing::HasSubstr("audit"));
  EXPECT_EQ(Metric("kernelserve_breaker_trips_total"), 1);
  EXPECT_EQ(OutOf(client().Run(SmallGemm())), kProduct);
}

TEST_P(Audits, ThereAreNoneByDefault) {
  StartOn(GetParam());
  Must(client().InjectFault(FirstFor(SmallGemm()), v1::FAULT_WRONG));
  for (int i = 0; i < 50; ++i) EXPECT_NE(OutOf(client().Run(SmallGemm())), kProduct);
  EXPECT_EQ(Metric("kernelserve_audits_total"), 0);
}

KS_ON_EACH_DEVICE(Audits);

}  // namespace
}  // namespace kernelserve
