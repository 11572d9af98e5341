#include "client/kernelctl/load/schedule.h"

#include <cmath>

namespace kernelserve::ctl {

std::optional<double> Schedule::Take() {
  const std::scoped_lock lock(mutex_);
  const double due = next_;
  if (due >= seconds_) return std::nullopt;
  ++taken_;
  next_ = arrivals_ == Arrivals::kFixed ? static_cast<double>(taken_) / rate_
                                        : due + std::exponential_distribution<>(rate_)(random_);
  return due;
}

int64_t Schedule::Left() const {
  const std::scoped_lock lock(mutex_);
  if (next_ >= seconds_) return 0;
  return arrivals_ == Arrivals::kFixed ? std::llround(std::ceil(seconds_ * rate_)) - taken_
                                       : std::llround(std::ceil((seconds_ - next_) * rate_));
}

}  // namespace kernelserve::ctl
