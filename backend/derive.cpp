#include "backend/derive.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "backend/run.hpp"
#include "core/fork_safe_mutex.hpp"
#include "core/memory_pages.hpp"

namespace lz {
namespace {

using Blocks = std::vector<StoragePtr>;

uint64_t stampsOf(const Plan::Derived& derived, const Blocks& blocks) {
  uint64_t stamps = 0;
  for (const int source : derived.sources)
    stamps = (stamps ^ stamps >> 29U) * 0x9E3779B97F4A7C15 + blocks[source]->stamp();
  return stamps;
}

size_t alignedSize(size_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

// NOLINTBEGIN(misc-no-recursion): the plan of a hoisted value hoists nothing
/// Makes one derived tensor on one thread. All that it needs on the way lies in one piece of working memory.
class Derivation {
 public:
  Derivation(const Plan::Derived& derived, const Blocks& blocks) : derived_(&derived), blocks_(&blocks) {
    for (const int source : derived.sources) workBytes_ += alignedSize(blocks[source]->absentBytes());
    if (derived.plan) workBytes_ += alignedSize(derived.plan->arenaBytes);
    if (derived.plan && derived.packing) workBytes_ += alignedSize(plainBytes());
  }

  int block() const { return derived_->block; }
  size_t workBytes() const { return workBytes_; }
  size_t resultBytes() const {
    return alignedSize(std::max<size_t>(derived_->packing ? derived_->packing->bytes : plainBytes(), 1));
  }
  bool isFromFile() const { return keeper().filePart() != nullptr; }

  StoragePtr make(std::byte* work, StoragePtr result) const {
    const auto take = [&](size_t bytes) { return std::exchange(work, work + alignedSize(bytes)); };
    Blocks sources;
    for (const int block : derived_->plan ? derived_->planInputs : derived_->sources) {
      const StoragePtr& source = sources.emplace_back((*blocks_)[block]);
      if (const size_t bytes = source->absentBytes()) {
        std::byte* copy = take(bytes);
        source->copyTo(copy, bytes);
        sources.back() = std::make_shared<Storage>(copy, nullptr);
      }
    }
    const std::byte* plain = sources[0]->data();
    if (derived_->plan) {
      std::byte* output = derived_->packing ? take(plainBytes()) : result->data();
      compute(std::move(sources), output, take(derived_->plan->arenaBytes));
      plain = output;
    }
    if (derived_->packing) derived_->packing->pack(plain, result->data());
    for (const int block : derived_->sources) {
      const Storage& source = *(*blocks_)[block];
      if (source.filePart() != nullptr && source.absentBytes() == 0) source.filePart()->dropPages();
    }
    return keeper().keepDerived(derived_->recipe, stampsOf(*derived_, *blocks_), std::move(result));
  }

 private:
  Storage& keeper() const { return *(*blocks_)[derived_->sources[0]]; }
  size_t plainBytes() const { return derived_->plan->outputs[0].type.bytes(); }

  void compute(Blocks inputs, std::byte* output, std::byte* arena) const {
    Run run(derived_->plan);
    for (size_t i = 0; i < inputs.size(); ++i) run.setInput(i, std::move(inputs[i]));
    run.lendArena(arena);
    run.runInto({&output, 1});
  }

  const Plan::Derived* derived_;
  const Blocks* blocks_;
  size_t workBytes_ = 0;
};

/// The tensors that are missing, which threads take one by one.
class Derivations {
 public:
  Derivations(std::vector<Derivation> missing, Blocks& blocks)
      : missing_(std::move(missing)), blocks_(blocks) {
    // The largest first, so that the threads finish together and the working memory shrinks as results grow.
    std::stable_sort(missing_.begin(), missing_.end(), [](const Derivation& a, const Derivation& b) {
      return std::pair(a.workBytes(), a.resultBytes()) > std::pair(b.workBytes(), b.resultBytes());
    });
    for (const Derivation& derivation : missing_) resultBytes_ += derivation.resultBytes();
  }

  void makeAll(int threads) {
    // More would only wait for memory, and each holds working memory.
    constexpr int kMostThreads = 8;
    threads = threadsFor(static_cast<int64_t>(resultBytes_ / sizeof(float)),
                         std::min({threads, kMostThreads, static_cast<int>(missing_.size())}));
    const bool isLoaded = std::any_of(missing_.begin(), missing_.end(), std::mem_fn(&Derivation::isFromFile));
    parallelRun(threads, [&](int) {
      const ComputeScope scope(1);
      isLoaded ? makeLasting() : makePooled();
    });
  }

 private:
  const Derivation* next() {
    const size_t index = taken_++;
    return index < missing_.size() ? &missing_[index] : nullptr;
  }

  void makeLasting() {
    LastingMemory results(resultBytes_);
    ShrinkingMemory work(missing_[0].workBytes());
    while (const Derivation* derivation = next()) {
      const std::shared_ptr<std::byte> result = results.take(derivation->resultBytes());
      blocks_[derivation->block()] = derivation->make(work.first(derivation->workBytes()),
                                                      std::make_shared<Storage>(result.get(), result));
    }
  }

  /// Weights that are trained between runs come here again and again.
  void makePooled() {
    const Storage work(std::max(missing_[0].workBytes(), kAlignment));
    while (const Derivation* derivation = next()) {
      blocks_[derivation->block()] =
          derivation->make(work.data(), std::make_shared<Storage>(derivation->resultBytes()));
    }
  }

  std::vector<Derivation> missing_;
  Blocks& blocks_;
  size_t resultBytes_ = 0;
  std::atomic<size_t> taken_ = 0;
};

}  // namespace

void deriveWeights(const Plan& plan, Blocks& blocks) {
  if (plan.derived.empty()) return;
  std::vector<Derivation> missing;
  {
    const Lock lock(LockRank::Derived);
    for (const Plan::Derived& derived : plan.derived) {
      blocks[derived.block] =
          blocks[derived.sources[0]]->findDerived(derived.recipe, stampsOf(derived, blocks));
      if (!blocks[derived.block]) missing.emplace_back(derived, blocks);
    }
  }
  if (!missing.empty()) Derivations(std::move(missing), blocks).makeAll(plan.threads);
}
// NOLINTEND(misc-no-recursion)

}  // namespace lz
