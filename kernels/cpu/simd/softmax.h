#pragma once

// The parts of a softmax. Every `count` and `columns` is a multiple of kVectorFloats.
namespace kernelserve {

// One tile of an online softmax that runs down each column.
struct SoftmaxTile {
  float* scores = nullptr;  // [rows, columns]; become exp(scale * (score - max)).
  int rows = 0, columns = 0;
  float scale = 1;           // Positive.
  float* max = nullptr;      // [columns], over all tiles so far; starts at -inf.
  float* sum = nullptr;      // [columns], of the weights so far; starts at 0.
  float* rescale = nullptr;  // [columns]; set to what earlier weights must be multiplied by.
};

// A score of -inf weighs 0, and a NaN makes its column's sum NaN.
void AdvanceSoftmax(const SoftmaxTile& tile);

// The exponential of this is +inf.
inline constexpr float kLargestExponent = 89;

// Replaces each value, which is at most kLargestExponent, by its exponential.
void Exponentiate(float* values, int count);

// The largest value; +inf if any is NaN.
float Largest(const float* values, int count);

// Moves the values in [low, high] to the front, and says how many there are.
int KeepBetween(float* values, int count, float low, float high);

}  // namespace kernelserve
