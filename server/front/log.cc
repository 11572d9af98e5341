#include "server/front/log.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <array>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"

namespace kernelserve {

void LogLine(Severity severity, absl::string_view text) {
  static const std::shared_ptr<spdlog::logger> logger = [] {
    auto logger = spdlog::stderr_logger_mt("kernelserve");
    logger->set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l %v", spdlog::pattern_time_type::utc);
    return logger;
  }();
  std::string line;
  for (const char letter : text) {
    const std::string one(1, letter);
    line += absl::ascii_isprint(letter) ? one : absl::CHexEscape(one);
  }
  constexpr std::array kLevels = {spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  logger->log(kLevels[static_cast<size_t>(severity)], spdlog::string_view_t(line));
}

}  // namespace kernelserve
