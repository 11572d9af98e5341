#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "engine/ops/host/maths.h"
#include "engine/ops/linalg/linalg.h"

namespace kernelserve::host {

inline double Conjugate(double x) { return x; }
inline std::complex<double> Conjugate(std::complex<double> z) { return std::conj(z); }

// A column-major matrix of double or std::complex<double>.
template <typename T>
class Matrix {
 public:
  Matrix(int64_t rows, int64_t columns) : rows_(rows), columns_(columns), values_(rows * columns) {}

  // One of a batch on the host.
  Matrix(const Matrices& batch, int64_t index) : Matrix(batch.rows(), batch.columns()) {
    const Line line = LineOf(batch, index);
    for (int64_t i = 0; i < line.size(); ++i) {
      if constexpr (std::is_same_v<T, double>) {
        values_[i] = line[i];
      } else {
        values_[i] = ToStd(line.Get<Complex>(i));
      }
    }
  }

  static Matrix Identity(int64_t rows, int64_t columns) {
    Matrix identity(rows, columns);
    for (int64_t i = 0; i < std::min(rows, columns); ++i) identity(i, i) = 1;
    return identity;
  }

  void Store(const Matrices& batch, int64_t index) const {
    const Line line = LineOf(batch, index);
    for (int64_t i = 0; i < line.size(); ++i) line.Set(i, FromStd(values_[i]));
  }

  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  T& operator()(int64_t row, int64_t column) { return values_[column * rows_ + row]; }
  T operator()(int64_t row, int64_t column) const { return values_[column * rows_ + row]; }
  T* Column(int64_t column) { return values_.data() + column * rows_; }
  const T* Column(int64_t column) const { return values_.data() + column * rows_; }

  // The matrix whose entry (i, j) is entry(i, j).
  template <typename Entry>
  static Matrix Of(int64_t rows, int64_t columns, Entry entry) {
    Matrix made(rows, columns);
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = 0; i < rows; ++i) made(i, j) = entry(i, j);
    }
    return made;
  }

  Matrix Adjoint() const {
    return Of(columns_, rows_, [&](int64_t i, int64_t j) { return Conjugate((*this)(j, i)); });
  }

  // Its first `rows` rows, with zeros below the diagonal.
  Matrix UpperPart(int64_t rows) const {
    return Of(rows, columns_, [&](int64_t i, int64_t j) { return i <= j ? (*this)(i, j) : T{}; });
  }

  // NaN if any entry is.
  double LargestSize() const {
    double largest = 0;
    for (const T value : values_) largest = Larger(largest, std::abs(value));
    return largest;
  }

 private:
  static Line LineOf(const Matrices& batch, int64_t index) {
    return Lines(batch.tensor, kEveryAxis << batch.batch_rank)[index];
  }

  int64_t rows_, columns_;
  std::vector<T> values_;
};

// Calls `visit` with a value of the type that the op's matrices are computed in.
template <typename Visit>
auto WithMatrixType(const Call& call, Visit visit) {
  return IsComplex(call.first().dtype) ? visit(std::complex<double>{}) : visit(double{});
}

// values[i] -= factor * other[i]
template <typename T>
void SubtractScaled(T* values, T factor, const T* other, int64_t count) {
  for (int64_t i = 0; i < count; ++i) values[i] -= factor * other[i];
}

// The sum of conj(a[i]) * b[i].
template <typename T>
T InnerProduct(const T* a, const T* b, int64_t count) {
  T even{}, odd{};  // Two sums, so that an addition need not wait for the last.
  for (int64_t i = 0; i + 1 < count; i += 2) {
    even += Conjugate(a[i]) * b[i];
    odd += Conjugate(a[i + 1]) * b[i + 1];
  }
  return even + odd + (count % 2 == 1 ? Conjugate(a[count - 1]) * b[count - 1] : T{});
}

}  // namespace kernelserve::host
