// Leases, shared buffers and resident tensors, over raw gRPC.
#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>
#include <cstddef>
#include <deque>
#include <fstream>
#include <future>
#include <sstream>

#include "kernelserve/v1/kernels.grpc.pb.h"
#include "kernelserve/v1/memory.grpc.pb.h"
#include "server/link/descriptors.h"
#include "tests/end_to_end/served.h"

namespace kernelserve {
namespace {

using absl::StatusCode;
using Stub = v1::Memory::Stub;

class Leased : public Served {
 protected:
  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*rpc)(grpc::ClientContext*, const Request&,
                                                          Response*),
                                const std::string& lease, const Request& request = {}) {
    grpc::ClientContext context;
    if (!lease.empty()) context.AddMetadata("kernelserve-lease", lease);
    Response response;
    absl::Status status = StatusOf((Stub(Channel()).*rpc)(&context, request, &response));
    if (!status.ok()) return status;
    return response;
  }

  absl::StatusOr<v1::CreateLeaseResponse> CreateLease(uint32_t ttl_ms = 100'000) {
    v1::CreateLeaseRequest request;
    request.set_ttl_ms(ttl_ms);
    return Call(&Stub::CreateLease, "", request);
  }

  absl::StatusOr<v1::CreateBufferResponse> CreateBuffer(const std::string& lease, uint64_t size) {
    v1::CreateBufferRequest request;
    request.set_size_bytes(size);
    return Call(&Stub::CreateBuffer, lease, request);
  }

  v1::Tensor CreateTensor(const std::string& lease) {
    v1::CreateTensorRequest request;
    request.set_dtype(v1::DTYPE_FLOAT32);
    request.add_shape(100);
    return Must(Call(&Stub::CreateTensor, lease, request)).tensor();
  }

  // The descriptor that the server gives for a ticket; invalid if it gives none.
  static UniqueFd Redeem(const v1::CreateBufferResponse& buffer, const std::string& ticket) {
    sockaddr_un address{.sun_family = AF_UNIX};
    const size_t length = buffer.socket_address().copy(address.sun_path, sizeof(address.sun_path));
    address.sun_path[0] = '\0';
    const UniqueFd side(socket(AF_UNIX, SOCK_STREAM, 0));
    EXPECT_EQ(connect(side.get(), reinterpret_cast<sockaddr*>(&address),
                      offsetof(sockaddr_un, sun_path) + length),
              0);
    EXPECT_EQ(write(side.get(), ticket.data(), ticket.size()), ticket.size());
    std::deque<UniqueFd> fds;
    char granted = 0;
    EXPECT_TRUE(
        Eventually([&] { return ReceiveWithDescriptor(side.get(), &granted, 1, fds) == 1; }));
    EXPECT_EQ(granted, fds.size());
    return fds.empty() ? UniqueFd() : std::move(fds.front());
  }

  bool WorkerMapsABuffer() {
    std::stringstream maps;
    maps << std::ifstream("/proc/" + std::to_string(WorkerPid()) + "/maps").rdbuf();
    return maps.str().find("kernelserve-buffer") != std::string::npos;
  }
};

TEST_F(Leased, ATicketWorksOnceAndTheBufferCannotBeResized) {
  Start();
  const v1::CreateBufferResponse buffer = Must(CreateBuffer(Must(CreateLease()).lease_id(), 4096));
  EXPECT_FALSE(Redeem(buffer, buffer.buffer_id()).valid());
  const UniqueFd fd = Redeem(buffer, buffer.ticket());
  ASSERT_TRUE(fd.valid());
  EXPECT_NE(ftruncate(fd.get(), 0), 0);
  EXPECT_FALSE(Redeem(buffer, buffer.ticket()).valid());
}

TEST_F(Leased, OneLeaseCannotTouchAnothersMemory) {
  Start();
  const std::string owner = Must(CreateLease()).lease_id();
  const std::string other = Must(CreateLease()).lease_id();
  v1::ReadTensorRequest read;
  *read.mutable_source() = CreateTensor(owner);
  v1::ReleaseTensorRequest release;
  release.set_resident_id(read.source().resident_id());

  EXPECT_THAT(Call(&Stub::ReadTensor, other, read).status(),
              Fails(StatusCode::kNotFound, "source.resident_id"));
  EXPECT_THAT(Call(&Stub::ReleaseTensor, other, release).status(), Fails(StatusCode::kNotFound));
  EXPECT_THAT(Call(&Stub::ReadTensor, "", read).status(), Fails(StatusCode::kInvalidArgument));
  Must(Call(&Stub::ReleaseLease, other));
  EXPECT_EQ(Must(Call(&Stub::ReadTensor, owner, read)).tensor().data(), std::string(400, '\0'));

  // The slab goes on, but the tensor does not.
  read.mutable_source()->set_offset(4);
  EXPECT_THAT(Call(&Stub::ReadTensor, owner, read).status(),
              Fails(StatusCode::kInvalidArgument, "holds 400"));
}

