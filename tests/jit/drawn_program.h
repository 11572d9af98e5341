#pragma once

#include <random>
#include <string>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/program/program.h"

namespace kernelserve {

// A random run of elementwise ops and reductions on reshaped, permuted and broadcast views, perhaps
// with a norm at its end. All but the norm give the same bits on every backend.
class DrawnProgram {
 public:
  DrawnProgram(uint64_t seed, int64_t most_elements);

  // On host memory, of which only the inputs are filled.
  const std::vector<ProgramOp>& ops() const { return ops_; }

  // A copy of the ops on a device's memory.
  struct Placed {
    std::vector<ProgramOp> ops;
    std::vector<Memory> memory;
  };
  Placed PlaceOn(Device& device) const;

  // Empty if the two have the same values in all that outlasts the program.
  std::string Difference(Device& device, const Placed& got, const Placed& want) const;

  std::string ToString() const;

 private:
  struct Buffer {
    HostTensor memory;
    int made_by = -1;
  };

  int64_t Below(int64_t count) { return static_cast<int64_t>(generator_() % count); }
  DType AnyFloat();
  Tensor Input(DType dtype, const Dims& shape);
  Tensor Partner(const Tensor& x);
  Tensor Rearranged(Tensor x);
  Tensor Add(Op op);
  Tensor AddAny(const Tensor& x);
  Tensor AddReduction(const Tensor& x);
  size_t BufferOf(const Tensor& tensor) const;
  void SetLifetimes();

  std::mt19937_64 generator_;
  std::vector<Buffer> buffers_;
  std::vector<Tensor> floats_;  // That later ops may read.
  std::vector<ProgramOp> ops_;
  Dims usual_dim_;  // Of its reductions.
};

// Draws programs, and expects each to give what its ops give one by one on `backend_of_parts`.
// Returns the share of the ops that `fusing_backend` ran.
double ExpectProgramsToEqualTheirParts(Engine& engine, absl::string_view fusing_backend,
                                       absl::string_view backend_of_parts, int draws,
                                       int64_t most_elements);

}  // namespace kernelserve
