#include "engine/cuda/cuda_device.h"

#include <cudnn.h>

#include <limits>
#include <utility>

#include "engine/core/status.h"
#include "engine/cuda/slabs.h"
#include "kernels/cuda/launch.h"

namespace kernelserve {
namespace {

constexpr int kOldestSm = 75;

// Sending a view's gaps along with it beats gathering on the host, up to about this many times its
// own bytes.
constexpr int64_t kMostBytesSentPerByteUsed = 4;

Tensor DenseLike(const Tensor& tensor, void* data, Place place) {
  return Tensor::Dense(tensor.dtype, tensor.shape, data, place);
}

}  // namespace

absl::StatusOr<std::unique_ptr<CudaDevice>> CudaDevice::Open(int index) {
  std::unique_ptr<CudaDevice> device(new CudaDevice(index));
  if (const absl::Status status = device->Initialize(); !status.ok()) {
    return absl::UnavailableError(status.message());
  }
  return device;
}

// A bounce is at most a few times a tensor that has been admitted, so it needs no limit of its own.
CudaDevice::CudaDevice(int index)
    : index_(index),
      host_bounce_(AllocateHost, std::numeric_limits<int64_t>::max()),
      device_bounce_([this](int64_t bytes) { return Allocate(bytes); },
                     std::numeric_limits<int64_t>::max()) {}

absl::Status CudaDevice::Initialize() {
  int driver = 0;
  KS_RETURN_IF_ERROR(ToStatus(cudaDriverGetVersion(&driver)));
  if (driver == 0) return absl::UnavailableError("no NVIDIA driver is installed");
  int count = 0;
  KS_RETURN_IF_ERROR(ToStatus(cudaGetDeviceCount(&count)));
  if (index_ >= count)
    return absl::UnavailableError(absl::StrCat("the driver shows ", count, " GPUs"));
  cudaDeviceProp properties{};
  KS_RETURN_IF_ERROR(ToStatus(cudaGetDeviceProperties(&properties, index_)));
  const int sm = properties.major * 10 + properties.minor;
  if (sm < kOldestSm) {
    return absl::UnavailableError(absl::StrCat("needs sm_", kOldestSm, " or later, got sm_", sm));
  }
  const size_t cudnn = cudnnGetVersion();
  info_ = {.name = absl::StrCat("cuda:", index_),
           .description = absl::StrCat(properties.name, ", sm_", sm, ", CUDA driver ",
                                       driver / 1000, ".", driver % 1000 / 10, ", cuDNN ",
                                       cudnn / 10000, ".", cudnn / 100 % 100, ".", cudnn % 100),
           .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem),
           .place = Place::kDevice,
           .sm = sm,
           .shared_memory_per_block = static_cast<int64_t>(properties.sharedMemPerBlockOptin),
           .devices_of_this_kind = count,
           .multiprocessors = properties.multiProcessorCount};

  KS_RETURN_IF_ERROR(ToStatus(cudaSetDevice(index_)));
  cudaStream_t stream = nullptr;
  KS_RETURN_IF_ERROR(ToStatus(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)));
  stream_.reset(stream);
  for (Event* owner : {&start_, &stop_}) {
    cudaEvent_t event = nullptr;
    KS_RETURN_IF_ERROR(ToStatus(cudaEventCreate(&event)));
    owner->reset(event);
  }
  // In host memory that kernels can write, so that reading it takes no copy.
  void* record = nullptr;
  KS_RETURN_IF_ERROR(ToStatus(cudaHostAlloc(&record, sizeof(ErrorRecord), cudaHostAllocMapped)));
  error_record_.reset(new (record) ErrorRecord);

  constexpr int64_t kCounterBytes = LaunchContext::kCounters * int64_t{sizeof(unsigned)};
  KS_ASSIGN_OR_RETURN(counters_, Allocate(kCounterBytes));
  return Zero(counters_.get(), kCounterBytes);
}

absl::Status CudaDevice::Checked(const absl::Status& status) {
  if (!status.ok()) KS_RETURN_IF_ERROR(Synchronize());
  return status;
}

absl::StatusOr<Memory> CudaDevice::Allocate(int64_t bytes) {
  void* data = nullptr;
  const absl::Status status = ToStatus(cudaMalloc(&data, bytes));
  if (absl::IsResourceExhausted(status)) {
    return absl::ResourceExhaustedError(
        absl::StrCat(info_.name, " has no room for another ", bytes, " bytes"));
  }
  KS_RETURN_IF_ERROR(Checked(status));
  return Memory(static_cast<std::byte*>(data), [](std::byte* owned) { (void)cudaFree(owned); });
}

absl::StatusOr<UniqueFd> CudaDevice::CreateSlab(int64_t bytes) {
  absl::StatusOr<UniqueFd> slab = CreateCudaSlab(index_, bytes);
  KS_RETURN_IF_ERROR(Checked(slab.status()));
  return slab;
}

absl::StatusOr<Memory> CudaDevice::MapSlab(int fd, int64_t bytes) {
  absl::StatusOr<Memory> memory = MapCudaSlab(index_, fd, bytes);
  KS_RETURN_IF_ERROR(Checked(memory.status()));
  return memory;
}

