// Each source row is resized along its length once, and kept while the rows of the result need it.
#include "train/data/images/resize.hpp"

#include <cmath>

#include "core/shape_math.hpp"
#include "train/data/images/resize_filters.hpp"

namespace lz {
namespace {

// The libraries round in their own ways. Each of these says how a weight is stored, what is kept of a sum
// along a row, and how those are summed down a column.

struct PillowArithmetic {
  using Weight = int32_t;
  using Kept = uint8_t;
  using Sum = int32_t;
  using Pixel = uint8_t;
  /// Leaves 32 bits room for a pixel's 8, for the sign, and for a bicubic filter's overshoot.
  static constexpr int kBits = 22;

  static Weight weight(double exact) { return static_cast<Weight>(std::lround(exact * (1 << kBits))); }
  static Kept kept(Sum sum) { return pixel(sum); }
  static Sum term(Weight weight, Kept kept) { return weight * kept; }
  static Pixel pixel(Sum sum) {
    return static_cast<Pixel>(std::clamp((sum + (1 << (kBits - 1))) >> kBits, 0, 255));
  }
};

/// Weights have 11 bits of fraction, kept sums 7, and terms 2.
struct OpenCvLinearArithmetic {
  using Weight = int16_t;
  using Kept = int16_t;
  using Sum = int16_t;
  using Pixel = uint8_t;

  static Weight weight(double exact) {
    return static_cast<Weight>(std::lrint(static_cast<float>(exact) * 2048));
  }
  static Kept kept(int32_t sum) { return static_cast<Kept>(sum >> 4); }
  static Sum term(Weight weight, Kept kept) { return static_cast<Sum>((weight * kept) >> 16); }
  static Pixel pixel(Sum sum) { return static_cast<Pixel>(static_cast<Sum>(sum + 2) >> 2); }
};

template <typename Result>
struct FloatArithmetic {
  using Weight = float;
  using Kept = float;
  using Sum = float;
  using Pixel = Result;

  static Weight weight(double exact) { return static_cast<Weight>(exact); }
  static Kept kept(Sum sum) { return sum; }
  static Sum term(Weight weight, Kept kept) { return weight * kept; }
  static Pixel pixel(Sum sum) {
    if constexpr (std::is_integral_v<Pixel>) sum = std::clamp(sum + 0.5F, 0.0F, 255.0F);
    return static_cast<Pixel>(sum);
  }
};

/// For each of `count` positions from `start` along one axis of the result, the run of pixels that it sums.
template <typename Arithmetic>
class Taps {
 public:
  using Weight = Arithmetic::Weight;

  /// With `staysInside`, what lies past an edge is added to the weight of the edge's pixel.
  Taps(const AxisResizing& axis, int64_t start, int64_t count, bool staysInside) {
    std::vector<double> exact;
    for (int64_t i = start; i < start + count; ++i) {
      int64_t first = axis.weightsOf(i, exact);
      for (; staysInside && first < 0; ++first) {
        exact[1] += exact[0];
        exact.erase(exact.begin());
      }
      for (; staysInside && first + std::ssize(exact) > axis.from; exact.pop_back())
        exact.end()[-2] += exact.back();
      for (const double weight : exact) weights_.push_back(Arithmetic::weight(weight));
      firsts_.push_back(first);
      starts_.push_back(std::ssize(weights_));
      longest_ = std::max<int64_t>(longest_, std::ssize(exact));
    }
  }

  int64_t size() const { return std::ssize(firsts_); }
  int64_t longest() const { return longest_; }
  int64_t first(int64_t i) const { return firsts_[i]; }
  std::span<const Weight> weights(int64_t i) const {
    return {weights_.data() + starts_[i], weights_.data() + starts_[i + 1]};
  }

