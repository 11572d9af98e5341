#include "engine/cpu/cpu_platform.h"
#include "server/link/worker_flags.h"
#include "server/worker/worker.h"

int main(int argc, char** argv) {
  kernelserve::RunWorker(argc, argv, [](int index) {
    return kernelserve::OpenCpuPlatform(index, kernelserve::CpuThreadsFromFlags());
  });
}
