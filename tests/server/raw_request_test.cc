// The bound on a request's parsed size, against what protobuf really makes of it.
#include "server/front/grpc/raw_request.h"

#include <gmock/gmock.h>
#include <google/protobuf/stubs/logging.h>
#include <gtest/gtest.h>

#include <memory>
#include <random>
#include <string>
#include <vector>

#include "kernelserve/v1/kernels.pb.h"
#include "server/front/grpc/methods.h"
#include "tests/support/must.h"
#include "tests/support/wire_bytes.h"

namespace kernelserve {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using testing::HasSubstr;

// gRPC delivers a request in slices, which end anywhere.
absl::StatusOr<int64_t> SizeOf(const std::string& bytes, const Descriptor& type,
                               size_t slice_bytes = 4096) {
  std::vector<grpc::Slice> slices;
  for (size_t at = 0; at < bytes.size(); at += slice_bytes)
    slices.emplace_back(bytes.substr(at, slice_bytes));
  grpc::ByteBuffer buffer(slices.data(), slices.size());
  return ParsedSize(buffer, type, kMostAddedToWork);
}

// Null if protobuf refuses the bytes.
std::unique_ptr<Message> Parsed(const std::string& bytes, const Descriptor& type) {
  const google::protobuf::LogSilencer quiet;
  std::unique_ptr<Message> message(
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(&type)->New());
  return message->ParseFromString(bytes) ? std::move(message) : nullptr;
}

std::string RandomMessage(const Descriptor& type, std::mt19937& random) {
  std::string bytes;
  for (auto fields = random() % 5; fields > 0; --fields) {
    const FieldDescriptor* field =
        type.FindFieldByNumber(static_cast<int>(1 + random() % (type.field_count() + 1)));
    const int number = field != nullptr ? field->number() : 999;
    if (field != nullptr && field->message_type() != nullptr) {
      bytes += DelimitedField(number, RandomMessage(*field->message_type(), random));
    } else if (random() % 2 == 0) {
      bytes += DelimitedField(number, std::string(random() % 40 * 8, '\1'));
    } else {
      bytes += VarintField(number, uint64_t{1} << (random() % 64));
    }
  }
  return bytes;
}

// Every way to reach a field from `type`, each with the shortest value of its kind, `copies` times.
std::vector<std::string> Floods(const Descriptor& type, int copies) {
  std::vector<std::string> floods = {Repeated(DelimitedField(999, ""), copies),
                                     Repeated(VarintField(999, 0), copies)};
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor& field = *type.field(i);
    floods.push_back(Repeated(DelimitedField(field.number(), ""), copies));
    if (field.is_packable()) {
      EXPECT_THAT(field.type_name(), testing::MatchesRegex("bool|float|double|u?int64"))
          << "ScanNumbers knows no other";
      floods.push_back(DelimitedField(field.number(), std::string(size_t{8} * copies, '\0')));
    }
    if (field.message_type() == nullptr) continue;
    for (const std::string& inner : Floods(*field.message_type(), copies))
      floods.push_back(DelimitedField(field.number(), inner));
  }
  return floods;
}

TEST(ParsedSize, BoundsAFloodOfAnyOneField) {
  constexpr int kJustPastADoubling = 129;
  for (const Method& method : Methods()) {
    for (const std::string& bytes : Floods(*method.request, kJustPastADoubling)) {
      const std::unique_ptr<Message> parsed = Parsed(bytes, *method.request);
      ASSERT_NE(parsed, nullptr);
      ASSERT_GE(Must(SizeOf(bytes, *method.request)), parsed->SpaceUsedLong())
          << method.name << ": " << parsed->ShortDebugString().substr(0, 200);
    }
  }
}

TEST(ParsedSize, BoundsRandomRequestsHoweverTheyAreSliced) {
  std::mt19937 random(1);
  int damaged_but_valid = 0, refused = 0;
  for (int i = 0; i < 10000; ++i) {
    const Descriptor& type = *Methods()[random() % Methods().size()].request;
    std::string bytes = RandomMessage(type, random);
    const bool damaged = !bytes.empty() && i % 2 == 1;
    if (damaged) bytes[random() % bytes.size()] = static_cast<char>(random());
    const absl::StatusOr<int64_t> size = SizeOf(bytes, type);
    ASSERT_EQ(SizeOf(bytes, type, 1 + random() % 7), size) << "draw " << i;
    const std::unique_ptr<Message> parsed = Parsed(bytes, type);
    ASSERT_TRUE(damaged || (size.ok() && parsed != nullptr)) << "draw " << i;
    refused += size.ok() ? 0 : 1;
    if (!size.ok() || parsed == nullptr) continue;
    damaged_but_valid += damaged ? 1 : 0;
    ASSERT_GE(*size, parsed->SpaceUsedLong()) << "draw " << i;
  }
  EXPECT_GT(damaged_but_valid, 100);
  EXPECT_GT(refused, 100);
}

TEST(ParsedSize, CountsInlineDataOnce) {
  v1::GemmRequest request;
  request.add_items()->mutable_a()->mutable_data()->assign(1000000, '\0');
  EXPECT_NEAR(Must(SizeOf(request.SerializeAsString(), *v1::GemmRequest::descriptor())), 1001000,
              1000);
}

TEST(ParsedSize, LeavesRoomForTheMostOpsOfFourTensors) {
  v1::Tensor tensor;
  tensor.set_dtype(v1::DTYPE_BFLOAT16);
  tensor.set_resident_id("some tensor");
  tensor.mutable_shape()->Resize(4, 4096);
  v1::ExecuteRequest request;
  v1::AttentionOp& op = *request.add_ops()->mutable_attention();
  *op.mutable_q() = *op.mutable_k() = *op.mutable_v() = *op.mutable_out() = tensor;
  const std::string bytes = Repeated(request.SerializeAsString(), 65536);
  EXPECT_EQ(SizeOf(bytes, *v1::ExecuteRequest::descriptor()).status(), absl::OkStatus());
}

TEST(ParsedSize, LeavesRoomForEveryOptionOfEachOfTheMostRows) {
  constexpr int kMostRows = 1 << 20;
  v1::SampleRequest request;
  v1::SampleOp& op = *request.add_items();
  for (auto* list : {op.mutable_temperature(), op.mutable_top_p(), op.mutable_min_p(),
                     op.mutable_repetition_penalty(), op.mutable_frequency_penalty(),
                     op.mutable_presence_penalty()})
    list->Resize(kMostRows, 1);
  op.mutable_top_k()->Resize(kMostRows, 1 << 24);
  for (auto* list : {op.mutable_seed(), op.mutable_offset()}) list->Resize(kMostRows, UINT64_MAX);
  EXPECT_EQ(SizeOf(request.SerializeAsString(), *v1::SampleRequest::descriptor()).status(),
            absl::OkStatus());
}

TEST(ParsedSize, RefusesAChildThatOverrunsItsParent) {
  // Protobuf would read the flood as the child's fields before it noticed.
  const std::string flood = DelimitedField(999, Repeated(DelimitedField(999, ""), 10));
  const std::string child = DelimitedField(v1::Op::kGemmFieldNumber, flood);
  const std::string bytes = DelimitedField(v1::ExecuteRequest::kOpsFieldNumber,
                                           child.substr(0, child.size() - flood.size())) +
                            flood;
  EXPECT_THAT(SizeOf(bytes, *v1::ExecuteRequest::descriptor()).status().message(),
              HasSubstr("not a valid ExecuteRequest"));
}

}  // namespace
}  // namespace kernelserve
