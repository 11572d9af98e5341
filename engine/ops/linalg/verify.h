#pragma once

#include "engine/ops/host/call.h"

// Factors are not unique, and those of an ill-conditioned matrix vary much with rounding. So these
// multiply them back, and check their form.
namespace kernelserve::host {

absl::Status VerifyCholesky(const Call& call);
absl::Status VerifyLu(const Call& call);
absl::Status VerifyQr(const Call& call);
absl::Status VerifySvd(const Call& call);
absl::Status VerifySolution(const Call& call);

}  // namespace kernelserve::host