TEST_F(Leased, ALeaseThatRunsOutFreesItsMemory) {
  Start();
  const std::string lease = Must(CreateLease()).lease_id();
  CreateTensor(lease);
  Must(CreateBuffer(lease, 1000));
  EXPECT_EQ(Metric("kernelserve_resident_bytes"), 400);
  EXPECT_EQ(Metric("kernelserve_shared_bytes"), 1000);

  v1::RenewLeaseRequest renew;
  renew.set_ttl_ms(1);
  Must(Call(&Stub::RenewLease, lease, renew));
  EXPECT_TRUE(Eventually([&] {
    return Metric("kernelserve_leases") + Metric("kernelserve_resident_bytes") +
               Metric("kernelserve_shared_bytes") ==
           0;
  }));
  EXPECT_THAT(Call(&Stub::RenewLease, lease).status(), Fails(StatusCode::kNotFound, "has ended"));
}

TEST_F(Leased, ABufferReleasedInFlightLastsUntilItsOpEnds) {
  Start();
  const std::string lease = Must(CreateLease()).lease_id();
  const v1::CreateBufferResponse buffer = Must(CreateBuffer(lease, 4096));
  const UniqueFd fd = Redeem(buffer, buffer.ticket());
  v1::GemmRequest request;
  v1::GemmOp& op = *request.add_items() = SlowGemm();
  *op.mutable_out() = client::TensorSpec(v1::DTYPE_FLOAT32, {16, 8});
  op.mutable_out()->set_buffer_id(buffer.buffer_id());
  auto call = std::async(std::launch::async, [&] {
    grpc::ClientContext context;
    context.AddMetadata("kernelserve-lease", lease);
    v1::GemmResponse response;
    EXPECT_TRUE(v1::Kernels::NewStub(Channel())->Gemm(&context, request, &response).ok());
    return client::ToStatus(response.results(0));
  });
  EXPECT_TRUE(Eventually([&] { return WorkerMapsABuffer(); }));
  Must(Call(&Stub::ReleaseLease, lease));

  EXPECT_EQ(call.get(), absl::OkStatus());
  float last = 0;
  ASSERT_EQ(pread(fd.get(), &last, sizeof(last), 127 * sizeof(last)), sizeof(last));
  EXPECT_EQ(last, kSlowGemmSum);
  EXPECT_TRUE(
      Eventually([&] { return Metric("kernelserve_shared_bytes") == 0 && !WorkerMapsABuffer(); }));
}

TEST_F(Leased, ACallPastItsDeadlineIsNotRunAndHoldsItsPlaceUntilTheWorkerDropsIt) {
  Start({"--max_calls=1"});
  const pid_t worker = WorkerPid();
  kill(worker, SIGSTOP);
  const auto hasty =
      Must(client::Client::Connect(server().address(), {.timeout = std::chrono::seconds(1)}));
  auto call = std::async(std::launch::async, [&] { return hasty.Run(SmallGemm()).status(); });
  EXPECT_TRUE(Eventually([&] { return Metric("kernelserve_calls_in_flight") == 1; }));
  EXPECT_THAT(hasty.Run(SmallGemm()).status(),
              Fails(StatusCode::kResourceExhausted, "--max_calls"));
  EXPECT_THAT(call.get(), Fails(StatusCode::kDeadlineExceeded));
  EXPECT_TRUE(
      Eventually([&] { return Metric("kernelserve_ops_total", {R"(code="CANCELLED")"}) == 1; }));
  EXPECT_EQ(Metric("kernelserve_calls_in_flight"), 1);
  kill(worker, SIGCONT);
  EXPECT_TRUE(Eventually([&] { return Metric("kernelserve_calls_in_flight") == 0; }));
  Must(client().Run(SmallGemm()));
  EXPECT_EQ(Metric("kernelserve_backend_calls_total"), 1);
}

TEST_F(Leased, MemoryLimitsAreRefusedByName) {
  Start({"--max_leases=2", "--max_buffers=1", "--max_shared_bytes=5000",
         "--max_resident_bytes=1000", "--max_lease_ttl=200s"});
  EXPECT_THAT(CreateLease(0).status(), Fails(StatusCode::kInvalidArgument, "ttl_ms is 0"));
  EXPECT_THAT(CreateLease(200'001).status(),
              Fails(StatusCode::kInvalidArgument, "--max_lease_ttl"));
  const std::string lease = Must(CreateLease()).lease_id();
  EXPECT_THAT(CreateBuffer(lease, 0).status(), Fails(StatusCode::kInvalidArgument, "size_bytes"));
  EXPECT_THAT(CreateBuffer(lease, UINT64_MAX).status(),
              Fails(StatusCode::kResourceExhausted, "--max_shared_bytes"));
  Must(CreateBuffer(lease, 1));
  EXPECT_THAT(CreateBuffer(lease, 1).status(),
              Fails(StatusCode::kResourceExhausted, "--max_buffers"));
  const auto fits = Must(client().CreateTensor(v1::DTYPE_FLOAT32, {250}));
  EXPECT_THAT(client().CreateTensor(v1::DTYPE_FLOAT32, {1}).status(),
              Fails(StatusCode::kResourceExhausted, "--max_resident_bytes"));
  EXPECT_THAT(CreateLease().status(), Fails(StatusCode::kResourceExhausted, "--max_leases"));
}

}  // namespace
}  // namespace kernelserve
