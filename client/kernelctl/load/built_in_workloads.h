#pragma once

#include <map>
#include <string>

namespace kernelserve::ctl {

// Each one's name, and its text as a workload file.
std::map<std::string, std::string> BuiltInWorkloads();

}  // namespace kernelserve::ctl
