#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

// The bytes of tensor files, made without the code under test.
namespace kernelserve {

template <typename T>
std::string Raw(const std::vector<T>& values) {
  const auto* bytes = reinterpret_cast<const char*>(values.data());
  return {bytes, bytes + values.size() * sizeof(T)};
}

inline std::string NpyWithHeader(const std::string& header, const std::string& data,
                                 char version = 1) {
  const std::string length = Raw<uint64_t>({header.size()}).substr(0, version == 1 ? 2 : 4);
  return std::string("\x93NUMPY") + version + '\0' + length + header + data;
}

// As numpy.save writes it. `shape` is a Python tuple.
inline std::string Npy(const std::string& descr, const std::string& shape,
                       const std::string& data) {
  std::string header =
      "{'descr': '" + descr + "', 'fortran_order': False, 'shape': " + shape + ", }";
  header.resize(117, ' ');
  return NpyWithHeader(header + "\n", data);
}

inline std::string Safetensors(const std::string& header, const std::string& data) {
  return Raw<uint64_t>({header.size()}) + header + data;
}

}  // namespace kernelserve
