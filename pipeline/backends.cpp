#include "pipeline/backends.hpp"

#include "lazulite/pipeline_module.hpp"
#include "pipeline/registry.hpp"

namespace lz::pipelines {
namespace {

/// The contents tell the format.
ModulePtr readOneFile(const Value& entry, const Package& package) {
  const std::string net = Settings(entry).text("net");
  const std::filesystem::path path = package.pathOf(net);
  return path.empty() ? Module::load(package.read(net)) : Module::load(path);
}

ModulePtr readNcnnPair(const Value& entry, const Package& package) {
  const Settings files(entry);
  std::vector<std::byte> both = package.read(files.text("net"));
  const std::vector<std::byte> weights = package.read(files.text("weights"));
  both.push_back(std::byte{0});
  both.insert(both.end(), weights.begin(), weights.end());
  return Module::load(both);
}

// Never destroyed: a reader may belong to an interpreter that has ended by then.
Registry<BackendReader>& backendRegistry() {
  static auto* const registry = new Registry<BackendReader>("backend", {{"lazulite", readOneFile},
                                                                        {"mnn", readOneFile},
                                                                        {"ncnn", readNcnnPair},
                                                                        {"onnxruntime", readOneFile},
                                                                        {"pytorch", readOneFile}});
  return *registry;
}

}  // namespace

void registerBackend(const std::string& name, BackendReader reader) {
  backendRegistry().set(name, std::move(reader));
}

std::vector<std::string> backendNames() { return backendRegistry().names(); }

ModulePtr loadModel(const Package& package, const std::string& name) {
  const Settings deployment(package.readJson("deploy.json"));
  Names names;
  for (const Value& entry : deployment.list("models")) {
    if (names.emplace_back(Settings(entry).text("name")) != name) continue;
    const std::string backend = Settings(entry).text("backend");
    ModulePtr model = backendRegistry().named(backend)(entry, package);
    if (!model) fail("the backend \"", backend, "\" gave no model");
    model->setIsTraining(false);
    return model;
  }
  fail("\"deploy.json\" has no model \"", name, "\"; it has ", quotedList(names));
}

}  // namespace lz::pipelines
