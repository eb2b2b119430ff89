// A buffer's pending change refers to a graph that refers to the buffer.
#include <gtest/gtest.h>

#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/normalization.hpp"

namespace lz {
namespace {

TEST(PendingChanges, DoNotKeepADroppedModelAlive) {
  std::weak_ptr<Storage> weights;
  {
    const VARP mean = buffer(zeros({3}).read());
    const VARP variance = buffer(ones({3}).read());
    const VARP scale = parameter(ones({3}).read());
    weights = scale.read().storage();
    batchNorm(ones({2, 3}), mean, variance, scale, {}, {.training = true});
  }
  EXPECT_TRUE(weights.expired());
}

}  // namespace
}  // namespace lz
