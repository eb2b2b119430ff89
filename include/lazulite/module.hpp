// Modules: functions with named parameters, buffers and children.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lazulite/executor.hpp"
#include "lazulite/module_members.hpp"
#include "lazulite/varp.hpp"

namespace lz {

class PipelineModule;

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

/// The names that a load by name found on one side only.
struct LoadReport {
  std::vector<std::string> missing;
  std::vector<std::string> unexpected;
};

struct LoadOptions {
  /// Any named tensors of the model. Left empty, they are the declared ones in declared order.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::shared_ptr<Executor> executor;
};

/// A subclass keeps what it registers in `Child` and `Weight` members, which follow `clone`, `replaceChild`
/// and `setParameter`:
///
///     struct Net : lz::Module {
///       LZ_CLONABLE(Net)
///       lz::Child<lz::Linear> fc = registerModel("fc", lz::Linear(4, 2));
///       lz::Weight scale = addParameter("scale", lz::ones({2}));
///       lz::VARPS onForward(const lz::VARPS& x) override { return {fc(x[0]) * scale}; }
///     };
///
/// A path is a dotted name from this module down, such as "layer1.0.conv1.weight".
class Module {
 public:
  virtual ~Module() = default;
  Module& operator=(const Module&) = delete;

  /// What a subclass implements. Callers use `forward`.
  virtual VARPS onForward(const VARPS& inputs) = 0;
  VARPS forward(const VARPS& inputs);
  /// For a module with one input and one output.
  VARP forward(const VARP& input);

  const std::string& name() const { return name_; }
  void setName(std::string name) { name_ = std::move(name); }
  const std::string& type() const { return type_; }
  void setType(std::string type) { type_ = std::move(type); }
  /// The module's settings in a few words, such as "784, 10, bias=false".
  virtual std::string settings() const { return {}; }
  virtual ModuleInfo info() const;

  /// A variable of another kind gives a new parameter with its contents; an empty one reserves the name.
  [[nodiscard("keep it in a Weight member")]] WeightRegistration addParameter(std::string name,
                                                                              const VARP& value);
  /// A buffer that is not `persistent` is left out of `stateDict` and of loading.
  [[nodiscard("keep it in a Weight member")]] WeightRegistration addBuffer(std::string name,
                                                                           const VARP& value,
                                                                           bool persistent = true);
  /// A null child reserves the name.
  template <typename T>
  [[nodiscard("keep it in a Child member")]] ChildRegistration<T> registerModel(std::string name,
                                                                                std::shared_ptr<T> child) {
    return {addChild(std::move(name), std::move(child))};
  }
  /// The same for a module made in the call: `registerModel("fc", Linear(4, 2))`.
  template <typename T>
    requires std::is_base_of_v<Module, T>
  [[nodiscard("keep it in a Child member")]] ChildRegistration<T> registerModel(std::string name, T&& child) {
    return registerModel(std::move(name), std::make_shared<T>(std::forward<T>(child)));
  }
  /// Puts another variable at the path of a parameter or a buffer. This is how weights are tied.
  void setParameter(std::string_view path, const VARP& value);
  /// Throws if a `Child<T>` member refers to the place and `replacement` is no `T`.
  void replaceChild(std::string_view path, ModulePtr replacement);
  /// Forgets an own parameter, buffer or child, and returns whether there was one.
  bool unregister(std::string_view name);

  /// The parameter or buffer at `path`. Throws if there is none.
  VARP variable(std::string_view path) const;
  /// The module at `path`. Throws if there is none.
  ModulePtr child(std::string_view path) const;
  /// Nothing if no such name was registered, and an empty handle if it is only reserved.
  std::optional<VARP> findVariable(std::string_view path) const;
  std::optional<ModulePtr> findChild(std::string_view path) const;
  /// The direct children in order of registration; a shared one comes under each of its names.
  std::vector<Named<ModulePtr>> children() const;
  /// Every module below this one, parents first; a shared one comes once.
  std::vector<Named<ModulePtr>> namedModules() const;

  /// Own parameters, then each child's, in order of registration. Tied ones come once, frozen ones too.
  VARPS parameters() const;
  NamedVariables namedParameters(bool recurse = true) const;
  NamedVariables namedBuffers(bool recurse = true) const;
  /// The parameters and persistent buffers in PyTorch's order; a tied one comes under each of its names.
  NamedVariables namedState() const;
  /// The contents of `namedState()`. Later training does not change them.
  TensorMap stateDict() const;

  /// Both loads are all or nothing, and convert between floating dtypes.
  /// This one takes the order of `parameters()`.
  void loadParameters(const VARPS& values);
  /// Parameters and buffers by name; a tied one needs any one of its names.
  /// Unless `strict`, names on one side only are passed over and reported.
  LoadReport loadParameters(const TensorMap& values, bool strict = true);

  /// Both take a shell pattern over paths, such as "layer[12].*", and throw if it matches no parameter.
  void freeze(const std::string& pattern = "*");
  void unfreeze(const std::string& pattern = "*");
  /// Replaces each floating parameter and buffer by one of `dtype`. Make optimizers afterwards.
  void convertTo(DType dtype);

  bool getIsTraining() const { return isTraining_; }
  void setIsTraining(bool isTraining, bool recurse = true);
  void clearCache();
  /// Null unless one was set: the module then runs where its caller does.
  const std::shared_ptr<Executor>& executor() const { return executor_; }
  void setExecutor(std::shared_ptr<Executor> executor) { executor_ = std::move(executor); }

  /// New modules throughout, with the same parameters and buffers or with independent copies of them.
  /// Tied parameters stay tied and shared children stay shared.
  ModulePtr clone(bool shareParameters = false) const;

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
  /// Within `clone`, the copy gets its final children and variables. Elsewhere it shares the original's.
  Module(const Module& other);

  virtual void onClearCache() {}
  /// Copy-constructs the most derived class, for `clone`. `LZ_CLONABLE` writes it.
  virtual ModulePtr copyForClone() const { return nullptr; }
  /// Throws unless there are `least` to `most` inputs.
  void requireInputs(const VARPS& inputs, size_t least, size_t most) const;

 private:
  friend class Cloning;
  friend class ModuleTree;

  std::shared_ptr<ChildCell> addChild(std::string name, ModulePtr child);
  WeightRegistration addVariable(std::string name, const VARP& value, Kind kind, bool persistent);
  void requireFreeName(const std::string& name) const;

  std::string name_;
  std::string type_;
  bool isTraining_ = true;
  std::shared_ptr<Executor> executor_;
  std::vector<std::shared_ptr<WeightCell>> variables_;
  std::vector<std::shared_ptr<ChildCell>> children_;
};

template <typename T>
VARP Child<T>::operator()(const VARP& input) const {
  return module().forward(input);
}

template <typename T>
VARPS Child<T>::operator()(const VARPS& inputs) const {
  return module().forward(inputs);
}

}  // namespace lz

/// In the body of a copyable subclass of Module, makes it clonable.
#define LZ_CLONABLE(Class) \
  ::lz::ModulePtr copyForClone() const override { return std::make_shared<Class>(*this); }
