// Compares a row with its reference, with finite differences and with its unoptimised plan.
#include "tests/ops/checks.hpp"

#include <chrono>
#include <cmath>
#include <cstdio>

#include "core/message.hpp"
#include "lazulite/executor.hpp"
#include "tests/ops/trial.hpp"

namespace lz::test {
namespace {

constexpr uint64_t kResultSeed = 100;
constexpr uint64_t kGradientSeed = 200;
constexpr uint64_t kStepSeed = 300;
// Small enough to cross no kink of a random input, large enough for float64 to resolve the difference.
constexpr double kStep = 1e-7;

double toleranceOf(DType dtype) {
  if (dtype == DType::Float32) return 1e-5;
  if (dtype == DType::Float64) return 1e-11;
  if (dtype == DType::Float16) return 2e-3;
  return dtype == DType::BFloat16 ? 2e-2 : 0;
}

std::string digits(double value) {
  std::string text(32, ' ');
  text.resize(std::snprintf(text.data(), text.size(), "%.12g", value));
  return text;
}

const std::shared_ptr<Executor>& executorFor(bool optimize) {
  static const auto kOptimised = std::make_shared<Executor>(ExecutorOptions{.threads = 3});
  static const auto kPlain = std::make_shared<Executor>(ExecutorOptions{.threads = 1, .optimize = false});
  return optimize ? kOptimised : kPlain;
}

struct Outcome {
  std::vector<Tensor> results;
  std::vector<Tensor> gradients;
  std::vector<Tensor> nested;
};

Outcome run(const Trial& trial, const Arrays& values, int gradientOrder, bool optimize = true) {
  const ExecutorScope scope(executorFor(optimize));
  const VARPS variables = trial.variables(values);
  const VARPS results = trial.call(variables);
  const VARPS gradients = gradientOrder > 0 ? trial.gradients(results, variables, kResultSeed) : VARPS{};
  const VARPS nested = gradientOrder > 1 ? trial.gradients(gradients, variables, kGradientSeed) : VARPS{};
  // Gradients first: their plans then hold the forward pass too, as a training step's does.
  Outcome outcome;
  outcome.nested = read(nested);
  outcome.gradients = read(gradients);
  outcome.results = read(results);
  return outcome;
}

Arrays arraysOf(const std::vector<Tensor>& tensors) {
  Arrays arrays;
  for (const Tensor& tensor : tensors) arrays.push_back(arrayOf(tensor));
  return arrays;
}

class Checker {
 public:
  explicit Checker(const OpCase& row) : row_(row) {}

  std::vector<std::string> faults() && {
    try {
      checkAll();
    } catch (const std::exception& error) {
      faults_.push_back(message("threw: ", error.what()));
    }
    return std::move(faults_);
  }

 private:
  void checkAll() {
    const Trial trial(row_);
    const Arrays expected = row_.reference(trial.values());
    const Outcome optimised = run(trial, trial.values(), 1);
    compare("result", optimised.results, expected);
    if (row_.dtype && optimised.results.at(0).dtype() != row_.dtype) {
      faults_.push_back(message("the result is ", optimised.results[0].dtype(), ", not ", *row_.dtype));
    }
    const Outcome plain = run(trial, trial.values(), 1, false);
    compare("unoptimised result", plain.results, expected);
    compare("gradient, against the unoptimised one,", optimised.gradients, arraysOf(plain.gradients), 3);
    checkFormulas(trial, expected);

    if (row_.takesFloat64) {
      checkInFloat64(optimised, expected);
    } else {
      checkSlopes(trial, optimised);
    }
  }

  void checkFormulas(const Trial& trial, const Arrays& expected) {
    const ExecutorScope scope(executorFor(true));
    const VARPS slots = trial.slots();
    const VARPS formulas = trial.call(slots);
    std::vector<Type> declared;
    for (const VARP& formula : formulas) declared.push_back(formula.type());
    const VARPS contents = trial.variables(trial.values());
    for (size_t i = 0; i < slots.size(); ++i) slots[i].write(contents[i].read());
    const std::vector<Tensor> results = read(formulas);
    compare("formula", results, expected);
    for (size_t i = 0; i < results.size(); ++i) {
      if (!declared[i].accepts(results[i].type())) {
        faults_.push_back(
            message("formula ", i, " was declared ", declared[i], " but is ", results[i].type()));
      }
    }
  }

  void checkInFloat64(const Outcome& narrow, const Arrays& expected) {
    const Trial trial(row_, true);
    const Outcome wide = run(trial, trial.values(), row_.gradientOrder);
    compare("float64 result", wide.results, expected);
    compare("gradient, against float64,", narrow.gradients, arraysOf(wide.gradients), 3);
    checkSlopes(trial, wide);
    for (size_t i = 0; i < wide.nested.size(); ++i) {
      if (wide.nested[i].dtype() != DType::Float64) continue;
      checkSlope("nested gradient", trial, i, wide.nested[i], wide.gradients, kGradientSeed,
                 [&](const Arrays& values) { return arraysOf(run(trial, values, 1).gradients); });
    }
  }

