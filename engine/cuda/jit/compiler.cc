#include "engine/cuda/jit/compiler.h"

#include <nvrtc.h>

#include <array>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "engine/core/status.h"

namespace kernelserve::jit {
namespace {

absl::Status ToStatus(nvrtcResult result) {
  return result == NVRTC_SUCCESS ? absl::OkStatus()
                                 : absl::InternalError(nvrtcGetErrorString(result));
}

std::string LogOf(nvrtcProgram program) {
  constexpr size_t kLongestLog = 2000;
  size_t size = 0;
  if (nvrtcGetProgramLogSize(program, &size) != NVRTC_SUCCESS || size == 0) return {};
  std::string log(size, '\0');
  if (nvrtcGetProgramLog(program, log.data()) != NVRTC_SUCCESS) return {};
  return log.substr(0, std::min(size - 1, kLongestLog));
}

}  // namespace

absl::StatusOr<std::string> Compile(const std::string& source, int sm) {
  std::vector<const char*> names = {
      "algorithm", "array",  "bit",     "cmath",       "complex",     "cstddef",     "cstdint",
      "limits",    "math.h", "numbers", "cuda_bf16.h", "cuda_fp16.h", "type_traits", "utility"};
  std::vector<const char*> texts(names.size(),
                                 "#include \"kernels/cuda/jit/standard_library.cuh\"\n");
  for (const Header& header : EmbeddedHeaders()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  KS_RETURN_IF_ERROR(
      ToStatus(nvrtcCreateProgram(&program, source.c_str(), "fused.cu",
                                  static_cast<int>(names.size()), texts.data(), names.data())));
  const absl::Cleanup destroy = [&] { (void)nvrtcDestroyProgram(&program); };

  // A product must be rounded before the next op adds to it, as it is when they run apart. The
  // driver's cache would write to the server's home folder.
  const std::string architecture = absl::StrCat("--gpu-architecture=sm_", sm);
  const std::array options = {architecture.c_str(), "--std=c++20",         "--fmad=false",
                              "--no-cache",         "--no-source-include", "-default-device",
                              "--disable-warnings"};
  if (const nvrtcResult result = nvrtcCompileProgram(program, options.size(), options.data()))
    return absl::InternalError(absl::StrCat(nvrtcGetErrorString(result), ": ", LogOf(program)));
  size_t size = 0;
  KS_RETURN_IF_ERROR(ToStatus(nvrtcGetCUBINSize(program, &size)));
  std::string cubin(size, '\0');
  KS_RETURN_IF_ERROR(ToStatus(nvrtcGetCUBIN(program, cubin.data())));
  return cubin;
}

}  // namespace kernelserve::jit
