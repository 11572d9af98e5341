#pragma once

#include <thread>

namespace kernelserve {

// Ends the program with 0 if its teardown stalls. gRPC will not close a connection in the middle of
// a write, so a frozen client could otherwise keep the server for ever. Workers die with the front.
class ExitTimer {
 public:
  // It runs until it is destroyed.
  void Start();

 private:
  std::jthread thread_;
};

}  // namespace kernelserve
