// Modules that hold other modules, or a function.
#pragma once

#include <functional>

#include "lazulite/module.hpp"

namespace lz {

/// Each child's outputs are the next one's inputs. Children are named "0", "1" and so on, unless given a
/// name.
class Sequential : public Module {
 public:
  Sequential() : Module("Sequential") {}
  /// Takes modules, or pointers to them: `Sequential(Linear(4, 8), Activation("relu"), head)`.
  template <typename... Layers>
    requires(sizeof...(Layers) > 1 || (!std::is_same_v<std::remove_cvref_t<Layers>, Sequential> && ...))
  explicit Sequential(Layers&&... layers) : Sequential() {
    (append(std::forward<Layers>(layers)), ...);
  }
  LZ_CLONABLE(Sequential)

  template <typename Layer>
  void append(Layer&& layer) {
    append(std::to_string(size()), std::forward<Layer>(layer));
  }
  template <typename Layer>
  void append(std::string name, Layer&& layer) {
    [[maybe_unused]] const Child<> place = registerModel(std::move(name), std::forward<Layer>(layer));
  }
  size_t size() const { return children().size(); }

  VARPS onForward(const VARPS& inputs) override;
};

/// A function of one variable as a module.
class Lambda : public Module {
 public:
  explicit Lambda(std::function<VARP(const VARP&)> function, std::string type = "Lambda",
                  std::string settings = {})
      : Module(std::move(type)), function_(std::move(function)), settings_(std::move(settings)) {}
  LZ_CLONABLE(Lambda)

  VARPS onForward(const VARPS& inputs) override;
  std::string settings() const override { return settings_; }

 private:
  std::function<VARP(const VARP&)> function_;
  std::string settings_;
};

}  // namespace lz
