// Tells PyTorch's kinds of file apart, reads exported programs, and says what to do with the others.
#include "formats/torch/torch_format.hpp"

#include "core/message.hpp"
#include "formats/torch/archive.hpp"
#include "formats/torch/json_graph.hpp"
#include "formats/unpacking_limit.hpp"
#include "lazulite/pipeline_module.hpp"

namespace lz {
namespace {

/// What `torch.save` wrote before it used zip: a pickle that starts with this number.
bool isOldPickle(std::span<const std::byte> bytes) {
  const std::string_view start(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return start.starts_with("\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19");
}

ZipReader archiveIn(const FileContents& file) {
  return ZipReader(file, mostUnpackedBytesOfModel(file.bytes.size()));
}

/// Every entry of PyTorch's archives lies in one folder of any name.
std::string rootOf(const ZipReader& zip) {
  return zip.names().empty() ? "" : zip.names()[0].substr(0, zip.names()[0].find('/') + 1);
}

bool holdsTorchScript(const ZipReader& zip) { return zip.contains(rootOf(zip) + "constants.pkl"); }

[[noreturn]] void refusePickle() {
  fail<FileError>(
      "it was written by torch.save, so it holds a bare state_dict, a checkpoint or a pickled module, and no "
      "graph. Build the model in PyTorch, load this file into it, and call lazulite.from_torch or "
      "torch.export.save");
}

Model readTorchFile(const FileContents& file) {
  if (isOldPickle(file.bytes)) refusePickle();
  const ZipReader zip = archiveIn(file);
  const std::string root = rootOf(zip);
  if (zip.contains(root + "archive_format")) return convertProgram(torch_reader::readArchive(zip, root));
  if (holdsTorchScript(zip)) {
    fail<FileError>("it is TorchScript, which only PyTorch can open. Convert it once with ",
                    "`python -m lazulite.torchscript IN.pt OUT.lz`");
  }
  if (zip.contains(root + "data.pkl")) refusePickle();
  if (zip.contains("serialized_exported_program.json")) {
    fail<FileError>("it was exported by a version of PyTorch that pickled the weights. Pickles are never ",
                    "executed; if you trust the file, load and save it with a current PyTorch");
  }
  fail<FileError>("it is a zip archive, but holds no PyTorch model");
}

template <typename Open>
bool opensAsTorchScript(Open open) {
  try {
    const FileContents file = open();
    return isZip(file.bytes) && holdsTorchScript(archiveIn(file));
  } catch (const FileError&) {
    return false;
  }
}

}  // namespace

ModelFormat torchFormat() {
  return {.extension = ".pt2",
          .recognizes = [](std::span<const std::byte> bytes) { return isZip(bytes) || isOldPickle(bytes); },
          .read = readTorchFile};
}

bool isTorchScript(const std::filesystem::path& path) {
  return opensAsTorchScript([&] { return FileContents::map(path); });
}

bool isTorchScript(std::span<const std::byte> bytes) {
  return opensAsTorchScript([&] { return FileContents{bytes, nullptr}; });
}

std::shared_ptr<PipelineModule> moduleFromTorchGraph(std::string_view graph, std::vector<TorchWeight> weights,
                                                     std::vector<Named<Type>> inputs,
                                                     const LoadOptions& options) {
  using torch_reader::StoredProgram;
  StoredProgram program{torch_reader::parseGraph(graph), std::move(weights)};
  for (size_t i = 0; i < program.weights.size(); ++i) {
    if (program.weights[i].names.empty()) fail("weight ", i, " has no name");
    program.inputs.emplace_back(StoredProgram::WeightAt{i});
  }
  for (Named<Type>& each : inputs) program.inputs.emplace_back(std::move(each));
  const Model model = convertProgram(program);
  const bool isWhole = options.inputs.empty() && options.outputs.empty();
  auto module =
      std::make_shared<PipelineModule>(isWhole ? model : cutModel(model, options.inputs, options.outputs));
  module->setExecutor(options.executor);
  return module;
}

}  // namespace lz