 private:
  Ints firsts_;
  Ints starts_ = {0};
  std::vector<Weight> weights_;
  int64_t longest_ = 0;
};

template <typename Arithmetic, int Channels>
void sumAlongRow(const uint8_t* row, const Taps<Arithmetic>& taps, typename Arithmetic::Kept* __restrict to) {
  for (int64_t x = 0, width = taps.size(); x < width; ++x, to += Channels) {
    const uint8_t* pixel = row + taps.first(x) * Channels;
    const auto weights = taps.weights(x);
    decltype(weights[0] * *pixel) sums[Channels] = {};
    const auto add = [&](auto weight) {
#pragma GCC unroll 3
      for (int c = 0; c < Channels; ++c) sums[c] += weight * *pixel++;
    };
    if (weights.size() == 2) {
      add(weights[0]);
      add(weights[1]);
    } else {
      for (const auto weight : weights) add(weight);
    }
#pragma GCC unroll 3
    for (int c = 0; c < Channels; ++c) to[c] = Arithmetic::kept(sums[c]);
  }
}

// A fixed count of sums that no pointer can alias is what lets the compiler vectorise the loop.
constexpr int64_t kColumnBlock = 32;

template <typename Arithmetic>
void sumDownColumns(std::span<const typename Arithmetic::Weight> weights,
                    const typename Arithmetic::Kept* const* rows, std::span<typename Arithmetic::Pixel> to) {
  for (size_t start = 0; start < to.size(); start += kColumnBlock) {
    typename Arithmetic::Sum sums[kColumnBlock] = {};
    for (size_t k = 0; k < weights.size(); ++k) {
      const auto* source = rows[k] + start;
      for (int64_t i = 0; i < kColumnBlock; ++i) sums[i] += Arithmetic::term(weights[k], source[i]);
    }
    auto* block = to.data() + start;
    for (int64_t i = 0; i < kColumnBlock; ++i) block[i] = Arithmetic::pixel(sums[i]);
  }
}

template <typename Arithmetic>
void resizeWith(const Pixels& from, const Resizing& resizing, Region window,
                const RowSink<typename Arithmetic::Pixel>& sink) {
  const auto& [region, height, width, sampling] = resizing;
  const bool bothShrink = height <= region.height && width <= region.width;
  const Taps<Arithmetic> across({region.width, width, sampling, bothShrink}, window.left, window.width, true);
  const Taps<Arithmetic> down({region.height, height, sampling, bothShrink}, window.top, window.height,
                              false);
  const auto sumRow = from.channels == 1 ? sumAlongRow<Arithmetic, 1> : sumAlongRow<Arithmetic, 3>;

  const int64_t length = roundUp(window.width * from.channels, kColumnBlock);
  const int64_t slots = down.longest();
  std::vector<typename Arithmetic::Kept> ring(elementCount({slots, length}));
  Ints rowInSlot(slots, -1);
  std::vector<const typename Arithmetic::Kept*> rows(slots);
  std::vector<typename Arithmetic::Pixel> result(length);
  for (int64_t y = 0; y < window.height; ++y) {
    const auto weights = down.weights(y);
    for (int64_t k = 0; k < std::ssize(weights); ++k) {
      const int64_t row = std::clamp<int64_t>(down.first(y) + k, 0, region.height - 1);
      const int64_t slot = row % slots;
      auto* kept = ring.data() + slot * length;
      if (rowInSlot[slot] != row) sumRow(from.at(region.top + row, region.left), across, kept);
      rowInSlot[slot] = row;
      rows[k] = kept;
    }
    sumDownColumns<Arithmetic>(weights, rows.data(), result);
    sink(y, result.data());
  }
}

}  // namespace

void resizeRows(const Pixels& from, const Resizing& resizing, Region window, const RowSink<uint8_t>& sink) {
  if (!resizing.changesSize()) {
    for (int64_t y = 0; y < window.height; ++y)
      sink(y, from.at(resizing.region.top + window.top + y, resizing.region.left + window.left));
  } else if (resizing.sampling <= Sampling::Bicubic) {
    resizeWith<PillowArithmetic>(from, resizing, window, sink);
  } else if (resizing.sampling <= Sampling::OpenCvLinear) {
    resizeWith<OpenCvLinearArithmetic>(from, resizing, window, sink);
  } else {
    resizeWith<FloatArithmetic<uint8_t>>(from, resizing, window, sink);
  }
}

void resizeRows(const Pixels& from, const Resizing& resizing, Region window, const RowSink<float>& sink) {
  resizeWith<FloatArithmetic<float>>(from, resizing, window, sink);
}

}  // namespace lz
