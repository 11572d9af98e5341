#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/core/memory.h"
#include "engine/core/unique_fd.h"
#include "proto/ring.h"
#include "server/front/admission/drain.h"
#include "server/front/grpc/methods.h"
#include "server/front/observability/rpc_metrics.h"
#include "server/front/started_call.h"

namespace kernelserve {

// Of the call that opened a ring. It stands for each call on the ring.
struct RingCaller {
  std::string peer, authorization, priority;
};

// What all rings have in common.
struct RingService {
  struct Route {
    const Method* method;
    Answer answer;
    Starter start;  // May be null.
  };

  Drain& drain;
  RpcMetrics& metrics;
  int64_t max_message_bytes;
  bool spins;
  std::vector<Route> routes;
};

// The server's side of one ring. Its client can write any of its memory at any time, so each byte
// is copied out once, and only the copy is checked and used. One thread uses it at a time.
class ServedRing {
 public:
  // `memory` holds a ring::Memory. `service` outlives this.
  ServedRing(const RingService& service, RingCaller caller, Memory memory, UniqueFd socket);
  ~ServedRing();

  // Answers requests. Returns true after a while with none, and the socket then becomes readable
  // with the next. Returns false once the ring has ended.
  bool ServeUntilIdle();

  const UniqueFd& socket() const { return socket_; }

 private:
  class Context;
  struct Request;

  // Reads what has come of the next request, with no wait. True once it is whole, or refused.
  bool ReadNext();
  void CheckHeader(Request& request);

  void Start(Request& request, StartedCall* follows);

  // While a started call's job runs, starts the next, so that the device need not wait for it.
  void StartFollower(Request& request);

  // Each is false if the ring has ended.
  bool ServeOne();
  bool Await(uint64_t wanted);
  bool WriteAll(std::span<const char> from);
  bool Reply(const grpc::Status& status, const grpc::ByteBuffer& message, int32_t retry_hint_ms);

  const RingService& service_;
  const RingCaller caller_;
  const Memory mapping_;
  const UniqueFd socket_;
  ring::Memory& memory_;
  ring::End end_;
  uint32_t sequence_ = 0;
  std::unique_ptr<Request> next_;  // From its first byte until its turn.
};

}  // namespace kernelserve
