// A base size for each free dimension, then each group of equal dimensions varied, then all at once.
#include "express/tracing/trace_sizes.hpp"

#include <algorithm>
#include <map>

#include "core/message.hpp"

namespace lz {
namespace {

/// Positions in the list of free dimensions.
using Group = std::vector<size_t>;

/// For a dimension without an example: small, then what deep convolutional networks and patches need.
constexpr int64_t kBaseSizes[] = {6, 32, 224, 512, 2};
/// Past this many dimensions that cannot vary alone, trying each pair takes too long.
constexpr size_t kMostForPairs = 16;
/// Two traces fit a formula, so there must be a third.
constexpr size_t kLeastOtherSizes = 2;

/// Near sizes show how a quotient rounds, far ones show a step or a limit, and multiples suit a module that
/// needs its input to divide evenly. 1 is left out, since it broadcasts and is squeezed away.
Ints otherSizes(int64_t base) {
  Ints sizes{2 * base, base + 1, base / 2, base - 1,     base + 2,
             base + 3, 3 * base, base / 4, 5 * base + 3, 16 * base + 131};
  std::erase_if(sizes, [](int64_t size) { return size < 2; });
  return sizes;
}

class Exploration {
 public:
  Exploration(const std::vector<FreeDimension>& dimensions, FunctionRef<void(const Ints&)> traceAt)
      : dimensions_(dimensions), traceAt_(traceAt) {
    for (size_t i = 0; i < dimensions.size(); ++i) pending_.push_back(i);
  }

  void run() {
    findBase();
    for (const size_t one : Group(pending_)) tryGroup({one});
    if (pending_.size() <= kMostForPairs) tryPairs();
    tryGroupsOf([&](size_t a, size_t b) { return dimensions_[a].axis == dimensions_[b].axis; });
    tryGroupsOf([](size_t, size_t) { return true; });
    if (!pending_.empty()) {
      const size_t fixed = pending_[0];
      fail<ShapeError>(dimensions_[fixed].description, " cannot be free: the module works with size ",
                       base_[fixed], " there, but with hardly any other (", firstRefusals_[fixed],
                       "). Declare the inputs with input(shape), giving that dimension its fixed size");
    }
    varyTogether();
  }

 private:
  bool accepts(const Ints& sizes) {
    const auto [entry, isNew] = refusals_.try_emplace(sizes);
    if (isNew) {
      try {
        traceAt_(sizes);
      } catch (const Interrupted&) {
        throw;
      } catch (const Error& error) {
        entry->second = error.what();
      }
    }
    return entry->second.empty();
  }

  void findBase() {
    Ints first;
    for (const int64_t fallback : kBaseSizes) {
      base_.clear();
      for (const FreeDimension& each : dimensions_)
        base_.push_back(each.example >= 2 ? each.example : fallback);
      if (accepts(base_)) return;
      if (first.empty()) first = base_;
    }
    try {
      traceAt_(first);
    } catch (const Error&) {
      if (dimensions_.empty()) throw;
      rethrowWithContext(
          message("tracing with the free dimensions at ", listText(first), " failed. If the ",
                  "module needs other sizes, declare the inputs with input(shape), and either ",
                  "fix those dimensions or write an example to each. The error was: "));
    }
  }

  Ints resized(Ints sizes, const Group& group, int64_t size) const {
    for (const size_t member : group) sizes[member] = size;
    return sizes;
  }

  void tryGroup(const Group& group) {
    Ints accepted;
    for (const int64_t size : otherSizes(base_[group[0]])) {
      if (std::count(accepted.begin(), accepted.end(), size) > 0) continue;
      const Ints sizes = resized(base_, group, size);
      if (accepts(sizes)) {
        accepted.push_back(size);
      } else {
        firstRefusals_.try_emplace(group[0], message("with ", size, ": ", refusals_[sizes]));
      }
    }
    if (accepted.size() < kLeastOtherSizes) return;
    groups_.emplace_back(group, accepted);
    for (const size_t member : group) std::erase(pending_, member);
  }

  bool isPending(size_t dimension) const {
    return std::count(pending_.begin(), pending_.end(), dimension) > 0;
  }

  void tryPairs() {
    for (const size_t a : Group(pending_)) {
      for (const size_t b : Group(pending_)) {
        if (a < b && base_[a] == base_[b] && isPending(a) && isPending(b)) tryGroup({a, b});
      }
    }
  }

  void tryGroupsOf(FunctionRef<bool(size_t, size_t)> belongTogether) {
    for (const size_t a : Group(pending_)) {
      Group group = pending_;
      std::erase_if(group, [&](size_t b) { return base_[a] != base_[b] || !belongTogether(a, b); });
      if (isPending(a)) tryGroup(group);
    }
  }

  /// Only this tells a product of two dimensions from a sum.
  void varyTogether() {
    constexpr size_t kRounds = 3;
    for (size_t round = 0; round < kRounds; ++round) {
      Ints sizes = base_;
      size_t turn = round;
      for (const auto& [group, accepted] : groups_)
        sizes = resized(sizes, group, accepted[turn++ % accepted.size()]);
      accepts(sizes);
    }
  }

  const std::vector<FreeDimension>& dimensions_;
  FunctionRef<void(const Ints&)> traceAt_;
  Ints base_;
  Group pending_;
  /// Each with the other sizes that it accepted.
  std::vector<std::pair<Group, Ints>> groups_;
  /// For all sizes that were tried, the error, which is empty if they were accepted.
  std::map<Ints, std::string> refusals_;
  std::map<size_t, std::string> firstRefusals_;
};

}  // namespace

void exploreSizes(const std::vector<FreeDimension>& dimensions, FunctionRef<void(const Ints&)> traceAt) {
  Exploration(dimensions, traceAt).run();
}

}  // namespace lz
