// Requests that must be refused before they are parsed.
#include <google/protobuf/descriptor.h>

#include <string>

#include "kernelserve/v1/kernels.pb.h"
#include "tests/client/scratch_folder.h"
#include "tests/end_to_end/served.h"
#include "tests/support/process_facts.h"
#include "tests/support/raw_call.h"
#include "tests/support/wire_bytes.h"

namespace kernelserve {
namespace {

using absl::StatusCode;
using google::protobuf::MethodDescriptor;

class Parsing : public Served {
 protected:
  absl::Status Send(const std::string& rpc, const std::string& bytes) {
    grpc::ClientContext context;
    return RawCall(Channel(), context, rpc, bytes).status();
  }

  const std::string cut_short_ = DelimitedField(1, "abc").substr(0, 3);
};

TEST_F(Parsing, EveryRpcNamesAndCountsARequestThatIsNotValid) {
  Start();
  for (const MethodDescriptor* rpc : EveryRpc()) {
    EXPECT_THAT(Send(rpc->name(), cut_short_),
                Fails(StatusCode::kInvalidArgument, "not a valid " + rpc->input_type()->name()));
    EXPECT_EQ(Rpcs(rpc->name(), "INVALID_ARGUMENT"), 1) << rpc->name();
  }
  const std::string not_utf8 = DelimitedField(v1::ExecuteRequest::kProgramIdFieldNumber, "\xff");
  EXPECT_THAT(Send("ExecuteStream", not_utf8),
              Fails(StatusCode::kInvalidArgument, "not a valid ExecuteRequest"));
}

TEST_F(Parsing, AFloodOfEmptyMessagesIsRefusedUnparsed) {
  Start();
  const auto tensor = Must(client().Upload(Floats({1}, {7})));
  const std::string flood = Repeated(DelimitedField(1, ""), 4 << 20);
  for (const char* rpc : {"Attention", "Execute", "ExecuteStream", "CreateProgram"})
    EXPECT_THAT(Send(rpc, flood), Fails(StatusCode::kInvalidArgument, "too many fields")) << rpc;
  for (const char* rpc : {"GetInfo", "CreateLease", "ReleaseTensor"}) {
    EXPECT_THAT(Send(rpc, flood.substr(0, 20000)),
                Fails(StatusCode::kInvalidArgument, "over 1 MiB"))
        << rpc;
  }
  if (kMemoryIsMeasurable) {
    EXPECT_LT(PeakResidentBytes(server().pid()), 200 << 20) << "parsed, it takes over 1 GB";
  }
  EXPECT_THAT(FloatsOf(Must(tensor.Read())), testing::ElementsAre(7));
}

TEST_F(Parsing, AStrangersRequestIsNotRead) {
  const ScratchFolder folder;
  const std::string tokens = folder.Write("tokens", "secret\n");
  Start({"--token_file=" + tokens}, {.token_file = tokens});
  for (const MethodDescriptor* rpc : EveryRpc())
    EXPECT_THAT(Send(rpc->name(), cut_short_), Fails(StatusCode::kUnauthenticated)) << rpc->name();
}

}  // namespace
}  // namespace kernelserve
