#include <gmock/gmock.h>

#include <string>

#include "tests/end_to_end/chaos_client.h"

int main(int argc, char** argv) {
  if (argc == 4 && std::string(argv[1]) == kernelserve::kChaosClientFlag) {
    kernelserve::RunChaosClient(argv[2], std::stoull(argv[3]));
  }
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
