// Finds the weights of a .param, and decodes them.
#include "formats/ncnn/weight_stream.hpp"

#include "core/message.hpp"
#include "core/shape_math.hpp"

namespace lz::ncnn_reader {
namespace {

/// Any other tag announces a table of 256 numbers, and a byte for each element.
enum class Tag : uint32_t {
  Float32 = 0,
  MarkedFloat32 = 0x0002C056,
  Float16 = 0x01306B47,
  BFloat16 = 0x01348B83,
  Int8 = 0x000D4B38,
};

}  // namespace

WeightStream::WeightStream(const FileContents& param, size_t textSize) : title_("the .bin part") {
  if (textSize < param.bytes.size()) {
    file_ = {param.bytes.subspan(textSize + 1), param.owner};
    return;
  }
  if (param.path.empty()) {
    absence_ = "it has no weights: give the .param text, a zero byte, and then the bytes of the .bin";
    return;
  }
  const std::filesystem::path path =
      std::filesystem::path(param.path)
          .replace_extension(param.path.extension() == ".PARAM" ? ".BIN" : ".bin");
  title_ = message("\"", path.filename().string(), "\"");
  try {
    file_ = FileContents::map(path);
  } catch (const FileError& error) {
    absence_ = message("its weights must be beside it in ", title_, ": ", error.what());
  }
}

Tensor WeightStream::take(const Type& type) {
  if (!absence_.empty()) fail<FileError>(absence_);
  validateShape(type.shape, false);
  const auto size = static_cast<size_t>(roundUp(static_cast<int64_t>(type.bytes()), 4));
  if (size > file_.bytes.size() - position_) {
    fail<FileError>(title_, " is too short for this .param: it ends after ", file_.bytes.size(),
                    " bytes, but this layer's weights reach byte ", position_ + size);
  }
  position_ += size;
  return copyOfTensorAt(file_, position_ - size, type);
}

Tensor WeightStream::next(const Shape& shape, Coding coding) {
  if (coding == Coding::Plain) return take({DType::Float32, shape});
  switch (static_cast<Tag>(take({DType::UInt32, {}}).item<uint32_t>())) {
    case Tag::Float32:
    case Tag::MarkedFloat32:
      return take({DType::Float32, shape});
    case Tag::Float16:
      return take({DType::Float16, shape}).to(DType::Float32);
    case Tag::BFloat16:
      return take({DType::BFloat16, shape}).to(DType::Float32);
    case Tag::Int8:
      return take({DType::Int8, shape});
  }
  const std::vector<float> table = take({DType::Float32, {256}}).toVector<float>();
  const Tensor codes = take({DType::UInt8, shape});
  Tensor weights(DType::Float32, shape);
  std::ranges::transform(codes.values<uint8_t>(), weights.mutableValues<float>().begin(),
                         [&](uint8_t code) { return table[code]; });
  return weights;
}

void WeightStream::requireEnd() const {
  if (position_ == file_.bytes.size()) return;
  fail<FileError>(title_, " is too long for this .param: the layers use ", position_, " of its ",
                  file_.bytes.size(), " bytes, so the two are not of the same model");
}

}  // namespace lz::ncnn_reader
