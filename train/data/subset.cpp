// Parts of a data set, and the choice of those to validate on.
#include <cmath>

#include "lazulite/data.hpp"
#include "train/data/sample_indices.hpp"
#include "train/data/seeded_random.hpp"

namespace lz {

Subset::Subset(std::shared_ptr<const Dataset> whole, Ints indices)
    : whole_(std::move(whole)), indices_(std::move(indices)) {
  if (!whole_) fail("Subset: the data set is null");
  requireSamples("Subset", indices_, whole_->size());
}

Ints Subset::inWhole(std::span<const int64_t> indices) const {
  requireSamples("Subset", indices, size());
  Ints found;
  for (const int64_t index : indices) found.push_back(indices_[index]);
  return found;
}

VARPS Subset::batch(std::span<const int64_t> indices) const { return whole_->batch(inWhole(indices)); }

VARPS Subset::batchForKey(std::span<const int64_t> indices, uint64_t key) const {
  return whole_->batchForKey(inWhole(indices), key);
}

Ints Subset::lengths() const {
  const Ints all = whole_->lengths();
  Ints own;
  if (all.empty()) return own;
  for (const int64_t index : indices_) own.push_back(all.at(index));
  return own;
}

HoldOut holdOut(int64_t samples, double share, uint64_t seed) {
  if (samples < 0) fail("holdOut: the number of samples is ", samples);
  return holdOutByClass(Ints(samples), share, seed);
}

HoldOut holdOutByClass(const Ints& labels, double share, uint64_t seed) {
  if (!(share >= 0 && share < 1)) fail("the share to hold out must be at least 0 and below 1, not ", share);
  std::map<int64_t, Ints> classes;
  for (int64_t index = 0; index < std::ssize(labels); ++index) classes[labels[index]].push_back(index);
  HoldOut parts;
  for (auto& [label, members] : classes) {
    SeededRandom random(seed, label);
    shuffleWith(random, members);
    const int64_t count = std::ssize(members);
    const int64_t wanted = std::llround(share * static_cast<double>(count));
    const auto cut = members.begin() + std::min(std::max<int64_t>(wanted, share > 0 ? 1 : 0), count - 1);
    parts.validation.insert(parts.validation.end(), members.begin(), cut);
    parts.training.insert(parts.training.end(), cut, members.end());
  }
  std::ranges::sort(parts.training);
  std::ranges::sort(parts.validation);
  return parts;
}

}  // namespace lz
