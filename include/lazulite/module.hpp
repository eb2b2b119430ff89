// Modules: functions with named parameters, buffers and children.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lazulite/executor.hpp"
#include "lazulite/varp.hpp"

namespace lz {

class Module;
class PipelineModule;
using ModulePtr = std::shared_ptr<Module>;

template <typename T>
struct Named {
  std::string name;
  T value;
};
using NamedVariables = std::vector<Named<VARP>>;
using TensorMap = std::map<std::string, Tensor>;

struct ModuleInfo {
  /// Empty for a module defined in code, whose signature is not declared.
  std::vector<Named<Type>> inputs;
  std::vector<Named<Type>> outputs;
  int64_t parameterCount = 0;
  int64_t trainableCount = 0;
  /// Of the parameters and the buffers.
  int64_t bytes = 0;
  std::map<std::string, std::string> metadata;
};

struct LoadOptions {
  /// Any named tensors of the model. Left empty, they are the declared ones in declared order.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::shared_ptr<Executor> executor;
};

class Module {
 public:
  virtual ~Module() = default;

  /// What a subclass implements. Callers use `forward`.
  virtual VARPS onForward(const VARPS& inputs) = 0;
  VARPS forward(const VARPS& inputs);
  /// For a module with one input and one output.
  VARP forward(const VARP& input);

  const std::string& name() const { return name_; }
  void setName(std::string name) { name_ = std::move(name); }
  const std::string& type() const { return type_; }
  virtual ModuleInfo info() const;

  /// Own parameters, then each child's, in order of registration. Tied ones come once, frozen ones too.
  VARPS parameters() const;
  NamedVariables namedParameters() const;
  NamedVariables namedBuffers() const;

  /// Both loads are all or nothing. This one takes the order of `parameters()`.
  void loadParameters(const VARPS& values);
  /// Parameters and buffers by name. Unless `strict`, names on one side only are passed over.
  void loadParameters(const TensorMap& values, bool strict = true);

  bool getIsTraining() const { return isTraining_; }
  void setIsTraining(bool isTraining);
  void clearCache();

  /// A module that only holds `parameters`.
  static ModulePtr createEmpty(const VARPS& parameters = {});
  /// The graph between `inputs` and `outputs`, sharing its parameters. `forTraining` is its first mode.
  static std::shared_ptr<PipelineModule> extract(const VARPS& inputs, const VARPS& outputs,
                                                 bool forTraining = false);
  /// A model in any supported format, in eval mode.
  static std::shared_ptr<PipelineModule> load(const std::filesystem::path& path,
                                              const LoadOptions& options = {});
  static std::shared_ptr<PipelineModule> load(std::span<const std::byte> bytes,
                                              const LoadOptions& options = {});

 protected:
  explicit Module(std::string type = "Module") : type_(std::move(type)) {}
  virtual void onClearCache() {}

 private:
  std::string name_;
  std::string type_;
  bool isTraining_ = true;
};

}  // namespace lz
