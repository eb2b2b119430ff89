// Prints how many float32 GFLOP/s of multiply-adds the given number of threads reach at best.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "fma_peak.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace peak::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

/// Returns how many operations it did.
double multiplyAndAdd(int64_t rounds) {
  // Enough independent sums to keep every unit busy, and few enough to stay in registers.
  constexpr int kSums = HWY_REGISTERS >= 32 ? 24 : 12;
  const hn::ScalableTag<float> d;
  const auto factor = hn::Set(d, 1 / static_cast<float>(rounds));
  hn::Vec<decltype(d)> sums[kSums];
  HWY_UNROLL(24)
  for (int i = 0; i < kSums; ++i) sums[i] = hn::Set(d, static_cast<float>(i));
  for (int64_t round = 0; round < rounds; ++round) {
    HWY_UNROLL(24)
    for (auto& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
  HWY_UNROLL(24)
  for (int i = 1; i < kSums; ++i) sums[0] = hn::Add(sums[0], sums[i]);
  float total = hn::ReduceSum(d, sums[0]);
  hwy::PreventElision(total);
  return 2.0 * kSums * static_cast<double>(hn::Lanes(d)) * static_cast<double>(rounds);
}

}  // namespace
}  // namespace peak::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace peak {

HWY_EXPORT(multiplyAndAdd);

namespace {

double gigaflops(int threads) {
  constexpr int64_t kRounds = 20'000'000;
  std::vector<double> operations(threads);
  const auto start = std::chrono::steady_clock::now();
  {
    std::vector<std::jthread> team;
    team.reserve(threads);
    for (double& own : operations)
      team.emplace_back([&own] { own = HWY_DYNAMIC_DISPATCH(multiplyAndAdd)(kRounds); });
  }
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  return operations.at(0) * threads / time.count();
}

}  // namespace
}  // namespace peak

int main(int argc, char** argv) try {
  const int threads = argc > 1 ? std::stoi(argv[1]) : 1;
  double best = 0;
  for (int trial = 0; trial < 10; ++trial) best = std::max(best, peak::gigaflops(threads));
  std::cout << best << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "usage: fma_peak THREADS (" << error.what() << ")\n";
  return 1;
}
#endif
