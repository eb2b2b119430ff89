// Keeps Weight and Child members in step with their cells.
#include "core/message.hpp"
#include "express/module/cells.hpp"

namespace lz {

void WeightCell::assign(const VARP& variable) {
  const std::scoped_lock lock(followersMutex);
  value = variable;
  for (VARP* follower : followers) *follower = variable;
}

Weight::Weight(const WeightRegistration& registration) { follow(registration.cell); }

// NOLINTNEXTLINE(bugprone-copy-constructor-init): the variable comes from the cell
Weight::Weight(const Weight& other) : VARP() { follow(counterpart(other.cell_)); }

Weight& Weight::operator=(const Weight& other) {
  if (this != &other) follow(counterpart(other.cell_));
  return *this;
}

Weight::~Weight() { follow(nullptr); }

void Weight::follow(std::shared_ptr<WeightCell> cell) {
  VARP* self = this;
  if (cell_) {
    const std::scoped_lock lock(cell_->followersMutex);
    std::erase(cell_->followers, self);
  }
  cell_ = std::move(cell);
  *self = cell_ ? cell_->value : VARP();
  if (cell_) {
    const std::scoped_lock lock(cell_->followersMutex);
    cell_->followers.push_back(self);
  }
}

ChildBase::ChildBase(std::shared_ptr<ChildCell> cell, bool (*accepts)(const Module*))
    : cell_(std::move(cell)) {
  cell_->accepts = accepts;
}

ChildBase::ChildBase(const ChildBase& other) : cell_(counterpart(other.cell_)) {}

ChildBase& ChildBase::operator=(const ChildBase& other) {
  if (this != &other) cell_ = counterpart(other.cell_);
  return *this;
}

const ModulePtr& ChildBase::shared() const {
  static const ModulePtr kNone;
  return cell_ ? cell_->value : kNone;
}

Module& ChildBase::module() const {
  if (!cell_) fail("a Child member is used before registerModel has given it a module");
  if (!cell_->value) fail("the child \"", cell_->name, "\" is used but holds no module");
  return *cell_->value;
}

}  // namespace lz
