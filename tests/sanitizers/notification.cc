// ThreadSanitizer cannot see into the system's Abseil, so it would take whatever is handed over by
// a Notification for a race. These definitions replace the library's, with the same logic in view.
// Suppressing the reports would hide true races on the same data.
#include "absl/synchronization/notification.h"

void absl::Notification::Notify() {
  const MutexLock lock(&mutex_);
  notified_yet_.store(true, std::memory_order_release);
}

void absl::Notification::WaitForNotification() const {
  WaitForNotificationWithTimeout(InfiniteDuration());
}

bool absl::Notification::WaitForNotificationWithTimeout(Duration timeout) const {
  mutex_.LockWhenWithTimeout(Condition(this, &Notification::HasBeenNotified), timeout);
  mutex_.Unlock();
  return HasBeenNotified();
}
