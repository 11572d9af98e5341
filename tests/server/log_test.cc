#include "server/front/log.h"

#include <fcntl.h>
#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <string>

#include "absl/strings/match.h"
#include "server/front/standard_error.h"

namespace kernelserve {
namespace {

constexpr int kLines = 300;  // Three times what may wait.

// Makes standard error a pipe, and returns its other end.
int LogToAPipe(int flags) {
  alarm(60);
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) abort();
  fcntl(ends[1], F_SETFL, flags);
  dup2(ends[1], STDERR_FILENO);
  SetUpLog(LogFormat::kText);
  gpr_set_log_verbosity(GPR_LOG_SEVERITY_ERROR);
  return ends[0];
}

// Each is longer than a pipe takes in one piece.
void LogLongLines() {
  const std::string text(10000, 'x');
  for (int i = 0; i < kLines / 3; ++i) {
    Log(Severity::kInfo, text);
    gpr_log(GPR_ERROR, "%s", text.c_str());
    GOOGLE_LOG(ERROR) << text;
  }
}

[[noreturn]] void LogAndExitUnread() {
  LogToAPipe(0);
  LogLongLines();
  FlushStandardError();
  std::exit(0);  // NOLINT(concurrency-mt-unsafe): as main would.
}

// Exits with 0 if each line was either read whole or counted.
[[noreturn]] void LogAndReadLate(int flags) {
  std::ifstream reader("/proc/self/fd/" + std::to_string(LogToAPipe(flags)));
  LogLongLines();
  int whole = 0;
  std::string line;
  while (std::getline(reader, line) && absl::EndsWith(line, std::string(10000, 'x'))) {
    if (++whole == 50) Log(Severity::kInfo, "last");
  }
  const std::string last = absl::StrCat(" info last lines_not_logged=", kLines - whole);
  _exit(absl::EndsWith(line, last) ? 0 : 1);
}

class LogDeathTest : public testing::Test {
 protected:
  LogDeathTest() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

TEST_F(LogDeathTest, NeitherLinesNorTheExitWaitForAReader) {
  EXPECT_EXIT(LogAndExitUnread(), testing::ExitedWithCode(0), "");
}

TEST_F(LogDeathTest, ALateReaderGetsWholeLinesAndACountOfTheRest) {
  EXPECT_EXIT(LogAndReadLate(0), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(LogAndReadLate(O_NONBLOCK), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace kernelserve
