#include "server/front/log.h"

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#include <poll.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"

namespace kernelserve {
namespace {

LogFormat log_format = LogFormat::kText;
thread_local const std::function<LogFields()>* scope_fields = nullptr;

// Never destroyed, since gRPC's threads may log while the program exits.
spdlog::logger& Logger() {
  static spdlog::logger* const logger = [] {
    auto* logger =
        new spdlog::logger("kernelserve", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    logger->set_pattern(log_format == LogFormat::kJson
                            ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})"
                            : "%Y-%m-%dT%H:%M:%S.%eZ %l %v",
                        spdlog::pattern_time_type::utc);
    return logger;
  }();
  return *logger;
}

std::string Printable(absl::string_view text) {
  std::string printable;
  for (const char letter : text) {
    const std::string one(1, letter);
    printable += absl::ascii_isprint(letter) ? one : absl::CHexEscape(one);
  }
  return printable;
}

// A JSON string, which logfmt reads too.
std::string InQuotes(absl::string_view text) {
  return absl::StrCat("\"", absl::StrReplaceAll(Printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}}),
                      "\"");
}

void Append(const LogFields& fields, std::string& line) {
  const auto plain = [](char letter) {
    return absl::ascii_isgraph(letter) && letter != '"' && letter != '\\' && letter != '=';
  };
  for (const auto& [key, value] : fields) {
    if (log_format == LogFormat::kJson) {
      absl::StrAppend(&line, ",\"", key, "\":", InQuotes(value));
    } else {
      const bool bare = !value.empty() && std::ranges::all_of(value, plain);
      absl::StrAppend(&line, " ", key, "=", bare ? value : InQuotes(value));
    }
  }
}

// A stranger can cause these, inside gRPC's polling, where a wait for room would stop every call.
void ReportForLibrary(Severity severity, absl::string_view text, std::string detail) {
  static std::atomic<int64_t> dropped = 0;
  pollfd room{.fd = STDERR_FILENO, .events = POLLOUT};
  if (poll(&room, 1, 0) == 0) {
    ++dropped;
    return;
  }
  LogFields fields = {{"detail", std::move(detail)}};
  if (const int64_t count = dropped.exchange(0); count > 0)
    fields.emplace_back("reports_not_logged", absl::StrCat(count));
  LogLine(severity, text, fields);
}

}  // namespace

void SetUpLog(LogFormat format) {
  log_format = format;
  gpr_set_log_function([](gpr_log_func_args* entry) {
    const bool is_error = entry->severity == GPR_LOG_SEVERITY_ERROR;
    ReportForLibrary(is_error ? Severity::kWarning : Severity::kInfo, "gRPC reports",
                     entry->message);
  });
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel, const char*, int, const std::string& message) {
        ReportForLibrary(Severity::kWarning, "protobuf reports", message);
      });
}

void LogLine(Severity severity, absl::string_view text, const LogFields& fields) {
  std::string line =
      log_format == LogFormat::kJson ? "\"message\":" + InQuotes(text) : Printable(text);
  if (scope_fields != nullptr) Append((*scope_fields)(), line);
  Append(fields, line);
  constexpr std::array kLevels = {spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  Logger().log(kLevels[static_cast<size_t>(severity)], spdlog::string_view_t(line));
}

LogScope::LogScope(std::function<LogFields()> fields)
    : fields_(std::move(fields)), outer_(std::exchange(scope_fields, &fields_)) {}

LogScope::~LogScope() { scope_fields = outer_; }

}  // namespace kernelserve
