#include "client/kernelctl/load/answer_pool.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"

namespace kernelserve::ctl {
namespace {

constexpr int64_t kMostAnswers = 64;
constexpr int64_t kMostBytes = int64_t{512} << 20;

size_t Hash(const Answer& answer, const std::string& backend) {
  size_t hash = absl::HashOf(backend, answer.seeds);
  for (const HostTensor& output : answer.outputs) {
    const Tensor& view = output.view();
    hash = absl::HashOf(hash, std::string_view(static_cast<const char*>(view.data), view.bytes()));
  }
  return hash;
}

}  // namespace

AnswerPool::AnswerPool(const HostOp& op, int64_t pools)
    : op_(&op),
      capacity_(std::clamp<int64_t>(kMostBytes / pools / (op.Bytes(Role::kOutput) + 1), 2,
                                    kMostAnswers)) {}

void AnswerPool::Add(Answer answer, const std::string& backend) {
  Entry entry{Hash(answer, backend), std::move(answer), backend};
  const std::scoped_lock lock(mutex_);
  if (const auto same = std::ranges::find(entries_, entry.hash, &Entry::hash);
      same != entries_.end()) {
    ++same->count;
  } else if (++distinct_ <= capacity_) {
    entries_.push_back(std::move(entry));
  } else if (const size_t slot = random_() % distinct_; slot < capacity_) {
    entries_[slot] = std::move(entry);
  }
}

CheckTally AnswerPool::Check(double flop_budget) const {
  const std::scoped_lock lock(mutex_);
  CheckTally tally;
  for (const Entry& entry : entries_) {
    const absl::Status status =
        op_->Check(entry.answer, flop_budget / static_cast<double>(entries_.size()));
    tally.checked += entry.count;
    if (status.ok()) continue;
    if (tally.wrong == 0) tally.first_wrong = absl::StrCat(entry.backend, ": ", status.message());
    tally.wrong += entry.count;
  }
  return tally;
}

}  // namespace kernelserve::ctl