absl::StatusOr<Memory> CudaDevice::MapHostBuffer(int fd, int64_t bytes) {
  KS_ASSIGN_OR_RETURN(Memory mapping, MapSharedMemory(fd, bytes));
  // Pages that cannot be pinned still copy correctly, only slower.
  if (!ToStatus(cudaHostRegister(mapping.get(), bytes, cudaHostRegisterDefault)).ok())
    return mapping;
  auto unmap = mapping.get_deleter();
  return Memory(mapping.release(), [unmap = std::move(unmap)](std::byte* data) {
    ToStatus(cudaHostUnregister(data)).IgnoreError();
    unmap(data);
  });
}

absl::Status CudaDevice::Copy(const Tensor& from, const Tensor& to) {
  if (from.elements() == 0) return absl::OkStatus();
  if (from.place == Place::kDevice) {
    return Checked(to.place == Place::kDevice ? CopyOnDevice(from, to) : Download(from, to));
  }
  if (to.place == Place::kDevice) return Checked(Upload(from, to));
  KS_RETURN_IF_ERROR(Synchronize());  // Queued copies may touch either tensor.
  CopyOnHost(from, to);
  return absl::OkStatus();
}

absl::Status CudaDevice::CopyBytes(void* to, const void* from, int64_t bytes) {
  return ToStatus(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()));
}

absl::Status CudaDevice::CopyOnDevice(const Tensor& from, const Tensor& to) {
  if (from.IsDense() && to.IsDense()) return CopyBytes(to.data, from.data, from.bytes());
  const int64_t element = ElementBytes(from.dtype);
  StridedCopyParams params{
      .from = from.data, .to = to.data, .element_bytes = static_cast<int>(element)};
  for (int dim = 0; dim < from.rank(); ++dim) {
    if (from.shape[dim] == 1) continue;
    params.shape[params.rank] = from.shape[dim];
    params.from_strides[params.rank] = from.strides[dim] * element;
    params.to_strides[params.rank++] = to.strides[dim] * element;
  }
  return ToStatus(LaunchStridedCopy(params, stream()));
}

absl::Status CudaDevice::Upload(const Tensor& from, const Tensor& to) {
  if (from.IsDense() && to.IsDense()) return CopyBytes(to.data, from.data, from.bytes());
  const ByteRange extent = from.Extent();
  if (extent.size() > kMostBytesSentPerByteUsed * from.bytes()) {
    KS_ASSIGN_OR_RETURN(void* const gathered, host_bounce_.Allocate(from.bytes()));
    KS_RETURN_IF_ERROR(ToStatus(cudaStreamSynchronize(stream())));
    CopyOnHost(from, DenseLike(from, gathered, Place::kHost));
    return Upload(DenseLike(from, gathered, Place::kHost), to);
  }
  KS_ASSIGN_OR_RETURN(void* const bounce, device_bounce_.Allocate(extent.size()));
  KS_RETURN_IF_ERROR(
      CopyBytes(bounce, static_cast<std::byte*>(from.data) + extent.begin, extent.size()));
  Tensor uploaded = from;
  uploaded.data = static_cast<std::byte*>(bounce) - extent.begin;
  return CopyOnDevice(uploaded, to);
}

absl::Status CudaDevice::Download(const Tensor& from, const Tensor& to) {
  if (!from.IsDense()) {
    KS_ASSIGN_OR_RETURN(void* const bounce, device_bounce_.Allocate(from.bytes()));
    KS_RETURN_IF_ERROR(CopyOnDevice(from, DenseLike(from, bounce, Place::kDevice)));
    return Download(DenseLike(from, bounce, Place::kDevice), to);
  }
  if (to.IsDense()) return CopyBytes(to.data, from.data, from.bytes());
  KS_ASSIGN_OR_RETURN(void* const bounce, host_bounce_.Allocate(from.bytes()));
  KS_RETURN_IF_ERROR(CopyBytes(bounce, from.data, from.bytes()));
  KS_RETURN_IF_ERROR(ToStatus(cudaStreamSynchronize(stream())));
  CopyOnHost(DenseLike(from, bounce, Place::kHost), to);
  return absl::OkStatus();
}

absl::Status CudaDevice::Zero(void* data, int64_t bytes) {
  return Checked(ToStatus(cudaMemsetAsync(data, 0, bytes, stream())));
}

absl::Status CudaDevice::Synchronize() {
  // What fails here is a fault in queued work, and CUDA recovers from none of those.
  const absl::Status status = ToStatus(cudaStreamSynchronize(stream()));
  if (!status.ok()) return absl::DataLossError(absl::StrCat("the GPU faulted: ", status.message()));
  host_bounce_.Reset();
  device_bounce_.Reset();
  return absl::OkStatus();
}

absl::StatusOr<Duration> CudaDevice::RunTimed(absl::FunctionRef<absl::Status()> enqueue) {
  absl::Status status = ToStatus(cudaEventRecord(start_.get(), stream()));
  if (status.ok()) status = enqueue();
  status.Update(ToStatus(cudaEventRecord(stop_.get(), stream())));
  KS_RETURN_IF_ERROR(Synchronize());
  KS_RETURN_IF_ERROR(status);
  float milliseconds = 0;
  KS_RETURN_IF_ERROR(ToStatus(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get())));
  return FromSeconds(milliseconds * 1e-3);
}

absl::Status CudaDevice::Crash() { return ToStatus(LaunchTrap(stream())); }

}  // namespace kernelserve
