#include "engine/cuda/cuda_platform.h"
#include "server/worker/worker.h"

int main(int argc, char** argv) {
  kernelserve::RunWorker(argc, argv, kernelserve::OpenCudaPlatform);
}
