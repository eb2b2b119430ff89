// Weighted sums of pixels at given positions, and the two gradients of such a sum.
#include <algorithm>

#include "backend/resample/resample.hpp"
#include "backend/team.hpp"
#include "core/ops/network.hpp"

namespace lz {
namespace {

template <typename T>
class Blend final : public Kernel {
 public:
  explicit Blend(const KernelRequest& request)
      : result_(static_cast<BlendPart>(request.attributes.integer("result"))),
        images_(request.inputs[2].shape[0]),
        taps_(request.inputs[2].shape[1]),
        samples_(request.inputs[2].shape[2]),
        channels_(request.attributes.integer("channels")),
        pixels_(request.attributes.integer("pixels")),
        threads_(threadsFor(8 * request.inputs[2].count() * channels_, request.threads)) {}

  void run(const Buffers& buffers) const override {
    // Each thread owns what it writes: some channels of the pixels, or else some samples.
    const int64_t perImage = result_ == BlendPart::Pixels ? channels_ : samples_;
    parallelFor(threads_, images_ * perImage, [&](int, Range share) {
      forEachOuter(share, perImage, [&](int64_t image, Range part) {
        if (result_ == BlendPart::Samples) {
          blendImage<BlendPart::Samples>(buffers, image, {0, channels_}, part);
        } else if (result_ == BlendPart::Weights) {
          for (int64_t tap = image * taps_; tap < (image + 1) * taps_; ++tap) {
            std::fill_n(buffers.output<T>() + tap * samples_ + part.begin, part.size(), T{});
          }
          blendImage<BlendPart::Weights>(buffers, image, {0, channels_}, part);
        } else {
          std::fill_n(buffers.output<T>() + (image * channels_ + part.begin) * pixels_, part.size() * pixels_,
                      T{});
          blendImage<BlendPart::Pixels>(buffers, image, part, {0, samples_});
        }
      });
    });
  }

 private:
  template <BlendPart Result>
  void blendImage(const Buffers& buffers, int64_t image, Range channels, Range samples) const {
    int64_t c = channels.begin;
    for (; c + 4 <= channels.end; c += 4) blendChannels<Result, 4>(buffers, image, c, samples);
    if (c + 3 == channels.end) return blendChannels<Result, 3>(buffers, image, c, samples);
    for (; c < channels.end; ++c) blendChannels<Result, 1>(buffers, image, c, samples);
  }

  // `Count` channels share each position and weight.
  template <BlendPart Result, int Count>
  void blendChannels(const Buffers& buffers, int64_t image, int64_t channel, Range share) const {
    const auto memoryOf = [&](BlendPart part) {
      const int index = static_cast<int>(part);
      return static_cast<T*>(part == Result ? buffers.outputs[0]
                                            : buffers.inputs[part < Result ? index : index - 1]);
    };
    T* pixels = memoryOf(BlendPart::Pixels) + (image * channels_ + channel) * pixels_;
    T* weights = memoryOf(BlendPart::Weights) + image * taps_ * samples_;
    T* samples = memoryOf(BlendPart::Samples) + (image * channels_ + channel) * samples_;
    const int32_t* positions = buffers.input<int32_t>(2) + image * taps_ * samples_;
    for (int64_t sample = share.begin; sample < share.end; ++sample) {
      T values[Count];
#pragma GCC unroll 4
      for (int c = 0; c < Count; ++c)
        values[c] = Result == BlendPart::Samples ? 0 : samples[c * samples_ + sample];
      for (int64_t tap = sample; tap < taps_ * samples_; tap += samples_) {
        const int64_t position = positions[tap];
        if (position < 0 || position >= pixels_) continue;
        T weight = weights[tap];
#pragma GCC unroll 4
        for (int c = 0; c < Count; ++c) {
          T& pixel = pixels[c * pixels_ + position];
          if constexpr (Result == BlendPart::Samples) values[c] += pixel * weight;
          if constexpr (Result == BlendPart::Weights) weight += pixel * values[c];
          if constexpr (Result == BlendPart::Pixels) pixel += weight * values[c];
        }
        if constexpr (Result == BlendPart::Weights) weights[tap] = weight;
      }
      if constexpr (Result == BlendPart::Samples) {
#pragma GCC unroll 4
        for (int c = 0; c < Count; ++c) samples[c * samples_ + sample] = values[c];
      }
    }
  }

  BlendPart result_;
  int64_t images_;
  int64_t taps_;
  int64_t samples_;
  int64_t channels_;
  int64_t pixels_;
  int threads_;
};

}  // namespace

KernelPtr makeBlend(const KernelRequest& request) {
  return request.outputs[0].dtype == DType::Float32 ? makeKernelOf<Blend<float>>(request)
                                                    : makeKernelOf<Blend<double>>(request);
}

}  // namespace lz
