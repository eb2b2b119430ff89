// The kernels of the random ops, whose only input is their key.
#include <algorithm>
#include <array>

#include "backend/arrays/rows.hpp"
#include "backend/random/stream.hpp"
#include "backend/team.hpp"

namespace lz {
namespace {

/// Calls `use(index, bits)` with 64 random bits for each index of `range`.
template <typename Use>
void forEachWideWord(uint64_t key, Range range, const Use& use) {
  constexpr int64_t kBatch = 512;
  std::array<uint32_t, 2 * kBatch> words;
  for (int64_t first = range.begin; first < range.end; first += kBatch) {
    const int64_t count = std::min(kBatch, range.end - first);
    randomWords(key, 2 * first, 2 * count, words.data());
    for (int64_t i = 0; i < count; ++i) use(first + i, uint64_t{words[2 * i + 1]} << 32 | words[2 * i]);
  }
}

double fractionOf(uint64_t bits) { return static_cast<double>(static_cast<int64_t>(bits >> 11)) * 0x1p-53; }

class UniformKernel : public Kernel {
 public:
  explicit UniformKernel(const KernelRequest& request)
      : dtype_(request.outputs[0].dtype),
        count_(request.outputs[0].count()),
        firstIndex_((request.attributes.integer("stream") & 0xFF) * kMaxElements),
        probability_(dtype_ == DType::Bool ? request.attributes.real("p") : 0),
        threads_(threadsFor(4 * count_, request.threads)) {}

  void run(const Buffers& buffers) const override {
    const uint64_t key = *buffers.input<uint64_t>(0);
    parallelFor(threads_, count_, [&](int, Range range) {
      const Range indices{firstIndex_ + range.begin, firstIndex_ + range.end};
      if (dtype_ == DType::Bool) {
        randomMask(key, indices.begin, range.size(), probability_, buffers.output<bool>() + range.begin);
      } else if (dtype_ == DType::Float32) {
        randomFloats(key, indices.begin, range.size(), buffers.output<float>() + range.begin);
      } else if (dtype_ == DType::Float64) {
        forEachWideWord(key, indices,
                        [out = buffers.output<double>(), first = firstIndex_](int64_t index, uint64_t bits) {
                          out[index - first] = fractionOf(bits);
                        });
      } else {
        forEachWideWord(key, indices,
                        [out = buffers.output<uint64_t>(), first = firstIndex_](
                            int64_t index, uint64_t bits) { out[index - first] = bits; });
      }
    });
  }

 private:
  DType dtype_;
  int64_t count_;
  /// Streams are stretches of the key's words, too far apart for any tensor to reach the next.
  int64_t firstIndex_;
  double probability_;
  int threads_;
};

/// Fisher and Yates's shuffle, in the form that builds the permutation as it goes.
class PermutationKernel : public Kernel {
 public:
  explicit PermutationKernel(const KernelRequest& request) : count_(request.outputs[0].count()) {}

  void run(const Buffers& buffers) const override {
    auto* order = buffers.output<int64_t>();
    forEachWideWord(*buffers.input<uint64_t>(0), {0, count_}, [order](int64_t next, uint64_t bits) {
      const auto place = static_cast<int64_t>(fractionOf(bits) * static_cast<double>(next + 1));
      order[next] = next;
      std::swap(order[next], order[place]);
    });
  }

 private:
  int64_t count_;
};

}  // namespace

KernelRows randomKernels() {
  return {{Op::RandomUniform, makeKernelOf<UniformKernel>},
          {Op::RandomPermutation, makeKernelOf<PermutationKernel>}};
}

}  // namespace lz
