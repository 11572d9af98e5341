#include "server/front/grpc/call_log.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "engine/wire/status.h"
#include "server/front/grpc/trace_parent.h"
#include "server/front/memory/secret.h"

namespace kernelserve {
namespace {

constexpr char kRequestIdKey[] = "x-request-id";

bool IsUsableId(absl::string_view id) {
  constexpr size_t kLongest = 64;
  return !id.empty() && id.size() <= kLongest && std::ranges::all_of(id, [](char letter) {
    return absl::ascii_isalnum(letter) || absl::StrContains("-_.:", letter);
  });
}

}  // namespace

CallLog::Entry::Entry(CallLog& log, CallContext& context, const Method& method, Time start)
    : log_(log), context_(context), method_(method), start_(start), scope_([this] {
        return Fields();
      }) {}

const std::string& CallLog::Entry::RequestId() {
  if (request_id_.empty()) {
    const absl::string_view given = context_.Metadata(kRequestIdKey);
    request_id_ = IsUsableId(given) ? std::string(given) : NewSecret();
  }
  return request_id_;
}

LogFields CallLog::Entry::Fields() {
  LogFields fields = {
      {"request_id", RequestId()}, {"rpc", method_.name}, {"peer", context_.peer()}};
  if (const auto trace = ParseTraceParent(context_.Metadata(kTraceParentKey))) {
    fields.emplace_back("trace_id", trace->trace_id);
    fields.emplace_back("span_id", trace->span_id);
  }
  return fields;
}

void CallLog::Entry::Finish(const absl::Status& status) {
  if (status.ok() && !log_.every_call_) {
    const auto trace = ParseTraceParent(context_.Metadata(kTraceParentKey));
    if (!trace || !trace->sampled) return;
  }
  if (!log_.every_call_ && !log_.budget_.Take()) {
    ++log_.left_out_;
    return;
  }
  const int64_t left_out = log_.left_out_.exchange(0);
  LogFields fields = {{"code", absl::StatusCodeToString(status.code())},
                      {"seconds", absl::StrFormat("%.6f", ToSeconds(Clock::now() - start_))}};
  if (!status.ok()) fields.emplace_back("error", CappedMessage(status));
  if (left_out > 0) fields.emplace_back("calls_not_logged", std::to_string(left_out));
  LogLine(status.ok() ? Severity::kInfo : Severity::kWarning, "call ended", fields);
  // A stream has one set of trailers, which belongs to the request that ends it.
  if (!method_.streams || !status.ok()) context_.AddTrailingMetadata(kRequestIdKey, RequestId());
}

}  // namespace kernelserve
