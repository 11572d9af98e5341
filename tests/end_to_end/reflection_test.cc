// What the server tells of its own protos.
#include <google/protobuf/descriptor.pb.h>
#include <grpc/reflection/v1/reflection.grpc.pb.h>
#include <grpc/reflection/v1alpha/reflection.grpc.pb.h>

#include <csignal>
#include <list>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "tests/end_to_end/served.h"
#include "tests/support/process_facts.h"

namespace kernelserve {
namespace {

using absl::StatusCode;
using testing::IsSupersetOf;

template <typename Service, typename RequestType, typename ResponseType>
class Conversation {
 public:
  using Request = RequestType;

  explicit Conversation(const std::shared_ptr<grpc::Channel>& channel)
      : stream_(Service::NewStub(channel)->ServerReflectionInfo(&context_)) {}

  bool Send(const Request& request) { return stream_->Write(request); }

  // Empty if the stream has ended.
  ResponseType Ask(const Request& request) {
    ResponseType response;
    if (Send(request)) stream_->Read(&response);
    return response;
  }

  std::vector<std::string> Services() {
    Request request;
    request.set_list_services("");
    const ResponseType response = Ask(request);
    std::vector<std::string> names;
    for (const auto& service : response.list_services_response().service())
      names.push_back(service.name());
    return names;
  }

  absl::Status End() {
    stream_->WritesDone();
    return StatusOf(stream_->Finish());
  }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<Request, ResponseType>> stream_;
};

namespace current = grpc::reflection::v1;
namespace alpha = grpc::reflection::v1alpha;
using Versions =
    testing::Types<Conversation<current::ServerReflection, current::ServerReflectionRequest,
                                current::ServerReflectionResponse>,
                   Conversation<alpha::ServerReflection, alpha::ServerReflectionRequest,
                                alpha::ServerReflectionResponse>>;

template <typename>
class Reflection : public Served {
 protected:
  void SetUp() override { Start({"--shutdown_grace=1h"}); }
};
TYPED_TEST_SUITE(Reflection, Versions);

TYPED_TEST(Reflection, EachListedServiceComesFirstWithAllThatItImportsOnce) {
  TypeParam conversation(this->Channel());
  const std::vector<std::string> services = conversation.Services();
  ASSERT_THAT(services,
              testing::UnorderedElementsAre("kernelserve.v1.Kernels", "kernelserve.v1.Memory",
                                            "kernelserve.v1.Admin", "grpc.health.v1.Health",
                                            "grpc.reflection.v1.ServerReflection",
                                            "grpc.reflection.v1alpha.ServerReflection"));
  for (const std::string& service : services) {
    typename TypeParam::Request request;
    request.set_file_containing_symbol(service);
    const auto response = conversation.Ask(request);
    EXPECT_EQ(response.original_request().file_containing_symbol(), service);
    const auto& descriptions = response.file_descriptor_response().file_descriptor_proto();
    ASSERT_FALSE(descriptions.empty()) << service;

    google::protobuf::FileDescriptorProto file;
    std::set<std::string> sent, imported;
    for (const std::string& description : descriptions) {
      ASSERT_TRUE(file.ParseFromString(description));
      EXPECT_TRUE(sent.insert(file.name()).second) << file.name();
      imported.insert(file.dependency().begin(), file.dependency().end());
    }
    EXPECT_THAT(sent, IsSupersetOf(imported));
    ASSERT_TRUE(file.ParseFromString(descriptions[0]));
    EXPECT_EQ(file.package() + "." + file.service().at(0).name(), service);

    request.set_file_by_filename(file.name());
    EXPECT_EQ(conversation.Ask(request).file_descriptor_response().SerializeAsString(),
              response.file_descriptor_response().SerializeAsString());
  }
  Must(conversation.End());
}

TYPED_TEST(Reflection, EachKindOfSymbolIsFound) {
  TypeParam conversation(this->Channel());
  for (const std::string symbol :
       {"OUTCOME_FAILED", "DTYPE_FLOAT32", "Dtype", "Tensor", "Tensor.shape", "Kernels.Gemm"}) {
    typename TypeParam::Request request;
    request.set_file_containing_symbol("kernelserve.v1." + symbol);
    EXPECT_TRUE(conversation.Ask(request).has_file_descriptor_response()) << symbol;
  }
  Must(conversation.End());
}

TYPED_TEST(Reflection, WhatIsNotThereLeavesTheStreamOpen) {
  TypeParam conversation(this->Channel());
  typename TypeParam::Request request;
  const auto code = [&] { return conversation.Ask(request).error_response().error_code(); };
  EXPECT_EQ(code(), grpc::INVALID_ARGUMENT);
  request.set_file_by_filename("other.proto");
  EXPECT_EQ(code(), grpc::NOT_FOUND);
  request.set_file_by_filename("kernelserve/link/link.proto");
  EXPECT_EQ(code(), grpc::NOT_FOUND);
  request.set_file_containing_symbol("kernelserve.v1.Other");
  EXPECT_EQ(code(), grpc::NOT_FOUND);
  request.mutable_file_containing_extension()->set_containing_type("kernelserve.v1.Tensor");
  EXPECT_EQ(code(), grpc::NOT_FOUND);
  request.set_all_extension_numbers_of_type("kernelserve.v1.Other");
  EXPECT_EQ(code(), grpc::NOT_FOUND);
  request.set_all_extension_numbers_of_type("kernelserve.v1.Tensor");
  EXPECT_EQ(conversation.Ask(request).all_extension_numbers_response().base_type_name(),
            "kernelserve.v1.Tensor");
  Must(conversation.End());
}

TYPED_TEST(Reflection, ALongRequestIsRefused) {
  TypeParam conversation(this->Channel());
  typename TypeParam::Request request;
  request.set_file_by_filename(std::string(1021, 'x'));
  ASSERT_EQ(request.ByteSizeLong(), 1024);
  EXPECT_EQ(conversation.Ask(request).error_response().error_code(), grpc::NOT_FOUND);
  request.mutable_file_by_filename()->push_back('x');
  conversation.Ask(request);
  EXPECT_THAT(conversation.End(), Fails(StatusCode::kInvalidArgument, "1 KiB"));
}

TYPED_TEST(Reflection, AnOpenStreamHoldsNoThread) {
  constexpr int kStreams = 60;
  const auto channel = this->Channel();
  const int64_t before = ThreadCount(this->server().pid());
  std::list<TypeParam> conversations;
  for (int i = 0; i < kStreams; ++i)
    ASSERT_FALSE(conversations.emplace_back(channel).Services().empty());
  EXPECT_TRUE(
      Eventually([&] { return ThreadCount(this->server().pid()) < before + kStreams / 2; }));
  for (TypeParam& conversation : conversations) Must(conversation.End());
}

TYPED_TEST(Reflection, AReplyThatIsNotReadDoesNotHoldUpAShutdown) {
  grpc::ChannelArguments small_window;
  small_window.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  small_window.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 1024);
  TypeParam conversation(this->NewChannel(small_window));
  typename TypeParam::Request request;
  request.set_file_containing_symbol("kernelserve.v1.Kernels");
  for (int i = 0; i < 100; ++i) ASSERT_TRUE(conversation.Send(request));
  std::this_thread::sleep_for(std::chrono::milliseconds(500));  // For the window to fill.
  EXPECT_EQ(this->server().Stop(SIGTERM), 0);
}

}  // namespace
}  // namespace kernelserve
