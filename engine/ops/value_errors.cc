// Words for the bad values that kernels report.
#include <algorithm>
#include <string>

#include "engine/core/status.h"
#include "engine/ops/host/call.h"
#include "engine/ops/indexing/copy_pages.h"
#include "engine/ops/indexing/gather.h"
#include "engine/ops/op.h"
#include "engine/ops/sample/options.h"

namespace kernelserve {
namespace {

// A gather reports an int64 index as the nearest int32.
std::string ValueOf(const ErrorRecord& record, const Op& op) {
  const bool may_be_clamped = (record.value() == INT32_MAX || record.value() == INT32_MIN) &&
                              std::ranges::any_of(Operands(op), [](const Operand& operand) {
                                return operand.is_index && operand.tensor->dtype == DType::kInt64;
                              });
  return absl::StrCat(record.value(), may_be_clamped ? " or beyond" : "");
}

}  // namespace

absl::Status ToStatus(const ErrorRecord& record, const Op& op) {
  if (record.clear()) return absl::OkStatus();
  if (const auto* call = GetIf<host::Call>(&op)) return BadValue(*call, record);
  const std::string value = ValueOf(record, op);
  const auto entry = [&](absl::string_view name, absl::string_view rule) {
    return Invalid(name, "[", record.index(), "] is ", value, "; ", rule);
  };
  const auto uncovered = [&](absl::string_view rows) {
    return Invalid("sequence ", record.index(), " uses ", value, " ", rows,
                   ", more than mask, bias or block_mask covers");
  };
  const auto no_token = [&](absl::string_view name) {
    return Invalid(name, " row ", record.index(), " holds ", value,
                   ", which is not in the vocabulary");
  };
  const auto no_page = [&](absl::string_view name, const Tensor& pool) {
    return entry(name, absl::StrCat("it must be 0 or more, and below ",
                                    pool.shape[Get<CopyPages>(op).effective_axis()]));
  };
  constexpr absl::string_view kOffsetRule =
      "offsets start at 0, never decrease, and stay within the tensor's rows";
  constexpr absl::string_view kUseRule = "it must be from 0 to the rows that the sequence owns";
  switch (record.error()) {
    case ValueError::kLogitNotFinite:
      return Invalid("logits row ", record.index(),
                     " holds NaN or +inf, as sent or once biased and penalised");
    case ValueError::kNoTokenLeft:
      return Invalid("logits row ", record.index(),
                     " is all -inf or masked, so no token is left to draw");
    case ValueError::kHistoryLength:
      return entry("history_lens", "it must be from 0 to history.shape[1]");
    case ValueError::kHistoryId:
      return no_token("history");
    case ValueError::kDraftToken:
      return no_token("draft_tokens");
    case ValueError::kDraftProbability:
      return Invalid("draft_probs row ", record.index(), " holds a value that is not from 0 to 1");
    case ValueError::kBiasId:
      return no_token("logit_bias_ids");
    case ValueError::kRepeatedBiasId:
      return Invalid("logit_bias_ids row ", record.index(), " holds ", value,
                     " twice; give each token one bias");
    case ValueError::kTemperature:
    case ValueError::kTopK:
    case ValueError::kTopP:
    case ValueError::kMinP:
    case ValueError::kRepetitionPenalty:
    case ValueError::kFrequencyPenalty:
    case ValueError::kPresencePenalty:
      return BadOption(record, Get<Sample>(op));
    case ValueError::kSourcePage:
      return no_page("src_pages", Get<CopyPages>(op).read_pool());
    case ValueError::kDestinationPage:
      return no_page("dst_pages", Get<CopyPages>(op).cache);
    case ValueError::kRepeatedPage:
      return Invalid("dst_pages holds ", value, " twice; give each copy its own page");
    case ValueError::kOffsetQ:
      return entry("cu_seqlens_q", kOffsetRule);
    case ValueError::kOffsetKv:
      return entry("cu_seqlens_kv", kOffsetRule);
    case ValueError::kUsedQ:
      return entry("seqused_q", kUseRule);
    case ValueError::kUsedKv:
      return entry("seqused_kv", kUseRule);
    case ValueError::kPrefix:
      return entry("prefix_lens", "it cannot be negative");
    case ValueError::kKvStart:
      return entry("kv_start", "it must be from 0 to the keys that the sequence uses");
    case ValueError::kMaskLacksQueries:
      return uncovered("queries");
    case ValueError::kMaskLacksKeys:
      return uncovered("keys");
    case ValueError::kCacheFull:
      return entry("seqused_kv", "the new tokens do not fit in the cache from there");
    case ValueError::kGroupIndex:
      return entry("g_idx", "it must name a row of scales");
    case ValueError::kGroupOrder:
      return absl::FailedPreconditionError(
          entry("g_idx", "group_order does not allow that").message());
    case ValueError::kSparseMask:
      return Invalid("bitmask row ", record.index(),
                     " does not keep exactly 2 of the 4 columns from ", value);
    case ValueError::kExpertLogit:
      if (value != "0") return Invalid("bias[", record.index(), "] is not finite");
      return Invalid("logits row ", record.index(), " holds NaN or +inf, or is all -inf");
    case ValueError::kGroupOffset:
      return entry("offsets", "offsets start at 0, never decrease, and end at the number of rows");
    case ValueError::kSlot:
      return entry("order", "it must hold each number from 0 up to its length once");
    case ValueError::kDivisionByZero:
      return Invalid("other holds 0, which no integer can be divided by");
    case ValueError::kBadItem:
      break;
    case ValueError::kGatherIndex: {
      const auto& gather = Get<Gather>(op);
      return Invalid(Operands(op)[1].name, " holds ", value, "; each must be 0 or more, and below ",
                     gather.entries());
    }
    case ValueError::kPosition:
      return Invalid("positions holds ", value, ", which is not a row of cos and sin");
    case ValueError::kSharedSlot:
      return Invalid("block_table and seqused_kv put two new tokens in slot ", record.index(),
                     " of page ", value, "; give each its own slot");
    case ValueError::kPageId: {
      const int64_t width = FindOperand(const_cast<Op&>(op), "block_table")->shape[1];
      return Invalid("block_table[", record.index() / width, ", ", record.index() % width, "] is ",
                     value, ", which is not a page of the pool");
    }
  }
  return absl::InternalError("a kernel wrote an unknown error record");
}

}  // namespace kernelserve
