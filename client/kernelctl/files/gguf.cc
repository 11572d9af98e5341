#include "client/kernelctl/files/gguf.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <set>
#include <utility>
#include <vector>

#include "engine/core/status.h"

namespace kernelserve::ctl {
namespace {

struct GgmlType {
  uint32_t id;
  absl::string_view name;  // A StoredType's, a packed format's, or else GGML's, in capitals.
  int block_length = 1;
  int block_bytes = 0;  // 0 unless it is quantised.
};

constexpr auto kGgmlTypes = std::to_array<GgmlType>({
    {0, "float32"},
    {1, "float16"},
    {2, "gguf_q4_0", 32, 18},
    {3, "gguf_q4_1", 32, 20},
    {6, "gguf_q5_0", 32, 22},
    {7, "gguf_q5_1", 32, 24},
    {8, "gguf_q8_0", 32, 34},
    {10, "gguf_q2_k", 256, 84},
    {11, "gguf_q3_k", 256, 110},
    {12, "gguf_q4_k", 256, 144},
    {13, "gguf_q5_k", 256, 176},
    {14, "gguf_q6_k", 256, 210},
    {15, "gguf_q8_k", 256, 292},
    {20, "gguf_iq4_nl", 32, 18},
    {23, "gguf_iq4_xs", 256, 136},
    {39, "gguf_mxfp4", 32, 17},
    {40, "gguf_nvfp4", 64, 36},
    {24, "int8"},
    {25, "int16"},
    {26, "int32"},
    {27, "int64"},
    {28, "float64"},
    {30, "bfloat16"},
    {9, "Q8_1", 32, 36},
    {16, "IQ2_XXS", 256, 66},
    {17, "IQ2_XS", 256, 74},
    {18, "IQ3_XXS", 256, 98},
    {19, "IQ1_S", 256, 50},
    {21, "IQ3_S", 256, 110},
    {22, "IQ2_S", 256, 82},
    {29, "IQ1_M", 256, 56},
    {34, "TQ1_0", 256, 54},
    {35, "TQ2_0", 256, 66},
    {41, "Q1_0", 128, 18},
});

// The types of metadata values, and the size of each; 0 for those that have a length.
constexpr uint32_t kUint32 = 4, kString = 8, kArray = 9;
constexpr std::array<int, 13> kValueBytes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

constexpr uint64_t kMostNameBytes = 65535;  // The format's own limit.
constexpr int kDeepestArray = 8;
constexpr absl::string_view kHeader = "the .gguf header";

template <typename... Parts>
absl::Status Damaged(const Parts&... parts) {
  return Invalid("damaged .gguf header: ", parts...);
}

// Walks the header through a window, since a tokenizer in it is a million small values.
class Cursor {
 public:
  explicit Cursor(const InputFile& file) : file_(file) {}

  uint64_t position() const { return position_; }

  absl::Status Skip(uint64_t bytes) {
    KS_RETURN_IF_ERROR(file_.Require(kHeader, position_, bytes));
    position_ += bytes;
    return absl::OkStatus();
  }

  // The view lasts until the next call.
  absl::StatusOr<absl::string_view> Bytes(uint64_t bytes) {
    constexpr uint64_t kWindowBytes = 1 << 18;
    const uint64_t start = position_;
    KS_RETURN_IF_ERROR(Skip(bytes));
    if (position_ > window_start_ + window_.size()) {
      const uint64_t length = std::min(std::max(bytes, kWindowBytes), file_.size() - start);
      KS_ASSIGN_OR_RETURN(window_, file_.Read(kHeader, start, length));
      window_start_ = start;
    }
    return absl::string_view(window_).substr(start - window_start_, bytes);
  }

  template <typename T>
  absl::StatusOr<T> Number() {
    KS_ASSIGN_OR_RETURN(const absl::string_view bytes, Bytes(sizeof(T)));
    T number;
    std::memcpy(&number, bytes.data(), sizeof(T));
    return number;
  }

