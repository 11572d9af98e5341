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
  bool (*const notified)(void*) = [](void* self) {
    return static_cast<const Notification*>(self)->HasBeenNotified();
  };
  mutex_.LockWhenWithTimeout(Condition(notified, const_cast<Notification*>(this)), timeout);
  mutex_.Unlock();
  return HasBeenNotified();
}
