#include "engine/chain/breaker.h"

#include <gtest/gtest.h>

#include <chrono>
#include <string>

namespace kernelserve {
namespace {

using std::chrono::seconds;

constexpr BreakerPolicy kPolicy = {
    .first_delay = seconds(10), .max_delay = seconds(60), .healthy_period = seconds(100)};

class BreakerTest : public testing::Test {
 protected:
  // Returns the delay in seconds.
  double Trip() {
    breaker_.Trip("it broke", now_, kPolicy);
    return ToSeconds(breaker_.retry_at() - now_);
  }

  void BeginSelfTest() {
    now_ = breaker_.retry_at();
    ASSERT_TRUE(breaker_.BeginSelfTest(now_));
  }

  void StayHealthyFor(Duration duration) {
    BeginSelfTest();
    breaker_.PassSelfTest(now_);
    now_ += duration;
  }

  Breaker breaker_;
  Time now_ = Time() + seconds(1000);
};

TEST_F(BreakerTest, OpensThenTestsThenCloses) {
  EXPECT_FALSE(breaker_.BeginSelfTest(now_));
  EXPECT_EQ(Trip(), 10);
  EXPECT_EQ(breaker_.state(), BreakerState::kOpen);
  EXPECT_EQ(breaker_.reason(), "it broke");
  EXPECT_FALSE(breaker_.BeginSelfTest(now_ + seconds(9)));
  BeginSelfTest();
  EXPECT_EQ(breaker_.state(), BreakerState::kHalfOpen);
  EXPECT_FALSE(breaker_.BeginSelfTest(now_)) << "only one caller may run the test";
  breaker_.PassSelfTest(now_);
  EXPECT_EQ(breaker_.state(), BreakerState::kClosed);
  EXPECT_EQ(breaker_.trips(), 1U);
}

TEST_F(BreakerTest, FailedSelfTestsDoubleTheDelayUpToTheLimit) {
  for (const double delay : {10, 20, 40, 60, 60}) {
    EXPECT_EQ(Trip(), delay);
    BeginSelfTest();
  }
}

TEST_F(BreakerTest, OnlyHealthyPeriodsShrinkTheDelay) {
  Trip();
  StayHealthyFor(seconds(99));
  EXPECT_EQ(Trip(), 20);
  StayHealthyFor(seconds(0));
  EXPECT_EQ(Trip(), 40);
  StayHealthyFor(seconds(200));
  EXPECT_EQ(Trip(), 20);
  StayHealthyFor(seconds(100000));
  EXPECT_EQ(Trip(), 10);
}

TEST_F(BreakerTest, APostponedSelfTestIsNoTrip) {
  Trip();
  BeginSelfTest();
  breaker_.PostponeSelfTest(now_, kPolicy);
  EXPECT_EQ(breaker_.state(), BreakerState::kOpen);
  EXPECT_EQ(breaker_.retry_at(), now_ + seconds(10));
  EXPECT_EQ(breaker_.trips(), 1U);
}

TEST_F(BreakerTest, ATripDuringASelfTestWins) {
  Trip();
  BeginSelfTest();
  Trip();
  breaker_.PassSelfTest(now_);
  EXPECT_EQ(breaker_.state(), BreakerState::kOpen);
}

TEST_F(BreakerTest, ResetClosesItAndForgetsTheDelay) {
  Trip();
  Trip();
  breaker_.Reset();
  EXPECT_EQ(breaker_.state(), BreakerState::kClosed);
  EXPECT_EQ(Trip(), 10);
  EXPECT_EQ(breaker_.trips(), 3U);
}

TEST_F(BreakerTest, TheReasonIsCutAndPrintable) {
  breaker_.Trip("a\n\xff" + std::string(1000, 'b'), now_, kPolicy);
  EXPECT_EQ(breaker_.reason(), "a  " + std::string(252, 'b'));
}

}  // namespace
}  // namespace kernelserve