  void checkSlopes(const Trial& trial, const Outcome& outcome) {
    for (size_t i = 0; i < outcome.gradients.size(); ++i) {
      checkSlope("gradient", trial, i, outcome.gradients[i], outcome.results, kResultSeed,
                 [&](const Arrays& values) -> Arrays { return row_.reference(values); });
    }
  }

  /// Steps every element of one input at once, in a random direction, which any wrong element would spoil.
  void checkSlope(std::string_view what, const Trial& trial, size_t which, const Tensor& gradient,
                  const std::vector<Tensor>& results, uint64_t seed,
                  const std::function<Arrays(const Arrays&)>& f) {
    const size_t input = trial.differentiable()[which];
    if (gradient.shape() != trial.values()[input].shape) {
      faults_.push_back(message(what, " by input ", input, " has shape ", gradient.shape()));
      return;
    }
    const std::vector<double> step = direction(gradient.shape(), kStepSeed).values;
    const auto at = [&](double distance) {
      Arrays values = trial.values();
      for (size_t i = 0; i < step.size(); ++i) values[input].values[i] += distance * step[i];
      return f(values);
    };
    const Arrays above = at(kStep);
    const Arrays below = at(-kStep);

    double measured = 0;
    double magnitude = 1;
    double tolerance = std::max(1e-6, toleranceOf(gradient.dtype()));
    for (size_t result = 0; result < results.size(); ++result) {
      if (!isFloating(results[result].dtype())) continue;
      tolerance = std::max(tolerance, toleranceOf(results[result].dtype()));
      const std::vector<double> weights = direction(results[result].shape(), seed + result).values;
      for (size_t i = 0; i < weights.size(); ++i) {
        const double high = above.at(result).values.at(i);
        const double low = below.at(result).values.at(i);
        if (high == low) continue;
        measured += weights[i] * (high - low) / (2 * kStep);
        magnitude = std::hypot(magnitude, high);
      }
    }
    double claimed = 0;
    const std::vector<double> slopes = gradient.toVector<double>();
    for (size_t i = 0; i < step.size(); ++i) {
      claimed += slopes[i] * step[i];
      magnitude = std::hypot(magnitude, slopes[i]);
    }
    if (std::isfinite(claimed) && std::abs(claimed - measured) <= tolerance * row_.looseness * magnitude)
      return;
    faults_.push_back(message(what, " by input ", input, " gives the slope ", digits(claimed),
                              " but finite differences give ", digits(measured)));
  }

  void compare(std::string_view what, const std::vector<Tensor>& actual, const Arrays& expected,
               double slack = 1) {
    if (actual.size() != expected.size()) {
      faults_.push_back(message(what, ": there are ", actual.size(), ", not ", expected.size()));
      return;
    }
    for (size_t i = 0; i < actual.size(); ++i) {
      const std::string difference = firstDifference(actual[i], expected[i], slack * row_.looseness);
      if (!difference.empty())
        faults_.push_back(message(what, " ", i, " (", actual[i].type(), ") ", difference));
    }
  }

  static std::string firstDifference(const Tensor& actual, const Array& expected, double looseness) {
    if (actual.shape() != expected.shape) return message("should have shape ", expected.shape);
    // The floor covers results that cancel to nothing.
    double magnitude = 0.1;
    for (const double value : expected.values) {
      if (std::isfinite(value)) magnitude = std::max(magnitude, std::abs(value));
    }
    const double allowed = toleranceOf(actual.dtype()) * looseness * magnitude;
    const std::vector<double> values = actual.toVector<double>();
    for (size_t i = 0; i < values.size(); ++i) {
      const double wanted = expected.values.at(i);
      const bool agrees = std::isnan(wanted) ? std::isnan(values[i])
                                             : values[i] == wanted || std::abs(values[i] - wanted) <= allowed;
      if (!agrees) return message("has ", digits(values[i]), " at ", i, ", not ", digits(wanted));
    }
    return {};
  }

  const OpCase& row_;
  std::vector<std::string> faults_;
};

/// The best of several runs, after one that builds the plan.
double microsecondsOf(const std::function<void()>& work) {
  work();
  double best = HUGE_VAL;
  for (int round = 0; round < 20; ++round) {
    const auto start = std::chrono::steady_clock::now();
    work();
    best = std::min(
        best, std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace

std::vector<std::string> faultsOf(const OpCase& row) { return Checker(row).faults(); }

void printTimes(const std::string& filter) {
  std::printf("%-48s %10s %12s %12s\n", "row", "elements", "forward us", "gradient us");
  for (const OpCase& row : allCases()) {
    if (row.name.find(filter) == std::string::npos) continue;
    const Trial trial(row);
    const VARPS variables = trial.variables(trial.values());
    long long elements = 0;
    for (const VARP& variable : variables) elements += variable.count();
    const double forward = microsecondsOf([&] { read(trial.call(variables)); });
    std::printf("%-48s %10lld %12.1f", row.name.c_str(), elements, forward);
    const auto gradients = [&] { return trial.gradients(trial.call(variables), variables, std::nullopt); };
    if (!gradients().empty()) std::printf(" %12.1f", microsecondsOf([&] { read(gradients()); }));
    std::puts("");
  }
}

}  // namespace lz::test
