#include "server/worker/job_queue.h"

#include <gmock/gmock.h>

#include <map>

namespace kernelserve {
namespace {

using std::chrono::milliseconds;
using testing::ElementsAre;

class JobQueueTest : public testing::Test {
 protected:
  QueuedJob& Add(uint64_t owner, int priority = 0, int copies = 1) {
    for (int i = 0; i < copies; ++i) {
      link::Job job;
      job.set_id(++last_id_);
      job.set_owner(owner);
      job.set_priority(priority);
      queue_.Add(job);
    }
    return queue_.jobs().back();
  }

  // Each takes 1 ms, unless its owner is in `cost_`.
  link::Job RunNext() {
    const QueuedJob& next = *queue_.Next();
    link::Job job = next.job;
    queue_.Charge(next, cost_.try_emplace(job.owner(), 1).first->second, /*in_turn=*/true);
    queue_.Remove(next);
    return job;
  }

  // How many of the next `jobs` are this owner's.
  int TurnsOf(uint64_t owner, int jobs) {
    int turns = 0;
    for (int i = 0; i < jobs; ++i) turns += RunNext().owner() == owner ? 1 : 0;
    return turns;
  }

  JobQueue queue_;
  std::map<uint64_t, milliseconds> cost_;
  uint64_t last_id_ = 0;
};

TEST_F(JobQueueTest, AJobPastItsDeadlineIsCancelled) {
  const auto from_now = [](Duration time) {
    return std::chrono::nanoseconds((Clock::now() + time).time_since_epoch()).count();
  };
  const QueuedJob& patient = Add(1);
  QueuedJob& early = Add(1);
  QueuedJob& late = Add(1);
  early.job.set_deadline_nanoseconds(from_now(std::chrono::hours(1)));
  late.job.set_deadline_nanoseconds(from_now(-milliseconds(1)));
  EXPECT_EQ(queue_.Next(), &late);
  EXPECT_TRUE(late.cancelled);
  EXPECT_FALSE(patient.cancelled || early.cancelled);
}

TEST_F(JobQueueTest, OneOwnersJobsGoByPriorityAndThenByArrival) {
  for (const int priority : {0, -1, 1, 0}) Add(1, priority);
  const std::vector order = {RunNext().id(), RunNext().id(), RunNext().id(), RunNext().id()};
  EXPECT_THAT(order, ElementsAre(3, 1, 4, 2));
  EXPECT_EQ(queue_.Next(), nullptr);
}

TEST_F(JobQueueTest, OwnersShareTimeAndNotTurns) {
  cost_[1] = milliseconds(9);
  Add(1, 0, 100);
  Add(2, 0, 100);
  EXPECT_NEAR(TurnsOf(1, 100), 10, 1);
}

TEST_F(JobQueueTest, AHigherPriorityGetsEightTimesAsMuchButNotAll) {
  Add(1, 0, 200);
  Add(2, 1, 200);
  EXPECT_NEAR(TurnsOf(1, 180), 20, 1);
}

TEST_F(JobQueueTest, TimeAwayEarnsNoCredit) {
  Add(2);
  Add(1, 0, 200);
  EXPECT_EQ(TurnsOf(1, 101), 100);
  Add(2, 0, 100);
  EXPECT_NEAR(TurnsOf(1, 40), 20, 1);
}

TEST_F(JobQueueTest, AStreamOfOneCallOwnersStarvesNobody) {
  Add(1, 0, 2);
  EXPECT_EQ(TurnsOf(1, 1), 1);
  int turns = 0;
  for (uint64_t owner = 2; owner < 12; ++owner) {
    Add(owner);
    turns += TurnsOf(1, 1);
  }
  EXPECT_EQ(turns, 1);
}

TEST_F(JobQueueTest, JobsThatWaitAreSkippedAndCancelledOnesGoFirst) {
  Add(1).running = true;
  Add(1).task.unloading = true;
  Add(1).retry_at = Time::max();
  EXPECT_EQ(queue_.Next(), nullptr);
  Add(1, 1);
  Add(1, -1).cancelled = true;
  EXPECT_EQ(RunNext().id(), 5);
  EXPECT_EQ(RunNext().id(), 4);
}

}  // namespace
}  // namespace kernelserve
