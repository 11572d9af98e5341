#include "engine/tuning/choice_file.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "engine/core/status.h"

namespace kernelserve {
namespace {

constexpr int kFormat = 1;
constexpr uintmax_t kLargestFile = 4 << 20;

std::string FileName(std::string device) {
  std::ranges::replace_if(device, [](char letter) { return !absl::ascii_isalnum(letter); }, '-');
  return absl::StrCat("tuning-", absl::AsciiStrToLower(device), ".json");
}

}  // namespace

ChoiceFile::ChoiceFile(const std::filesystem::path& folder, const DeviceInfo& device)
    : device_(device.description.substr(0, device.description.find(','))),
      libraries_(device.libraries),
      path_(folder / FileName(device_)) {}

absl::StatusOr<Choices> ChoiceFile::Read() const {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path_, error);
  if (error == std::errc::no_such_file_or_directory) return Choices();
  if (error) return Invalid("it cannot be read: ", error.message());
  if (size > kLargestFile) return Invalid("it is damaged: too large");
  nlohmann::json file = nlohmann::json::parse(std::ifstream(path_), nullptr,
                                              /*allow_exceptions=*/false, /*ignore_comments=*/true);
  if (!file.is_object() || !file["format"].is_number_integer() || !file["choices"].is_object())
    return Invalid("it is damaged");
  if (file["format"] != kFormat)
    return Invalid("it has format ", file["format"].dump(), ", not ", kFormat);
  if (file["device"] != device_ || file["libraries"] != libraries_)
    return Invalid("it is stale: this worker has ", libraries_);
  Choices choices;
  for (const auto& entry : file["choices"].items()) {
    if (!entry.value().is_string()) return Invalid("it is damaged");
    choices.names[entry.key()] = entry.value().get<std::string>();
  }
  return choices;
}

absl::Status ChoiceFile::Write(const Choices& choices) const {
  Choices all = choices;
  all.names.merge(Read().value_or(Choices()).names);
  const nlohmann::json file = {
      {"format", kFormat}, {"device", device_}, {"libraries", libraries_}, {"choices", all.names}};
  const std::filesystem::path draft = absl::StrCat(path_.string(), ".", getpid());
  std::error_code error;
  std::filesystem::create_directories(path_.parent_path(), error);
  std::ofstream stream(draft);
  stream << file.dump(1) << '\n';
  stream.close();
  if (stream) std::filesystem::rename(draft, path_, error);
  if (stream && !error) return absl::OkStatus();
  std::filesystem::remove(draft, error);
  return absl::UnavailableError("it cannot be written");
}

}  // namespace kernelserve
