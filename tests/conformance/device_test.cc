// What every Device must do.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "engine/core/status.h"
#include "engine/ops/host/call.h"
#include "tests/conformance/draw.h"
#include "tests/conformance/placed_case.h"
#include "tests/conformance/subject.h"
#include "tests/conformance/test_device.h"

namespace kernelserve {
namespace {

absl::Status SameValues(const Tensor& got, const Tensor& want) {
  std::vector<double> wanted;
  ForEachElement(want, [&](const Dims&, int64_t offset) { wanted.push_back(want.Load(offset)); });
  absl::Status status;
  auto next = wanted.begin();
  ForEachElement(got, [&](const Dims& index, int64_t offset) {
    if (got.Load(offset) == *next++ || !status.ok()) return;
    status = absl::InternalError(absl::StrCat("element ", ToString(index), " differs"));
  });
  return status;
}

class DeviceTest : public DeviceFixture, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override { Open(GetParam()); }

  absl::Status CopyAndCompare(const Case& test, const Tensor& from, const Tensor& to) {
    KS_ASSIGN_OR_RETURN(PlacedCase placed, PlacedCase::Upload(test, device()));
    // Only the runner may be given tensors that overlap.
    KS_RETURN_IF_ERROR(MayOverlap(from, to)
                           ? opened().runner.Copy(placed.Placed(from), placed.Placed(to))
                           : device().Copy(placed.Placed(from), placed.Placed(to)));
    KS_RETURN_IF_ERROR(device().Synchronize());
    KS_RETURN_IF_ERROR(placed.Download({to}));
    return SameValues(placed.Downloaded(to), from);
  }

  // From the host and the device, to the host and the device.
  void ExpectCopies(DType dtype, const Dims& shape, Storage source, Storage destination) {
    for (const int places : {0, 1, 2, 3}) {
      source.on_host = places / 2 == 1;
      destination.on_host = places % 2 == 1;
      Case test;
      const Tensor from = test.AddInput(dtype, shape, source, 100);
      const Tensor to = test.AddOutput(dtype, shape, destination);
      EXPECT_EQ(CopyAndCompare(test, from, to), absl::OkStatus())
          << Name(dtype) << " " << ToString(shape) << " from "
          << (source.on_host ? "host " : "device ") << ToString(from.strides) << " + "
          << source.offset << " to " << (destination.on_host ? "host " : "device ")
          << ToString(to.strides) << " + " << destination.offset;
    }
  }

  Tensor OnDevice(const Memory& memory, const Tensor& like) const {
    return Tensor::Dense(like.dtype, like.shape, memory.get(), device().info().place);
  }
};

// A backend that is missing from the list would go untested.
TEST_P(DeviceTest, OffersExactlyTheListedBackends) {
  std::map<std::string, std::vector<std::string>> listed;
  std::map<std::string, std::vector<std::string>> offered;
  for (const Subject& subject : Subjects()) {
    if (subject.device == GetParam()) listed[std::string(subject.op)].push_back(subject.backend);
  }
  for (const auto& backend : opened().platform.backends) {
    // A host op's GPU kernels are tested against PyTorch, in tests/python/pytorch.
    if (backend->place() == Place::kDevice && FindOp(backend->op_name())->HasState<host::Call>())
      continue;
    offered[std::string(backend->op_name())].emplace_back(backend->name());
  }
  EXPECT_EQ(offered, listed);
}

TEST_P(DeviceTest, DescribesItself) {
  EXPECT_EQ(device().info().name, GetParam() + ":0");
  EXPECT_NE(device().info().description, "");
  EXPECT_GT(device().info().memory_bytes, 0);
}

TEST_P(DeviceTest, CopiesBetweenLayouts) {
  const std::vector<Storage> layouts = {
      {},          {.offset = 1},    {.padding = 3},      {.outer_padding = 8},
      {.step = 2}, {.innermost = 1}, {.reversed = {0, 2}}};
  for (const Storage& destination : layouts) {
    for (const Storage& source : layouts)
      ExpectCopies(DType::kFloat16, {3, 5, 24}, source, destination);
    ExpectCopies(DType::kFloat32, {3, 5, 24}, {.broadcast = {1}}, destination);
  }
}

TEST_P(DeviceTest, CopiesExtremeShapes) {
  ExpectCopies(DType::kFloat32, {}, {.offset = 1}, {});
  ExpectCopies(DType::kFloat32, {4, 0, 3}, {.padding = 1}, {});
  ExpectCopies(DType::kBFloat16, {2, 3, 2, 1, 2, 3, 2, 3}, {.innermost = 2}, {.reversed = {5}});
  ExpectCopies(DType::kFloat16, {70000, 3}, {.padding = 1}, {.padding = 2});
}

TEST_P(DeviceTest, CopiesRandomLayouts) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Draw draw(seed);
    Dims shape(draw.Between(1, 4));
    for (int64_t& size : shape) size = draw.Between(1, 9);
    const int rank = static_cast<int>(shape.size());
    const Storage source = draw.Anyhow(rank, Role::kInput);
    const Storage destination = draw.Anyhow(rank, Role::kOutput);
    ExpectCopies(draw.FloatDType(), shape, source, destination);
  }
}

