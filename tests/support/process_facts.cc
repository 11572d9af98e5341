#include "tests/support/process_facts.h"

#include <filesystem>
#include <fstream>
#include <stdexcept>

namespace kernelserve {
namespace {

std::string Entry(pid_t pid, const std::string& name) {
  return "/proc/" + std::to_string(pid) + "/" + name;
}

int64_t FilesIn(const std::string& folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

int64_t StatusBytes(pid_t pid, const std::string& key) {
  std::ifstream status(Entry(pid, "status"));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(key)) return std::stoll(line.substr(key.size())) * 1024;
  }
  throw std::runtime_error(Entry(pid, "status") + " has no " + key);
}

}  // namespace

int64_t OpenDescriptors(pid_t pid) { return FilesIn(Entry(pid, "fd")); }

int64_t ThreadCount(pid_t pid) { return FilesIn(Entry(pid, "task")); }

int64_t ResidentBytes(pid_t pid) { return StatusBytes(pid, "VmRSS:"); }

int64_t PeakResidentBytes(pid_t pid) { return StatusBytes(pid, "VmHWM:"); }

bool Maps(pid_t pid, const std::string& text) {
  std::ifstream maps(Entry(pid, "maps"));
  for (std::string line; std::getline(maps, line);) {
    if (line.find(text) != std::string::npos) return true;
  }
  return false;
}

}  // namespace kernelserve
