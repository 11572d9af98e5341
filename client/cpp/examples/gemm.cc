// Multiplies a batch of activations by a weight that stays on the server's device.
//
//   kernelserve-example-gemm [ADDRESS]

#include <iostream>
#include <utility>
#include <vector>

#include "client/cpp/client.h"

namespace {

namespace ks = kernelserve::client;
namespace v1 = kernelserve::v1;

absl::Status Multiply(const char* address) {
  const auto client = ks::Client::Connect(address);
  if (!client.ok()) return client.status();

  const std::vector<float> w = {1, 0, 0, 1, 1, 1};
  const auto weight = client->Upload(ks::InlineTensor(v1::DTYPE_FLOAT32, {3, 2}, ks::AsBytes(w)));
  if (!weight.ok()) return weight.status();

  // Shared memory beside the server, and inline bytes from anywhere else.
  auto workspace = client->CreateWorkspace(1 << 20);
  if (!workspace.ok()) return workspace.status();
  const std::vector<float> x = {1, 2, 3, 4, 5, 6};
  const auto a = workspace->Input(v1::DTYPE_FLOAT32, {2, 3}, ks::AsBytes(x));
  if (!a.ok()) return a.status();
  const auto out = workspace->Output(v1::DTYPE_FLOAT32, {2, 2});
  if (!out.ok()) return out.status();

  v1::GemmOp op;
  *op.mutable_a() = *a;
  *op.mutable_b() = weight->tensor();
  if (const auto& shared = *out) *op.mutable_out() = *shared;
  const auto result = client->Run(std::move(op));
  if (!result.ok()) return result.status();

  const auto bytes = workspace->Bytes(result->outputs().at("out"));
  if (!bytes.ok()) return bytes.status();
  for (const float value : ks::ToVector<float>(*bytes)) std::cout << value << ' ';
  std::cout << "from " << result->backend() << " on " << result->device() << '\n';
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status = Multiply(argc > 1 ? argv[1] : "127.0.0.1:50051");
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
