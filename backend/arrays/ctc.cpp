// The CTC loss and its gradient, by the forward-backward recursion over logarithms.
#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/arrays/rows.hpp"
#include "backend/team.hpp"
#include "core/message.hpp"

namespace lz {
namespace {

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

/// Path scores grow with the length, so they are doubles; only their differences are rounded to `T`.
template <typename T>
double logOfSum(double a, double b, double c) {
  if (b > a) std::swap(a, b);
  if (c > a) std::swap(a, c);
  if (a == kImpossible) return a + b + c;
  const T third = c == kImpossible ? 0 : std::exp(static_cast<T>(c - a));
  return a + std::log(1 + std::exp(static_cast<T>(b - a)) + third);
}

/// The states of a target are its labels with a blank before, between and after them.
struct States {
  const int64_t* labels;
  int64_t count;
  int64_t blank;

  int64_t classOf(int64_t state) const { return state % 2 == 0 ? blank : labels[state / 2]; }
  /// Whether a path may come to `state` from two states before, leaving out the blank.
  bool skipsTo(int64_t state) const {
    return state % 2 == 1 && state >= 3 && state < count && labels[state / 2] != labels[state / 2 - 1];
  }
};

template <typename T>
class CtcKernel : public Kernel {
 public:
  explicit CtcKernel(const KernelRequest& request)
      : steps_(request.inputs[0].shape[0]),
        batch_(request.inputs[0].shape[1]),
        classes_(request.inputs[0].shape[2]),
        targetRoom_(request.inputs[1].shape.back()),
        blank_(request.attributes.integer("blank")),
        isPadded_(request.inputs[1].rank() == 2),
        zeroesInfinity_(request.attributes.flag("zero_infinity")),
        needsGradient_(request.used[1]),
        // A target that is longer than the input has no alignment, and needs no table.
        tableSize_(elementCount({steps_ + 2, 2 * std::min(targetRoom_, steps_) + 1})),
        threads_(threadsFor(32 * batch_ * tableSize_, request.threads)) {}

  size_t scratchBytes() const override { return threads_ * tableSize_ * sizeof(double); }

  void run(const Buffers& buffers) const override {
    checkLengths(buffers);
    const auto* targetLengths = buffers.input<int64_t>(3);
    parallelFor(threads_, batch_, [&](int thread, Range samples) {
      const auto* labels = buffers.input<int64_t>(1);
      for (int64_t sample = 0; sample < samples.end; ++sample) {
        if (sample >= samples.begin) {
          runSample(buffers, sample, {labels, 2 * targetLengths[sample] + 1, blank_},
                    reinterpret_cast<double*>(buffers.scratch) + thread * tableSize_);
        }
        labels += isPadded_ ? targetRoom_ : targetLengths[sample];
      }
    });
  }

 private:
  void checkLengths(const Buffers& buffers) const {
    int64_t room = targetRoom_;
    for (int64_t sample = 0; sample < batch_; ++sample) {
      const int64_t steps = buffers.input<int64_t>(2)[sample];
      const int64_t length = buffers.input<int64_t>(3)[sample];
      if (steps < 0 || steps > steps_) {
        fail<IndexError>("the input length ", steps, " of sample ", sample, " is not from 0 to ", steps_);
      }
      if (length < 0 || length > room) {
        fail<IndexError>("the target length ", length, " of sample ", sample, " is not from 0 to ", room);
      }
      if (!isPadded_) room -= length;
    }
  }

  void runSample(const Buffers& buffers, int64_t sample, const States& states, double* table) const {
    for (int64_t state = 1; state < states.count; state += 2) {
      const int64_t label = states.classOf(state);
      if (label < 0 || label >= classes_) failIndex("label", label, classes_);
    }
    const int64_t steps = buffers.input<int64_t>(2)[sample];
    const T* input = buffers.input<T>(0) + sample * classes_;
    const double total = states.count / 2 > steps ? kImpossible : forward(input, steps, states, table);
    const bool isZeroed = total == kImpossible && zeroesInfinity_;
    buffers.output<T>(0)[sample] = isZeroed ? 0 : static_cast<T>(-total);
    if (!needsGradient_) return;

    T* gradient = buffers.output<T>(1) + sample * classes_;
    const bool isUndefined = total == kImpossible && !isZeroed;
    for (int64_t step = 0; step < steps_; ++step) {
      std::fill_n(gradient + step * batch_ * classes_, classes_,
                  isUndefined && step < steps ? std::numeric_limits<T>::quiet_NaN() : 0);
    }
    if (total != kImpossible) backward(input, steps, states, table, total, gradient);
  }

  /// Row `step + 1` of the table scores the paths that are in each state after `step`.
  double forward(const T* input, int64_t steps, const States& states, double* table) const {
    std::fill_n(table, states.count, kImpossible);
    table[0] = 0;
    for (int64_t step = 0; step < steps; ++step, table += states.count, input += batch_ * classes_) {
      for (int64_t state = 0; state < states.count; ++state) {
        table[states.count + state] = input[states.classOf(state)] +
                                      logOfSum<T>(table[state], state > 0 ? table[state - 1] : kImpossible,
                                                  states.skipsTo(state) ? table[state - 2] : kImpossible);
      }
    }
    return logOfSum<T>(table[states.count - 1], states.count > 1 ? table[states.count - 2] : kImpossible,
                       kImpossible);
  }

  /// Takes from each class the share of all paths that pass through it.
  void backward(const T* input, int64_t steps, const States& states, double* table, double total,
                T* gradient) const {
    // The scores of the rest of a path, from each state of the next step on.
    double* rest = table + (steps + 1) * states.count;
    std::fill_n(rest, states.count, kImpossible);
    rest[states.count - 1] = 0;
    for (int64_t step = steps - 1; step >= 0; --step) {
      const double* before = table + (step + 1) * states.count;
      for (int64_t state = 0; state < states.count; ++state) {
        const double after =
            logOfSum<T>(rest[state], state + 1 < states.count ? rest[state + 1] : kImpossible,
                        states.skipsTo(state + 2) ? rest[state + 2] : kImpossible);
        const int64_t at = step * batch_ * classes_ + states.classOf(state);
        gradient[at] -= std::exp(static_cast<T>(before[state] + after - total));
        rest[state] = after + input[at];
      }
    }
  }

  int64_t steps_;
  int64_t batch_;
  int64_t classes_;
  int64_t targetRoom_;
  int64_t blank_;
  bool isPadded_;
  bool zeroesInfinity_;
  bool needsGradient_;
  int64_t tableSize_;
  int threads_;
};

KernelPtr makeCtc(const KernelRequest& request) {
  return request.inputs[0].dtype == DType::Float32 ? makeKernelOf<CtcKernel<float>>(request)
                                                   : makeKernelOf<CtcKernel<double>>(request);
}

}  // namespace

KernelRows ctcKernels() { return {{Op::Ctc, makeCtc}}; }

}  // namespace lz