TEST_P(DeviceTest, TransposesInPlaceThroughScratch) {
  Case test;
  const Tensor from = test.AddInput(DType::kFloat32, {33, 33});
  Tensor to = from;
  std::ranges::reverse(to.strides);
  EXPECT_EQ(CopyAndCompare(test, from, to), absl::OkStatus());
}

TEST_P(DeviceTest, ZeroesOnlyTheBytesAskedFor) {
  Case test;
  Tensor middle = test.AddInput(DType::kFloat16, {1000});
  middle.shape = {501};
  middle.data = static_cast<uint16_t*>(middle.data) + 3;
  absl::StatusOr<PlacedCase> placed = PlacedCase::Upload(test, device());
  ASSERT_EQ(placed.status(), absl::OkStatus());
  ASSERT_EQ(device().Zero(placed->Placed(middle).data, middle.bytes()), absl::OkStatus());
  ASSERT_EQ(placed->Download({middle}), absl::OkStatus());
  EXPECT_EQ(Holds(placed->Downloaded(middle), [](const Dims&) { return 0; }), absl::OkStatus());
}

// Host, to a slab, which is then mapped anew, to a shared host buffer.
TEST_P(DeviceTest, ASlabOutlastsItsMapping) {
  const HostTensor values(DType::kFloat32, {kSlabGranule / 4});
  FillRandom(values.view(), 1);
  const auto round_trip = [&]() -> absl::Status {
    KS_ASSIGN_OR_RETURN(const UniqueFd slab, device().CreateSlab(kSlabGranule));
    KS_ASSIGN_OR_RETURN(Memory first,
                        device().MapSlab(slab.get(), kSlabGranule, Protection::kReadWrite));
    KS_RETURN_IF_ERROR(opened().runner.Copy(values.view(), OnDevice(first, values.view())));
    first.reset();

    KS_ASSIGN_OR_RETURN(const Memory second,
                        device().MapSlab(slab.get(), kSlabGranule, Protection::kReadWrite));
    KS_ASSIGN_OR_RETURN(const UniqueFd buffer, CreateSharedMemory("test", kSlabGranule));
    KS_ASSIGN_OR_RETURN(const Memory workers, device().MapHostBuffer(buffer.get(), kSlabGranule));
    KS_ASSIGN_OR_RETURN(const Memory clients, MapSharedMemory(buffer.get(), kSlabGranule));
    Tensor shared = values.view();
    shared.data = workers.get();
    KS_RETURN_IF_ERROR(opened().runner.Copy(OnDevice(second, shared), shared));
    shared.data = clients.get();
    return SameValues(shared, values.view());
  };
  EXPECT_EQ(round_trip(), absl::OkStatus());
}

TEST_P(DeviceTest, RefusesAnAllocationThatCannotFit) {
  EXPECT_EQ(device().Allocate(int64_t{1} << 60).status().code(),
            absl::StatusCode::kResourceExhausted);
  EXPECT_EQ(device().Synchronize(), absl::OkStatus());
}

TEST_P(DeviceTest, PassesOnTheErrorOfTimedWork) {
  const absl::Status failure = absl::InternalError("no launch");
  EXPECT_EQ(device().RunTimed([&] { return absl::Status(failure); }).status(), failure);
  EXPECT_EQ(device().RunTimed(absl::OkStatus).status(), absl::OkStatus());
}

INSTANTIATE_TEST_SUITE_P(, DeviceTest, testing::Values("cpu", "cuda"),
                         [](const auto& test) { return test.param + "_device"; });

}  // namespace
}  // namespace kernelserve
