// `Module::load` and `save`: picks the format, and puts the path into its errors.
#include "core/message.hpp"
#include "express/files/model_format.hpp"
#include "lazulite/pipeline_module.hpp"

namespace lz {
namespace {

std::string knownExtensions() {
  std::string text;
  for (const ModelFormat& format : modelFormats())
    text += message(text.empty() ? "" : ", ", format.extension);
  return text;
}

const ModelFormat& formatOfContents(std::span<const std::byte> bytes) {
  if (bytes.empty()) fail<FileError>("it is empty");
  for (const ModelFormat& format : modelFormats()) {
    if (format.recognizes(bytes)) return format;
  }
  fail<FileError>("it is in none of the formats that this library reads (", knownExtensions(),
                  "), or its start is damaged");
}

const ModelFormat& formatOfPath(const std::filesystem::path& path) {
  for (const ModelFormat& format : modelFormats()) {
    if (path.extension() == format.extension) return format;
  }
  fail<FileError>("the extension picks the format, and must be one of ", knownExtensions());
}

std::shared_ptr<PipelineModule> loadContents(const FileContents& file, const LoadOptions& options) {
  Model model = formatOfContents(file.bytes).read(file);
  if (!options.inputs.empty() || !options.outputs.empty()) {
    model = cutModel(model, options.inputs, options.outputs);
  }
  auto module = std::make_shared<PipelineModule>(std::move(model));
  module->setExecutor(options.executor);
  return module;
}

}  // namespace

std::shared_ptr<PipelineModule> Module::load(const std::filesystem::path& path, const LoadOptions& options) {
  try {
    return loadContents(FileContents::map(path), options);
  } catch (const Error&) {
    rethrowWithContext(message("cannot load \"", path.string(), "\": "));
  }
}

std::shared_ptr<PipelineModule> Module::load(std::span<const std::byte> bytes, const LoadOptions& options) {
  try {
    return loadContents(FileContents::copyOf(bytes), options);
  } catch (const Error&) {
    rethrowWithContext("cannot load the model in memory: ");
  }
}

void save(Module& module, const std::filesystem::path& path, const SaveOptions& options) {
  try {
    const ModelFormat& format = formatOfPath(path);
    writeAtomically(path, [&](const ByteSink& sink) { format.write(module, options, sink); });
  } catch (const Error&) {
    rethrowWithContext(message("cannot save \"", path.string(), "\": "));
  }
}

std::vector<std::byte> saveToBytes(Module& module, const SaveOptions& options) {
  std::vector<std::byte> bytes;
  lzFormat().write(module, options, [&](std::span<const std::byte> part) {
    bytes.insert(bytes.end(), part.begin(), part.end());
  });
  return bytes;
}

}  // namespace lz
