#pragma once

#include <gmock/gmock.h>
#include <grpcpp/channel.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/cpp/client.h"
#include "tests/support/server_process.h"

namespace kernelserve {

// The value, or an exception, which GoogleTest reports as the test's failure.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

// Matches a status with this code whose message holds `text`.
testing::Matcher<absl::Status> Fails(absl::StatusCode code, const std::string& text = "");
absl::Status StatusOf(const grpc::Status& status);

// Polls for up to a minute.
bool Eventually(const std::function<bool()>& condition);

v1::Tensor Floats(client::Shape shape, const std::vector<float>& values);
std::vector<float> FloatsOf(const v1::Tensor& tensor);

// [1, 2] @ [[3, 4], [5, 6]], which is kProduct.
v1::GemmOp SmallGemm();
inline const std::vector<float> kProduct = {13, 16};

// A GEMM of ones that keeps `reference` busy for about a second; each output is kSlowGemmSum.
v1::GemmOp SlowGemm();
inline constexpr float kSlowGemmSum = 1 << 20;

v1::Op AsOp(v1::GemmOp gemm);

// A test with a real server and a client of it.
class Served : public testing::Test {
 protected:
  void Start(const std::vector<std::string>& flags = {});

  // Skips the test where there is no GPU, unless KERNELSERVE_REQUIRE_GPU is 1.
  void StartOn(const std::string& device, std::vector<std::string> flags = {});
  void TearDown() override;

  ServerProcess& server() { return *server_; }
  const client::Client& client() { return *client_; }

  // For requests that the client library would not send.
  std::shared_ptr<grpc::Channel> Channel();

  std::string Scrape();

  // The sum of the series with this name and these labels, such as R"(op="gemm")". There must be
  // one.
  double Metric(const std::string& name, const std::vector<std::string>& labels = {});
  double Calls(const std::string& op, const std::string& backend, const std::string& outcome);

  // The first device's, once it serves.
  pid_t WorkerPid();

  int LogLinesWith(const std::string& text);

 private:
  std::unique_ptr<ServerProcess> server_;
  std::optional<client::Client> client_;
};

}  // namespace kernelserve
