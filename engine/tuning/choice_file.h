#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "engine/core/choices.h"
#include "engine/core/device.h"

namespace kernelserve {

// The choices for one model of device, as JSON:
//
//   {"format": 1, "device": "...", "libraries": "...", "choices": {"class": "name", ...}}
class ChoiceFile {
 public:
  ChoiceFile(const std::filesystem::path& folder, const DeviceInfo& device);

  // A missing file has no choices. One that is damaged, or of other libraries, is an error.
  absl::StatusOr<Choices> Read() const;

  // Keeps what other processes have added meanwhile. A reader never sees half a file.
  absl::Status Write(const Choices& choices) const;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::string device_, libraries_;
  std::filesystem::path path_;
};

}  // namespace kernelserve
