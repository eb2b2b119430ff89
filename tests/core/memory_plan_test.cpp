// The memory planner.
#include "core/memory_plan.hpp"

#include <gtest/gtest.h>
#include <random>

#include "core/memory_pool.hpp"

namespace lz {
namespace {

void expectNoOverlap(unsigned sizeBits) {
  std::mt19937 random(1);
  std::vector<Lifetime> buffers;
  for (int step = 0; step < 600; ++step) {
    buffers.push_back({random() % (size_t{1} << random() % sizeBits), step / 2,
                       step / 2 + static_cast<int>(random() % 30)});
  }
  const MemoryPlan plan = planMemory(buffers);
  for (size_t a = 0; a < buffers.size(); ++a) {
    ASSERT_EQ(plan.offsets[a] % kAlignment, 0);
    ASSERT_LE(plan.offsets[a] + buffers[a].bytes, plan.arenaBytes);
    for (size_t b = a + 1; b < buffers.size() && buffers[b].first <= buffers[a].last; ++b) {
      ASSERT_TRUE(plan.offsets[a] + buffers[a].bytes <= plan.offsets[b] ||
                  plan.offsets[b] + buffers[b].bytes <= plan.offsets[a]);
    }
  }
}

TEST(MemoryPlan, BuffersThatAreAliveTogetherNeverOverlap) {
  expectNoOverlap(21);
  expectNoOverlap(28);  // large enough to be packed by size
}

TEST(MemoryPlan, AChainNeedsTwoBuffers) {
  constexpr size_t kBytes = 1 << 20;
  std::vector<Lifetime> chain(50);
  for (int step = 0; step < 50; ++step) chain[step] = {kBytes, step, step + 1};
  EXPECT_LE(planMemory(chain).arenaBytes, 2 * (kBytes + kAlignment));
}

}  // namespace
}  // namespace lz
