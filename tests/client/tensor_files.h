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

inline std::string GgufString(const std::string& text) {
  return Raw<uint64_t>({text.size()}) + text;
}

// `dims` are innermost first.
inline std::string GgufListing(const std::string& name, const std::vector<uint64_t>& dims,
                               uint32_t type, uint64_t offset) {
  return GgufString(name) + Raw<uint32_t>({static_cast<uint32_t>(dims.size())}) + Raw(dims) +
         Raw<uint32_t>({type}) + Raw<uint64_t>({offset});
}

// With a vocabulary and an alignment of 64 in its metadata.
inline std::string Gguf(const std::vector<std::string>& listings, const std::string& data,
                        uint32_t version = 3, int words = 2) {
  std::string file = "GGUF" + Raw<uint32_t>({version}) + Raw<uint64_t>({listings.size(), 2});
  file += GgufString("tokenizer.ggml.tokens") + Raw<uint32_t>({9, 8}) + Raw<int64_t>({words});
  for (int i = 0; i < words; ++i) file += GgufString(std::to_string(i));
  file += GgufString("general.alignment") + Raw<uint32_t>({4, 64});
  for (const std::string& listing : listings) file += listing;
  file.resize((file.size() + 63) / 64 * 64);
  return file + data;
}

}  // namespace kernelserve
