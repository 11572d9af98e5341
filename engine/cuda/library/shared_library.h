#pragma once

#include <dlfcn.h>

#include <chrono>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace kernelserve {

// How long a first call waits for a library to load, or for its plan, where the next backend is
// the host's reference and so may take far longer. The watchdog's patience is longer.
inline constexpr std::chrono::milliseconds kLibraryPatience(4000);

// A library that is loaded at its first use, so that a host without it loses only its backends.
// It stays loaded.
class SharedLibrary {
 public:
  static absl::StatusOr<SharedLibrary> Open(absl::string_view name, int version) {
    void* const handle = dlopen(absl::StrCat("lib", name, ".so.", version).c_str(), RTLD_NOW);
    if (handle == nullptr) return absl::NotFoundError(dlerror());
    return SharedLibrary(handle);
  }

  // Calls a function of the library, or of one that it depends on, which returns 0 for success.
  template <typename Function, typename... Arguments>
  absl::Status Call(const std::string& name, Arguments... arguments) const {
    auto* const function = reinterpret_cast<Function*>(dlsym(handle_, name.c_str()));
    if (function == nullptr) return absl::NotFoundError("this version has no " + name);
    const auto code = static_cast<int>(function(arguments...));
    return code == 0 ? absl::OkStatus()
                     : absl::InternalError(absl::StrCat(name, " failed with status ", code));
  }

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}

  void* handle_;
};

}  // namespace kernelserve

// Takes the function's type from its header.
#define KS_CALL(library, function, ...) (library).Call<decltype(function)>(#function, __VA_ARGS__)
