#pragma once

#include <string>

#include "client/kernelctl/load/answer_pool.h"
#include "client/kernelctl/load/tally.h"

namespace kernelserve::ctl {

struct LoadReport {
  std::string op;
  std::string summary;
  std::string device;
  std::string transport;
  int concurrency = 0;
  double flops_per_call = 0;
  double seconds = 0;  // Until the last call ended.
  Tally tally;         // With its latencies sorted.
  CheckTally checks;
};

void PrintAsText(const LoadReport& report);
void PrintAsJson(const LoadReport& report);

}  // namespace kernelserve::ctl
