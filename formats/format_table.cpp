// The formats of `lazulite::lazulite`. The first that recognises a file reads it.
#include "express/files/model_format.hpp"
#include "formats/hugging_face/hugging_face_format.hpp"
#include "formats/mnn/mnn_format.hpp"
#include "formats/ncnn/ncnn_format.hpp"
#include "formats/onnx/onnx_format.hpp"
#include "formats/safetensors/safetensors_format.hpp"
#include "formats/torch/torch_format.hpp"

namespace lz {

std::span<const ModelFormat> modelFormats() {
  static const ModelFormat formats[] = {lzFormat(),    safetensorsFormat(), onnxFormat(),       ncnnFormat(),
                                        torchFormat(), mnnFormat(),         huggingFaceFormat()};
  return formats;
}

}  // namespace lz
