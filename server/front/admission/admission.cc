#include "server/front/admission/admission.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/core/status.h"

namespace kernelserve {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kShortestHint(10);
constexpr milliseconds kLongestHint(1000);

// The typical stay is a moving average over about this many calls.
constexpr int kCallsAveraged = 8;

// `scope` is the end of the two flags' names.
absl::Status CheckRoom(const Admission::Load& load, int64_t bytes, int64_t max_calls,
                       int64_t max_bytes, absl::string_view scope) {
  if (load.calls >= max_calls) {
    return absl::ResourceExhaustedError(absl::StrCat("--max_calls", scope, " is ", max_calls,
                                                     ", and that many are queued or running"));
  }
  if (load.calls > 0 && bytes > max_bytes - load.bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("--max_queued_bytes", scope, " is ", max_bytes, " and ", load.bytes,
                     " are in use, so a request of ", bytes, " does not fit"));
  }
  return absl::OkStatus();
}

}  // namespace

struct Admission::Ledger {
  std::mutex mutex;
  Load total;
  absl::flat_hash_map<uint64_t, Load> by_owner;  // Only those that hold a place.
  Duration typical_stay{};
  uint64_t calls_ended = 0;
};

class Admission::Place {
 public:
  // The ledger's mutex is held.
  Place(std::shared_ptr<Ledger> ledger, uint64_t owner, int64_t bytes)
      : ledger_(std::move(ledger)), owner_(owner), bytes_(bytes) {
    Count(1);
  }
  Place(const Place&) = delete;
  Place& operator=(const Place&) = delete;

  ~Place() {
    const Duration stay = Clock::now() - since_;
    const std::lock_guard lock(ledger_->mutex);
    Count(-1);
    ++ledger_->calls_ended;
    ledger_->typical_stay += (stay - ledger_->typical_stay) / kCallsAveraged;
  }

 private:
  void Count(int sign) {
    Load& own = ledger_->by_owner[owner_];
    for (Load* load : {&ledger_->total, &own}) {
      load->calls += sign;
      load->bytes += sign * bytes_;
    }
    if (own.calls == 0) ledger_->by_owner.erase(owner_);
  }

  const std::shared_ptr<Ledger> ledger_;
  const uint64_t owner_;
  const int64_t bytes_;
  const Time since_ = Clock::now();
};

Admission::Admission(const Limits& limits)
    : limits_(limits),
      ledger_(std::make_shared<Ledger>()),
      streams_("max_streams", limits.max_streams) {}

absl::Status Admission::CheckRoomIn(int parts, uint64_t owner, int64_t bytes) const {
  KS_RETURN_IF_ERROR(CheckRoom(ledger_->total, bytes, limits_.max_calls / parts,
                               limits_.max_queued_bytes / parts, ""));
  const auto own = ledger_->by_owner.find(owner);
  if (own == ledger_->by_owner.end()) return absl::OkStatus();
  return CheckRoom(own->second, bytes, limits_.max_calls_per_lease / parts,
                   limits_.max_queued_bytes_per_lease / parts, "_per_lease");
}

absl::StatusOr<std::shared_ptr<const void>> Admission::Admit(uint64_t owner, int64_t bytes) {
  const std::lock_guard lock(ledger_->mutex);
  KS_RETURN_IF_ERROR(CheckRoomIn(/*parts=*/1, owner, bytes));
  return std::make_shared<const Place>(ledger_, owner, bytes);
}

bool Admission::HasRoomToSpare(uint64_t owner, int64_t bytes) const {
  const std::lock_guard lock(ledger_->mutex);
  return CheckRoomIn(/*parts=*/2, owner, bytes).ok();
}

milliseconds Admission::RetryHint() const {
  const std::lock_guard lock(ledger_->mutex);
  return std::clamp(std::chrono::ceil<milliseconds>(ledger_->typical_stay), kShortestHint,
                    kLongestHint);
}

Admission::Load Admission::load() const {
  const std::lock_guard lock(ledger_->mutex);
  return ledger_->total;
}

uint64_t Admission::calls_ended() const {
  const std::lock_guard lock(ledger_->mutex);
  return ledger_->calls_ended;
}

}  // namespace kernelserve