  absl::StatusOr<std::string> Name() {
    KS_ASSIGN_OR_RETURN(const uint64_t length, Number<uint64_t>());
    if (length > kMostNameBytes) return Damaged("a name's length is ", length);
    KS_ASSIGN_OR_RETURN(const absl::string_view name, Bytes(length));
    return std::string(name);
  }

 private:
  const InputFile& file_;
  uint64_t position_ = 0;
  uint64_t window_start_ = 0;
  std::string window_;
};

absl::Status SkipValues(Cursor& cursor, uint32_t type, uint64_t count, int depth) {
  if (type >= kValueBytes.size()) return Damaged("a value's type is ", type);
  if (depth > kDeepestArray) return Damaged("arrays are nested too deeply");
  if (count > UINT64_MAX / sizeof(uint64_t)) return Damaged("an array's length is ", count);
  if (type != kString && type != kArray) return cursor.Skip(count * kValueBytes[type]);
  for (uint64_t i = 0; i < count; ++i) {
    uint32_t element_type = 0;  // A string is an array of bytes.
    if (type == kArray) {
      KS_ASSIGN_OR_RETURN(element_type, cursor.Number<uint32_t>());
    }
    KS_ASSIGN_OR_RETURN(const uint64_t length, cursor.Number<uint64_t>());
    KS_RETURN_IF_ERROR(SkipValues(cursor, element_type, length, depth + 1));
  }
  return absl::OkStatus();
}

absl::Status ReadMagicAndVersion(Cursor& cursor) {
  KS_ASSIGN_OR_RETURN(const absl::string_view magic, cursor.Bytes(4));
  if (magic == "vers") return Invalid("it is a Git LFS pointer; run git lfs pull");
  if (magic != "GGUF") return Invalid("it does not start as a .gguf file does");
  KS_ASSIGN_OR_RETURN(const uint32_t version, cursor.Number<uint32_t>());
  if (version == 2 || version == 3) return absl::OkStatus();
  if (version == 2 << 24 || version == 3 << 24) {
    return Invalid("it is big-endian; convert it with gguf-convert-endian");
  }
  return Invalid("its GGUF version is ", version, "; only 2 and 3 are known");
}

// Passes over the metadata but for a few numbers, and returns the alignment.
absl::StatusOr<uint64_t> ReadMetadata(Cursor& cursor, uint64_t entries, GgufHeader& header) {
  uint64_t alignment = 32;
  const std::map<std::string, uint64_t*> numbers = {
      {"general.alignment", &alignment},
      {"split.no", &header.part},
      {"split.count", &header.parts},
      {"split.tensors.count", &header.tensors_in_all}};
  std::set<std::string> keys;
  for (uint64_t i = 0; i < entries; ++i) {
    KS_ASSIGN_OR_RETURN(const std::string key, cursor.Name());
    if (!keys.insert(key).second) return Damaged("the key ", Quoted(key), " is repeated");
    KS_ASSIGN_OR_RETURN(const uint32_t type, cursor.Number<uint32_t>());
    if (numbers.contains(key) && type < kValueBytes.size() && kValueBytes[type] > 0) {
      KS_ASSIGN_OR_RETURN(const absl::string_view bytes, cursor.Bytes(kValueBytes[type]));
      *numbers.at(key) = 0;
      std::memcpy(numbers.at(key), bytes.data(), bytes.size());
    } else {
      KS_RETURN_IF_ERROR(SkipValues(cursor, type, 1, 0));
    }
    if (key == "general.alignment" && (type != kUint32 || !std::has_single_bit(alignment))) {
      return Damaged("general.alignment is not a uint32 power of two");
    }
  }
  return alignment;
}

struct Listing {
  std::string name;
  Dims shape;
  uint32_t type = 0;
  uint64_t offset = 0;  // From the start of the data.
};

absl::StatusOr<Listing> ReadListing(Cursor& cursor) {
  Listing listing;
  KS_ASSIGN_OR_RETURN(listing.name, cursor.Name());
  KS_ASSIGN_OR_RETURN(const uint32_t rank, cursor.Number<uint32_t>());
  if (rank > kMaxRank) return Damaged(Quoted(listing.name), " has ", rank, " dimensions");
  listing.shape.resize(rank);
  for (uint32_t i = rank; i > 0; --i) {
    KS_ASSIGN_OR_RETURN(listing.shape[i - 1], cursor.Number<int64_t>());
  }
  KS_ASSIGN_OR_RETURN(listing.type, cursor.Number<uint32_t>());
  KS_ASSIGN_OR_RETURN(listing.offset, cursor.Number<uint64_t>());
  return listing;
}

absl::StatusOr<StoredTensor> Locate(const Listing& listing, const InputFile& file,
                                    uint64_t data_start, uint64_t alignment) {
  const auto* type = std::ranges::find(kGgmlTypes, listing.type, &GgmlType::id);
  if (type == kGgmlTypes.end()) {
    return Invalid("its GGML type is ", listing.type, ", which kernelctl does not know");
  }
  KS_RETURN_IF_ERROR(CheckShape("tensor", listing.shape));
  const bool quantised = type->block_bytes > 0;
  StoredTensor tensor{.shape = listing.shape,
                      .array = {FindStoredType(&StoredType::name, quantised ? "uint8" : type->name),
                                listing.shape}};
  const std::string what = absl::StrCat(type->name, " ", ToString(listing.shape));
  if (quantised) {
    if (listing.shape.empty() || listing.shape.back() % type->block_length != 0) {
      return Damaged("the rows of ", what, " are not whole blocks of ", type->block_length);
    }
    tensor.format = std::string(type->name);
    tensor.array.shape.back() = listing.shape.back() / type->block_length * type->block_bytes;
  }
  if (listing.offset > INT64_MAX || listing.offset % alignment != 0) {
    return Damaged("the tensor's offset is ", listing.offset, ", with an alignment of ", alignment);
  }
  KS_RETURN_IF_ERROR(file.Require(what, data_start + listing.offset, tensor.array.bytes()));
  tensor.array.offset = static_cast<int64_t>(data_start + listing.offset);
  return tensor;
}

}  // namespace

absl::StatusOr<GgufHeader> ReadGgufHeader(const InputFile& file) {
  GgufHeader header;
  Cursor cursor(file);
  KS_RETURN_IF_ERROR(ReadMagicAndVersion(cursor));
  KS_ASSIGN_OR_RETURN(const uint64_t tensors, cursor.Number<uint64_t>());
  KS_ASSIGN_OR_RETURN(const uint64_t entries, cursor.Number<uint64_t>());
  KS_ASSIGN_OR_RETURN(const uint64_t alignment, ReadMetadata(cursor, entries, header));

  constexpr uint64_t kMostTensors = 1 << 20;
  if (tensors > kMostTensors) return Damaged("it lists ", tensors, " tensors");
  std::vector<Listing> listings;
  for (uint64_t i = 0; i < tensors; ++i) {
    KS_ASSIGN_OR_RETURN(listings.emplace_back(), ReadListing(cursor));
  }
  const uint64_t data_start = (cursor.position() + alignment - 1) / alignment * alignment;
  for (const Listing& listing : listings) {
    absl::StatusOr<StoredTensor> tensor = Locate(listing, file, data_start, alignment);
    if (!tensor.ok()) return WithContext(Quoted(listing.name), tensor.status());
    if (!tensor->format.empty() && !tensor->format.starts_with("gguf_")) {
      tensor = Invalid("its GGML type is ", listing.type, " (", tensor->format,
                       "), which is not one that kernelctl reads");
    }
    if (!header.contents.emplace(listing.name, std::move(tensor)).second) {
      return Damaged("two tensors are called ", Quoted(listing.name));
    }
  }
  return header;
}

}  // namespace kernelserve::ctl
