// Binds a subclass of Module so that Python classes can derive from it.
#pragma once

#include <optional>

#include "package.hpp"

namespace lz::python {

/// The C++ class's own `forward`, even where a Python subclass overrides it. A bound `forward` calls this,
/// since `super().forward(x)` leads there.
VARPS forwardInCpp(Module& module, const VARPS& inputs);

/// Empty if the Python object of `module` does not override `forward`.
std::optional<VARPS> callForwardOverride(const Module& module, const VARPS& inputs);
void callClearCacheOverride(const Module& module);
/// Gives a copy a Python object with the class and the attributes of `original`. `address` is the copy as its
/// bound class, and `holder` points to a shared pointer of that class.
ModulePtr adoptCopy(const Module& original, void* address, const void* holder);

/// The C++ side of an instance of a Python subclass of `Base`.
template <typename Base>
class Subclassed : public Base {
 public:
  Subclassed() = default;
  explicit Subclassed(Base&& built) : Base(built) {}

  VARPS onForward(const VARPS& inputs) override {
    if (std::optional<VARPS> outputs = callForwardOverride(*this, inputs)) return *std::move(outputs);
    if constexpr (std::is_abstract_v<Base>) {
      throw Error(this->type() + " does not define forward");
    } else {
      return Base::onForward(inputs);
    }
  }

 protected:
  void onClearCache() override {
    Base::onClearCache();
    callClearCacheOverride(*this);
  }
  ModulePtr copyForClone() const override {
    const std::shared_ptr<Base> copy = std::make_shared<Subclassed>(*this);
    return adoptCopy(*this, copy.get(), &copy);
  }
};

/// Give it a constructor with `py::init` of a function that returns a `Layer` by value.
template <typename Layer, typename Parent = Module>
using ModuleClass = py::class_<Layer, Parent, Subclassed<Layer>, std::shared_ptr<Layer>>;

}  // namespace lz::python
