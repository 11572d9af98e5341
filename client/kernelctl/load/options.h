#pragma once

#include <string>
#include <vector>

#include "client/kernelctl/commands/command.h"
#include "client/kernelctl/flag_values.h"
#include "client/kernelctl/load/objective.h"
#include "client/kernelctl/load/schedule.h"

namespace kernelserve::ctl {

struct LoadOptions {
  Placement placement = Placement::kAuto;
  std::vector<int> concurrencies;  // For each server. Empty means the default.
  std::vector<double> rates;       // For all servers together. Empty means a closed loop.
  Arrivals arrivals = Arrivals::kPoisson;
  double duration_seconds = 10;  // Of each step.
  double warm_up_seconds = 0;
  std::vector<Objective> objectives;
  bool sweep = false;
  int sweep_steps = 6;
  int check_every = 50;  // Of each op's calls in a step, starting with its first.
  std::string html_path;
  bool quiet = false;

  bool open_loop() const { return sweep || !rates.empty(); }

  // `concurrencies`, or the default.
  std::vector<int> Concurrencies() const;

  // Refuses flags that do not go together.
  absl::Status Validate() const;
};

struct LoadFlag {
  std::string name;
  std::string syntax;
  std::string help;
  Parser parse;
};

// The flags that take numbers or text. They write to `options`.
std::vector<LoadFlag> LoadFlags(LoadOptions& options);

}  // namespace kernelserve::ctl
