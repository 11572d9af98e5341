// Writes tensor files part by part, spoiling some parts, and reads them as kernelctl does. A sound
// file must give its values back. Any other must load within its own size, or be refused briefly.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/kernelctl/files/tensor_source.h"
#include "tests/client/scratch_folder.h"
#include "tests/client/tensor_files.h"
#include "tests/fuzz/campaign.h"

namespace kernelserve::ctl {
namespace {

constexpr int kFilesInARound = 20'000;

// One file of float32 values, each of whose parts may be spoilt.
class FileMaker {
 public:
  explicit FileMaker(Dice& dice) : dice_(dice), shape_(dice.Below(5)) {
    int64_t count = 1;
    for (int64_t& size : shape_) count *= size = dice.Below(5);
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(dice.Below(100));
    data_ = Raw(values);
  }

  std::string Npy() {
    const std::string type =
        Text("'<f4'", {"'>f4'", "'<f8'", "'<f2'", "'>i8'", "'<i4'", "'|b1'", "'|u1'", "'|V1'",
                       "'<u8'", "'<U4'", "'|O'", "'<'", "''", "[('a', '<f4')]"});
    const std::string order = Text("False", {"True", "0", "'False'"});
    const std::string sizes = Sizes();
    const std::string header =
        absl::StrCat("{'descr': ", type, ", 'fortran_order': ", order, ", 'shape': (", sizes,
                     shape_.size() == 1 ? "," : "", "), }\n");
    const int version = 1 + dice_.Below(3);
    std::string file = "\x93NUMPY" + Binary(version, 2);
    file += Binary(std::ssize(header), version == 1 ? 2 : 4);
    return Damage(file + header + data_);
  }

  std::string Safetensors() {
    std::string header = "{" + Text("", {R"("__metadata__": {"a": "b"},)", R"("__metadata__": 1,)",
                                         R"("x": null,)", R"("\u0000\n": {},)"});
    header += R"("x": {"dtype": )" +
              Text(R"("F32")", {R"("F64")", R"("BF16")", R"("I64")", R"("I32")", R"("BOOL")",
                                R"("F8_E4M3")", R"("U8")", R"("F4")"});
    header += R"(, "shape": )" + Text("[" + Sizes() + "]", {"[[1]]"});
    header += R"(, "data_offsets": [)" + Decimal(0);
    header += ", " + Decimal(std::ssize(data_)) + "]}}";
    return Damage(Binary(std::ssize(header), 8) + header + data_);
  }

  std::string Gguf() {
    std::string file = "GGUF";
    const auto put = [&](int64_t value, int bytes) { file += Binary(value, bytes); };
    const auto put_text = [&](const std::string& text) {
      put(std::ssize(text), 8);
      file += text;
    };
    constexpr int kUint32 = 4, kString = 8, kArray = 9, kAlignment = 32;
    put(3, 4);  // The version.
    put(1, 8);  // Tensors.
    put(2, 8);  // Settings.
    put_text("general.alignment");
    put(kUint32, 4);
    put(kAlignment, 4);
    put_text("tokens");
    put(kArray, 4);
    put(kString, 4);
    put(1, 8);
    put_text("a");
    put_text("x");
    put(std::ssize(shape_), 4);
    for (size_t axis = shape_.size(); axis > 0; --axis) put(shape_[axis - 1], 8);
    put(0, 4);  // float32.
    put(0, 8);  // The offset.
    file.resize((file.size() + kAlignment - 1) / kAlignment * kAlignment);
    return Damage(file + data_);
  }

  bool sound() const { return sound_; }
  const std::string& data() const { return data_; }

 private:
  bool Spoil() {
    const bool spoil = dice_.OneIn(10);
    sound_ &= !spoil;
    return spoil;
  }

  int64_t Number(int64_t right) {
    if (!Spoil()) return right;
    return dice_.OneIn(2) ? dice_.Extreme() : right + dice_.Below(20) - 4;
  }

  std::string Binary(int64_t right, int bytes) {
    return Raw<int64_t>({Number(right)}).substr(0, bytes);
  }

  std::string Text(const std::string& right, std::vector<std::string> wrong) {
    if (!Spoil()) return right;
    if (dice_.OneIn(4))
      wrong = {"", "null", "{}", "'", "\"", std::string(5000, '['), std::string(5000, '(')};
    return dice_.Pick(wrong);
  }

