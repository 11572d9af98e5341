#include "server/front/log.h"

#include <fcntl.h>
#include <google/protobuf/stubs/logging.h>
#include <grpc/grpc.h>
#include <grpc/support/log.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <string>

namespace kernelserve {
namespace {

// A pipe that a write would wait on for ever.
int FullPipe() {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) return -1;
  const std::string filling(fcntl(ends[1], F_GETPIPE_SZ), ' ');
  return write(ends[1], filling.data(), filling.size()) < 0 ? -1 : ends[1];
}

[[noreturn]] void ReportWithNoRoomAndThenWithRoom() {
  alarm(60);
  SetUpLog(LogFormat::kText);
  gpr_set_log_verbosity(GPR_LOG_SEVERITY_ERROR);
  const int with_room = dup(STDERR_FILENO);
  dup2(FullPipe(), STDERR_FILENO);
  gpr_log(GPR_ERROR, "first");
  GOOGLE_LOG(ERROR) << "second";
  dup2(with_room, STDERR_FILENO);
  gpr_log(GPR_ERROR, "third");
  GOOGLE_LOG(ERROR) << "fourth";
  _exit(0);
}

TEST(LogDeathTest, LibrariesReportsAreCountedRatherThanWaitedFor) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(ReportWithNoRoomAndThenWithRoom(), testing::ExitedWithCode(0),
              "^[^ ]+ warning gRPC reports detail=third reports_not_logged=2\n"
              "[^ ]+ warning protobuf reports detail=fourth\n$");
}

}  // namespace
}  // namespace kernelserve
