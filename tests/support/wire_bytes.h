#pragma once

#include <cstdint>
#include <string>

// Protobuf's encoding by hand, for requests that no generated class would write.
namespace kernelserve {

inline std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

inline std::string VarintField(uint64_t number, uint64_t value) {
  return Varint(number << 3) + Varint(value);
}

inline std::string DelimitedField(uint64_t number, const std::string& contents) {
  return Varint(number << 3 | 2) + Varint(contents.size()) + contents;
}

inline std::string Repeated(const std::string& bytes, int copies) {
  std::string all;
  for (int i = 0; i < copies; ++i) all += bytes;
  return all;
}

}  // namespace kernelserve
