#include "tests/conformance/test_device.h"

#include <cstdlib>
#include <filesystem>
#include <map>

#include "absl/strings/numbers.h"
#include "engine/core/status.h"
#include "engine/cpu/cpu_platform.h"
#include "engine/cuda/cuda_platform.h"
#include "engine/xla/xla_platform.h"

namespace kernelserve {
namespace {

// The same on every machine, so that work is always split the same way.
constexpr int kCpuThreads = 3;

using OpenedDevice = absl::StatusOr<std::unique_ptr<TestDevice>>;

std::string TextSetting(const char* name, const char* fallback) {
  const char* text = std::getenv(name);
  return text != nullptr && *text != '\0' ? text : fallback;
}

absl::StatusOr<Platform> OpenPjrtDevice(bool with_splash) {
  const XlaOptions options{.plugin = TextSetting("KERNELSERVE_PJRT_PLUGIN", KERNELSERVE_CPU_PLUGIN),
                           .python = TextSetting("KERNELSERVE_JAX_PYTHON", KERNELSERVE_JAX_PYTHON),
                           .splash = with_splash ? SplashMode::kInterpret : SplashMode::kOff,
                           .host_threads = kCpuThreads};
  const auto is_missing = [](const std::string& path, const char* usual) {
    return path == usual && !std::filesystem::exists(path);
  };
  if (is_missing(options.plugin, KERNELSERVE_CPU_PLUGIN) ||
      (with_splash && is_missing(options.python, KERNELSERVE_JAX_PYTHON)))
    return absl::UnavailableError("run scripts/setup pjrt jax");
  // The tables take hundreds of programs. Unoptimised and untuned, they compile five times as fast.
  setenv("XLA_FLAGS",
         options.plugin == KERNELSERVE_CPU_PLUGIN
             ? "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false "
               "--xla_cpu_parallel_codegen_split_count=1"
             : "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false",
         /*overwrite=*/0);
  return OpenXlaPlatform(options);
}

// Whether a device that is missing fails its tests.
bool IsRequired(const std::string& kind) {
  return kind == "cuda" ? Setting("KERNELSERVE_REQUIRE_GPU", 0) == 1
                        : TextSetting("CI", "") == "true";
}

OpenedDevice OpenDevice(const std::string& kind) {
  if (kind == "cpu") return std::make_unique<TestDevice>(OpenCpuPlatform(0, kCpuThreads));
  KS_ASSIGN_OR_RETURN(Platform platform,
                      kind == "cuda" ? OpenCudaPlatform() : OpenPjrtDevice(kind == "splash"));
  return std::make_unique<TestDevice>(std::move(platform));
}

// Closes the devices before main returns, while the CUDA runtime is still loaded.
class Devices final : public testing::Environment {
 public:
  const OpenedDevice& Get(const std::string& kind) {
    if (!opened_.contains(kind)) opened_.emplace(kind, OpenDevice(kind));
    return opened_.at(kind);
  }
  void TearDown() override { opened_.clear(); }

 private:
  std::map<std::string, OpenedDevice> opened_;
};

// GoogleTest owns it.
auto* const kDevices = static_cast<Devices*>(testing::AddGlobalTestEnvironment(new Devices));

}  // namespace

AnyBackend* TestDevice::Find(absl::string_view op, absl::string_view backend) const {
  for (const auto& offered : platform.backends) {
    if (offered->op_name() == op && offered->name() == backend) return offered.get();
  }
  return nullptr;
}

void DeviceFixture::Open(const std::string& kind) {
  const OpenedDevice& opened = kDevices->Get(kind);
  if (absl::IsUnavailable(opened.status()) && !IsRequired(kind)) {
    GTEST_SKIP() << opened.status().message();
  }
  ASSERT_TRUE(opened.ok()) << opened.status();
  opened_ = opened->get();
  if (const DeviceInfo& info = device().info(); kind == "cuda") {
    ASSERT_EQ(info.sm, Setting("KERNELSERVE_REQUIRE_SM", info.sm)) << info.description;
  }
  ASSERT_EQ(device().Synchronize(), absl::OkStatus())
      << "an earlier test lost the device; run this one alone with --gtest_filter";
}

int64_t Setting(const char* name, int64_t fallback) {
  const char* text = std::getenv(name);
  if (text == nullptr || *text == '\0') return fallback;
  int64_t value = 0;
  if (absl::SimpleAtoi(text, &value)) return value;
  ADD_FAILURE() << name << " is " << Quoted(text) << "; it must be a whole number";
  return fallback;
}

}  // namespace kernelserve