  std::string Decimal(int64_t right) {
    return Text(std::to_string(Number(right)), {"1.5", "1e400", "-0", "2L", std::string(30, '9')});
  }

  std::string Sizes() {
    std::vector<std::string> sizes(shape_.size());
    for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = Decimal(shape_[i]);
    if (Spoil())
      sizes.resize(dice_.Below(12), std::to_string(dice_.OneIn(2) ? 1 : dice_.Extreme()));
    return absl::StrJoin(sizes, ", ");
  }

  std::string Damage(std::string file) {
    while (Spoil()) file[dice_.Below(std::ssize(file))] = static_cast<char>(dice_.Bits());
    if (Spoil()) file.resize(dice_.Below(2 * std::ssize(file)));
    return file;
  }

  Dice& dice_;
  std::vector<int64_t> shape_;
  std::string data_;
  bool sound_ = true;
};

absl::StatusOr<std::string> Load(const std::string& name, Content content, DType cast,
                                 int64_t file_bytes) {
  const absl::StatusOr<TensorSource> source = TensorSource::Open(name, content, cast);
  if (!source.ok()) return source.status();
  // Quantised blocks widen the most: from under two bits a value to 32.
  if (source->layout().bytes() > 32 * file_bytes)
    return absl::InternalError("it outgrows its file");
  const HostTensor tensor = source->Allocate(/*seed=*/0);
  if (absl::Status read = source->ReadInto(tensor.view()); !read.ok()) return read;
  const auto* first = reinterpret_cast<const char*>(tensor.view().data);
  return std::string(first, first + tensor.view().bytes());
}

void TryFile(Dice& dice, const ScratchFolder& folder, std::map<std::string, int>& loaded) {
  const auto [format, make] = dice.Pick(std::array{
      std::pair{"npy", &FileMaker::Npy}, std::pair{"safetensors", &FileMaker::Safetensors},
      std::pair{"gguf", &FileMaker::Gguf}});
  FileMaker maker(dice);
  const std::string bytes = (maker.*make)();
  const std::string path = folder.Write(absl::StrCat("x.", format), bytes);
  const bool plainly = dice.OneIn(2);
  const absl::StatusOr<std::string> values =
      plainly ? Load(path, Content::kFloats, DType::kNone, std::ssize(bytes)) : [&] {
        const std::string detail = dice.Pick(std::array{"", "", ":x", ":y", ":", ":float8_e5m2"});
        const Content content =
            dice.Pick(std::array{Content::kFloats, Content::kFloatsOrQuantized, Content::kFloat32,
                                 Content::kIndices, Content::kMask, Content::kMaskOrBits});
        return Load(path + detail, content, dice.OneIn(2) ? DType::kNone : DType::kBFloat16,
                    std::ssize(bytes));
      }();
  std::filesystem::remove(path);  // Truncating a file makes some file systems flush it.
  loaded[format] += values.ok() ? 1 : 0;
  const absl::string_view error = values.status().message();
  const bool brief = error.size() < 1000 && std::ranges::none_of(error, absl::ascii_iscntrl);
  const bool refused_clearly = !absl::IsInternal(values.status()) && !error.empty() && brief;
  EXPECT_TRUE(values.ok() || refused_clearly) << values.status() << "\n" << absl::CHexEscape(bytes);
  if (plainly && maker.sound() && values.ok()) {
    EXPECT_EQ(*values, maker.data()) << absl::CHexEscape(bytes);
  }
}

TEST(Fuzz, Files) {
  const ScratchFolder folder;
  std::map<std::string, int> loaded;
  RunCampaign([&](Dice& dice) {
    for (int i = 0; i < kFilesInARound && !HasFailure(); ++i) TryFile(dice, folder, loaded);
  });
  std::cout << "Loaded: " << absl::StrJoin(loaded, ", ", absl::PairFormatter(" ")) << '\n';
  EXPECT_GT(loaded["npy"], kFilesInARound / 50);
  EXPECT_GT(loaded["safetensors"], kFilesInARound / 50);
}

}  // namespace
}  // namespace kernelserve::ctl
