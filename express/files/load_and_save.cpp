// `Module::load` and `save`: picks the format, and puts the path into its errors.
#include "core/message.hpp"
#include "core/out_of_memory.hpp"
#include "express/files/model_format.hpp"
#include "express/files/saving.hpp"
#include "lazulite/pipeline_module.hpp"

namespace lz {
namespace {

bool isWritable(const ModelFormat& format) { return format.write != nullptr || format.writeFiles != nullptr; }

std::string knownExtensions(bool onlyWritable = false) {
  std::string text;
  for (const ModelFormat& format : modelFormats()) {
    if (format.extension.empty() || (onlyWritable && !isWritable(format))) continue;
    text += message(text.empty() ? "" : ", ", format.extension);
  }
  return text;
}

/// Null if this library has none.
const ModelFormat* folderFormat() {
  for (const ModelFormat& format : modelFormats()) {
    if (format.readFolder) return &format;
  }
  return nullptr;
}

bool isFolder(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

Model readContents(const FileContents& file) {
  if (file.bytes.empty()) fail<FileError>("it is empty");
  for (const ModelFormat& format : modelFormats()) {
    if (format.recognizes && format.recognizes(file.bytes)) return format.read(file);
  }
  fail<FileError>("it is in none of the formats that this library reads (", knownExtensions(),
                  "), or its start is damaged");
}

Model readPath(const std::filesystem::path& path) {
  if (folderFormat() && isFolder(path)) return folderFormat()->readFolder(path);
  return readContents(FileContents::map(path));
}

const ModelFormat& formatToWrite(const std::filesystem::path& path) {
  for (const ModelFormat& format : modelFormats()) {
    if (isWritable(format) && path.extension() == format.extension) return format;
  }
  if (folderFormat() && isFolder(path)) return *folderFormat();
  fail<FileError>("the extension picks the format, and must be one of ", knownExtensions(true),
                  folderFormat() ? "; for a Hugging Face folder, end the path with a slash" : "");
}

void writeOneFile(const ModelFormat& format, Module& module, const SaveOptions& options,
                  const ByteSink& sink) {
  if (options.maxFileBytes) fail("a ", format.extension, " file is never split, so it takes no size limit");
  format.write(module, options, sink);
}

std::shared_ptr<PipelineModule> moduleOf(Model model, const LoadOptions& options) {
  if (model.metadata.contains("lazulite.checkpoint")) {
    fail<FileError>("it is a training checkpoint, which holds no graph. Build or load the model, then call ",
                    "loadCheckpoint (in Python, load_checkpoint)");
  }
  if (!options.inputs.empty() || !options.outputs.empty()) {
    model = cutModel(model, options.inputs, options.outputs);
  }
  auto module = std::make_shared<PipelineModule>(std::move(model));
  module->setExecutor(options.executor);
  return module;
}

}  // namespace

Model modelToSave(Module& module, const SaveOptions& options) {
  Model model = modelOf(module, options.inputs);
  renameOutputs(model, options.outputNames);
  for (const auto& [key, value] : options.metadata) model.metadata[key] = value;
  return model;
}

std::shared_ptr<PipelineModule> Module::load(const std::filesystem::path& path, const LoadOptions& options) {
  try {
    return usingIdleMemory([&] { return moduleOf(readPath(path), options); });
  } catch (const Error&) {
    rethrowWithContext(message("cannot load \"", path.string(), "\": "));
  }
}

std::shared_ptr<PipelineModule> Module::load(std::span<const std::byte> bytes, const LoadOptions& options) {
  try {
    return usingIdleMemory([&] { return moduleOf(readContents(FileContents::copyOf(bytes)), options); });
  } catch (const Error&) {
    rethrowWithContext("cannot load the model in memory: ");
  }
}

void save(Module& module, const std::filesystem::path& path, const SaveOptions& options) {
  whileSaving(path, [&] {
    const ModelFormat& format = formatToWrite(path);
    if (format.writeFiles) {
      format.writeFiles(module, options, path);
    } else {
      writeAtomically(path, [&](const ByteSink& sink) { writeOneFile(format, module, options, sink); });
    }
  });
}

std::vector<std::byte> saveToBytes(Module& module, const SaveOptions& options) {
  std::vector<std::byte> bytes;
  writeOneFile(lzFormat(), module, options,
               [&](std::span<const std::byte> part) { bytes.insert(bytes.end(), part.begin(), part.end()); });
  return bytes;
}

}  // namespace lz
