// Clones a module. Subclasses are copied by their copy constructors, during which each Weight and Child
// member finds its place in the clone through this thread's Cloning.
#include <typeinfo>
#include <unordered_map>
#include <utility>

#include "core/message.hpp"
#include "express/module/cells.hpp"

namespace lz {

class Cloning {
 public:
  explicit Cloning(bool shareParameters) : share_(shareParameters), outer_(std::exchange(current, this)) {}
  ~Cloning() { current = outer_; }
  Cloning(const Cloning&) = delete;
  Cloning& operator=(const Cloning&) = delete;

  ModulePtr cloneOf(const Module& original) {
    if (const auto done = modules_.find(&original); done != modules_.end()) return done->second;
    for (const auto& cell : original.children_) {
      const ModulePtr child = cell->value ? cloneOf(*cell->value) : nullptr;
      childCells[cell] = std::make_shared<ChildCell>(ChildCell{cell->name, child, cell->accepts});
    }
    for (const auto& cell : original.variables_) {
      weightCells[cell] =
          std::make_shared<WeightCell>(cell->name, cloneOf(cell->value), cell->kind, cell->persistent);
    }

    const std::vector<Named<long>> before = plainReferences(original);
    ModulePtr clone = original.copyForClone();
    const Module* copied = clone.get();
    if (!copied || typeid(*copied) != typeid(original)) {
      fail("clone: the class of ", original.type(), " needs the line LZ_CLONABLE(ItsName) in its body");
    }
    const std::vector<Named<long>> after = plainReferences(original);
    for (size_t i = 0; i < before.size(); ++i) {
      if (after[i].value > before[i].value) {
        fail("clone: ", original.type(), " keeps \"", before[i].name, "\" in a plain member, which would ",
             "still refer to the original. Keep what registering returns in a Child or a Weight member");
      }
    }
    return modules_[&original] = std::move(clone);
  }

  static inline thread_local Cloning* current = nullptr;
  std::unordered_map<std::shared_ptr<WeightCell>, std::shared_ptr<WeightCell>> weightCells;
  std::unordered_map<std::shared_ptr<ChildCell>, std::shared_ptr<ChildCell>> childCells;

 private:
  VARP cloneOf(const VARP& slot) {
    if (!slot || share_) return slot;
    VARP& clone = slots_[slot.node().get()];
    if (!clone) clone = slotLike(slot, slot.read());
    return clone;
  }

  /// The reference counts of the members that no Child or Weight follows. Copying the module raises one
  /// only if the subclass keeps a pointer or a VARP of its own.
  std::vector<Named<long>> plainReferences(const Module& module) const {
    std::vector<Named<long>> counts;
    for (const auto& cell : module.children_) {
      if (!cell->accepts) counts.push_back({cell->name, cell->value.use_count()});
    }
    for (const auto& cell : module.variables_) {
      const std::scoped_lock lock(cell->followersMutex);
      if (!share_ && cell->followers.empty()) counts.push_back({cell->name, cell->value.node().use_count()});
    }
    return counts;
  }

  bool share_;
  Cloning* outer_;
  std::unordered_map<const Module*, ModulePtr> modules_;
  std::unordered_map<const Node*, VARP> slots_;
};

namespace {

template <typename Cell>
Cell mapped(const Cell& cell, std::unordered_map<Cell, Cell> Cloning::* table) {
  if (!Cloning::current) return cell;
  const auto& cells = Cloning::current->*table;
  const auto found = cells.find(cell);
  return found == cells.end() ? cell : found->second;
}

}  // namespace

std::shared_ptr<WeightCell> counterpart(const std::shared_ptr<WeightCell>& cell) {
  return mapped(cell, &Cloning::weightCells);
}

std::shared_ptr<ChildCell> counterpart(const std::shared_ptr<ChildCell>& cell) {
  return mapped(cell, &Cloning::childCells);
}

VARP slotLike(const VARP& original, Tensor contents) {
  if (original.kind() != Kind::Parameter) return buffer(std::move(contents), original.name());
  VARP slot = parameter(std::move(contents), original.name());
  slot.setRequiresGrad(original.requiresGrad());
  return slot;
}

Module::Module(const Module& other)
    : name_(other.name_), type_(other.type_), isTraining_(other.isTraining_), executor_(other.executor_) {
  for (const auto& cell : other.variables_) variables_.push_back(counterpart(cell));
  for (const auto& cell : other.children_) children_.push_back(counterpart(cell));
}

ModulePtr Module::clone(bool shareParameters) const { return Cloning(shareParameters).cloneOf(*this); }

}  // namespace lz
