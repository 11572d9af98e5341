#pragma once

#include "engine/ops/host/call.h"

// What kernels need of the factorisations. Each reports a bad matrix as ValueError::kBadItem, with
// its place in A's batch and LAPACK's `info`: the number, from 1, of the step that failed. That
// is 0 if the matrix was refused beforehand, for an entry that is not finite.
namespace kernelserve::host {

// A batch of matrices, as a view in which each is column-major once it is dense.
struct Matrices {
  Tensor tensor;  // [batch..., columns..., rows]
  int batch_rank = 0;

  int64_t count() const;
  int64_t columns() const;
  int64_t rows() const { return tensor.shape.back(); }
};

// Of [..., rows, columns], and of [..., rows] as single columns.
Matrices MatricesOf(Tensor tensor);
Matrices VectorsOf(const Tensor& tensor);

// The transposes of [..., rows, columns].
Matrices TransposesOf(const Tensor& tensor);

// a x = b. Right-hand sides that share a matrix are columns of one b, so it is factored once.
struct System {
  Matrices a, b, x;
};
System SystemOf(const Call& call);

}  // namespace kernelserve::host
