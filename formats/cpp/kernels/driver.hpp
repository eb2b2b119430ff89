// A program that runs a generated model, or trains it, on files of raw elements.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "formats/cpp/kernels/interface.hpp"

namespace lz::portable {

[[noreturn]] inline void stop(const char* subject, const char* cause) {
  std::fprintf(stderr, "%s: %s\n", subject, cause);
  std::exit(1);
}

inline void require(Status status, const char* subject) {
  if (status != Status::Ok) stop(subject, describe(status));
}

/// Reads the tensor from the `batch`th place of the file, and returns how many places the file has.
inline std::size_t readTensor(const char* path, const TensorInfo& tensor, std::size_t batch, void* tensors) {
  std::FILE* file = std::fopen(path, "rb");
  if (file == nullptr || std::fseek(file, 0, SEEK_END) != 0) stop(path, describe(Status::CannotRead));
  const auto size = static_cast<std::size_t>(std::ftell(file));
  auto* bytes = static_cast<unsigned char*>(tensors) + tensor.offset;
  if (size % tensor.bytes != 0 || std::fseek(file, static_cast<long>(batch * tensor.bytes), SEEK_SET) != 0 ||
      std::fread(bytes, 1, tensor.bytes, file) != tensor.bytes) {
    std::fprintf(stderr, "%s: expected %zu bytes for each %s\n", path, tensor.bytes, tensor.type);
    std::exit(1);
  }
  std::fclose(file);
  // A bool must be 0 or 1.
  for (std::size_t i = 0; tensor.type[0] == 'b' && i < tensor.bytes; ++i) bytes[i] = bytes[i] != 0 ? 1 : 0;
  return size / tensor.bytes;
}

inline void writeBytes(const char* path, const char* mode, const void* bytes, std::size_t size) {
  std::FILE* file = std::fopen(path, mode);
  if (file == nullptr || std::fwrite(bytes, 1, size, file) != size || std::fclose(file) != 0)
    stop(path, describe(Status::CannotWrite));
}

template <typename Model>
int explainUsage(const char* program) {
  std::fprintf(stderr, "usage: %s%s INPUT.raw... %s\n", program, Model::kEmbedsParams ? "" : " NAME.params",
               Model::kTrains ? "LOSSES.raw [TRAINED.params]" : "OUTPUT.raw...");
  for (const TensorInfo& input : Model::kInputs)
    std::fprintf(stderr, "  input  %s %s\n", input.type, input.name);
  for (const TensorInfo& output : Model::kOutputs) {
    if (!Model::kTrains) std::fprintf(stderr, "  output %s %s\n", output.type, output.name);
  }
  return 2;
}

/// Takes a step for each batch in the files.
template <typename Model>
void trainOn(Model& model, char** paths) {
  const char* losses = paths[Model::kInputs.size()];
  for (std::size_t batch = 0, batches = 1; batch < batches; ++batch) {
    for (std::size_t i = 0; i < Model::kInputs.size(); ++i) {
      const std::size_t held = readTensor(paths[i], Model::kInputs[i], batch, &model.inputs);
      if (i > 0 && held != batches) stop(paths[i], "it holds another number of batches than the first file");
      batches = held;
    }
    require(model.step(), "step");
    writeBytes(losses, batch == 0 ? "wb" : "ab", &model.loss, sizeof(model.loss));
  }
  if (const char* trained = paths[Model::kInputs.size() + 1]) require(model.save(trained), trained);
}

template <typename Model>
void runOn(Model& model, char** paths) {
  for (const TensorInfo& input : Model::kInputs) {
    if (readTensor(*paths, input, 0, &model.inputs) != 1) stop(*paths, "it holds more than one input");
    ++paths;
  }
  require(model.run(), "run");
  for (const TensorInfo& output : Model::kOutputs) {
    writeBytes(*paths++, "wb", reinterpret_cast<const char*>(&model.outputs) + output.offset, output.bytes);
  }
}

template <typename Model>
int drive(int count, char** words) {
  constexpr std::size_t kFirstInput = Model::kEmbedsParams ? 1 : 2;
  constexpr int kWords = kFirstInput + Model::kInputs.size() + (Model::kTrains ? 1 : Model::kOutputs.size());
  if (count != kWords && !(Model::kTrains && count == kWords + 1)) return explainUsage<Model>(words[0]);
  static Model model;
  if constexpr (!Model::kEmbedsParams) {
    static typename Model::Params params;
    require(model.load(words[1], params), words[1]);
  }
  if constexpr (Model::kTrains) {
    trainOn(model, words + kFirstInput);
  } else {
    runOn(model, words + kFirstInput);
  }
  return 0;
}

}  // namespace lz::portable
