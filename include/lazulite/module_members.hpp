// The members through which a Module subclass refers to its children, parameters and buffers.
#pragma once

#include <memory>
#include <type_traits>

#include "lazulite/varp.hpp"

namespace lz {

class Module;
using ModulePtr = std::shared_ptr<Module>;

struct WeightCell;
struct ChildCell;

/// What registering returns. It converts to the member type and to nothing else, since a plain VARP or
/// pointer would go on referring to the original in a clone.
struct WeightRegistration {
  std::shared_ptr<WeightCell> cell;
};
template <typename T>
struct ChildRegistration {
  std::shared_ptr<ChildCell> cell;
};

/// A VARP that is always the parameter or buffer which its module has under one name.
class Weight : public VARP {
 public:
  Weight() = default;
  Weight(const WeightRegistration& registration);  // NOLINT(google-explicit-constructor)
  Weight(const Weight& other);
  Weight& operator=(const Weight& other);
  ~Weight();

 private:
  void follow(std::shared_ptr<WeightCell> cell);

  std::shared_ptr<WeightCell> cell_;
};

/// The part of `Child` that does not depend on the child's class.
class ChildBase {
 public:
  ChildBase(const ChildBase& other);
  ChildBase& operator=(const ChildBase& other);

  explicit operator bool() const { return shared() != nullptr; }
  const ModulePtr& shared() const;

 protected:
  ChildBase() = default;
  ChildBase(std::shared_ptr<ChildCell> cell, bool (*accepts)(const Module*));
  ~ChildBase() = default;
  /// Throws if there is none.
  Module& module() const;

 private:
  std::shared_ptr<ChildCell> cell_;
};

/// Always the child which its module has under one name. A `Child<>` can be replaced by any module.
template <typename T = Module>
class Child : public ChildBase {
 public:
  Child() = default;
  template <typename Derived>
    requires std::is_base_of_v<T, Derived>
  Child(ChildRegistration<Derived> registration)  // NOLINT(google-explicit-constructor)
      : ChildBase(std::move(registration.cell),
                  [](const Module* module) { return dynamic_cast<const T*>(module) != nullptr; }) {}

  T& operator*() const { return static_cast<T&>(module()); }
  T* operator->() const { return &**this; }
  /// The child's `forward`.
  VARP operator()(const VARP& input) const;
  VARPS operator()(const VARPS& inputs) const;
};

}  // namespace lz
