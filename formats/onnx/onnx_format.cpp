// Recognises ONNX files, and joins the reader and the writer into one format.
#include "formats/onnx/onnx_format.hpp"

#include "formats/onnx/reader/walk.hpp"
#include "formats/onnx/writer/onnx_writer.hpp"

namespace lz {
namespace {

/// There is no magic number, but a file starts with its IR version: field 1, a small integer.
bool isOnnx(std::span<const std::byte> bytes) {
  return bytes.size() >= 2 && bytes[0] == std::byte{0x08} && bytes[1] > std::byte{0} &&
         bytes[1] < std::byte{64};
}

}  // namespace

ModelFormat onnxFormat() {
  return {
      .extension = ".onnx", .recognizes = isOnnx, .read = onnx_reader::readModel, .writeFiles = writeOnnx};
}

}  // namespace lz
