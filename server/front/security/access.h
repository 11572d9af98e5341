#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/front/config.h"

namespace kernelserve {

// Who may call what, by bearer token. `authorization` is the call's metadata of that name, which
// may be empty. Thread-safe.
class Access {
 public:
  static absl::StatusOr<Access> Load(const Security& security);

  // An admin token passes too.
  absl::Status CheckClient(absl::string_view authorization) const;
  absl::Status CheckAdmin(absl::string_view authorization) const;

 private:
  std::vector<std::string> client_tokens_;
  std::vector<std::string> admin_tokens_;
  bool admin_is_open_ = false;
};

}  // namespace kernelserve
