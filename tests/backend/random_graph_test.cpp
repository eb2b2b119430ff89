// Seeded random graphs: optimised plans must give the naive interpreter's values and gradients.
//
// LAZULITE_GRAPHS sets how many there are, and LAZULITE_FIRST_SEED where they start.
#include "tests/backend/random_graph.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>

#include "lazulite/lazulite.hpp"
#include "lazulite/narrow.hpp"

namespace lz {
namespace {

/// What is asked of a graph. Each takes it through other passes.
enum class Demand : uint8_t { Values, Gradients, Step, StepInLeastMemory };

GraphFamily familyOf(unsigned seed) {
  const unsigned place = seed % 40;
  if (place == 0) return GraphFamily::LargeImages;
  if (place == 1) return GraphFamily::PaddedSequences;
  return place < 6 ? GraphFamily::SmallImages : GraphFamily::Mixed;
}

Demand demandOn(GraphFamily family, size_t random) {
  using enum Demand;
  constexpr std::array kDemands = {Values, Gradients, Step, Values, Step, StepInLeastMemory};
  return kDemands[random % (family == GraphFamily::LargeImages ? kDemands.size() : 3)];
}

/// One graph, and how it is run.
class GraphTrial {
 public:
  explicit GraphTrial(unsigned seed)
      : random_(~seed),
        family_(familyOf(seed)),
        demand_(demandOn(family_, random_())),
        asModule_(random_() % 4 == 0),
        threads_(static_cast<int>(1 + random_() % (family_ == GraphFamily::PaddedSequences ? 2 : 4))),
        source_(seed, {.dtype = random_() % 10 == 0 ? DType::Float64 : DType::Float32,
                       .differentiates = demand_ != Demand::Values,
                       .isCoarse = demand_ == Demand::Values && asModule_ && random_() % 2 == 0}),
        tolerance_(source_.dtype == DType::Float32 ? 2e-5 : 1e-12) {}

  void run(const std::shared_ptr<Executor>& executor) {
    executor->setThreads(threads_);
    const ExecutorScope scope(executor);
    const GradMode mode(demand_ != Demand::Values);
    std::vector<Twin> results = build();
    if (demand_ == Demand::Values) return compareValues(results);

    Twin loss = source_.trained(source_.data({}));  // so that there is something to step
    for (const Twin& result : results) {
      loss = both(
          [](const auto& total, const auto& y, const auto& phase) { return total + sum(sin(y + phase)); },
          loss, result, source_.data(result.shape(), 3));
    }
    // An element of a gradient may be what is left of terms that cancel, and has their rounding errors.
    const double termSize = std::max(differentiate(loss.exact), 1.0) / 10;
    VARPS parameters;
    for (const Twin& parameter : source_.parameters) parameters.push_back(parameter.lazy);
    // Results that nobody holds need not be computed whole.
    if (source_.oneIn(2)) results.clear();
    const std::vector<Tensor> gradients = demand_ == Demand::Gradients
                                              ? readWith(results, grad(loss.lazy, parameters))
                                              : stepsDown(loss.lazy, parameters, *executor);
    for (size_t i = 0; i < parameters.size(); ++i) {
      const naive::Array& exact = source_.parameters[i].exact;
      compare("a gradient", gradients[i], {exact.shape(), exact.gradient()}, termSize);
    }
    compareValues(results);
  }

  std::string description() const {
    return (testing::Message() << "demand " << static_cast<int>(demand_)
                               << (asModule_ ? " of a module, " : ", ") << threads_ << " threads:" << recipe_)
        .GetString();
  }

  /// The largest error, over what is tolerated.
  double worstShare() const { return worstShare_; }

 private:
  /// Lets go of all but the results, since what is held is stored.
  std::vector<Twin> build() {
    RandomGraph graph(source_, family_, asModule_);
    recipe_ = graph.recipe();
    std::vector<Twin> results = graph.results();
    if (!asModule_) return results;
    const ModulePtr module = Module::extract({graph.first().lazy}, lazyOf(results));
    if (source_.isCoarse) narrowAnyWeights(*module);
    const VARPS outputs = module->forward(VARPS{TwinSource::given(graph.first().exact, source_.dtype).lazy});
    for (size_t i = 0; i < results.size(); ++i) results[i].lazy = outputs[i];
    return results;
  }

  static void narrowAnyWeights(Module& module) {
    try {
      narrowWeights(module, {.format = WeightFormat::BFloat16});
    } catch (const Error& refusal) {
      EXPECT_THAT(refusal.what(), testing::HasSubstr("has no float32 dense layer"));
    }
  }

  static VARPS lazyOf(const std::vector<Twin>& twins) {
    VARPS variables;
    for (const Twin& twin : twins) variables.push_back(twin.lazy);
    return variables;
  }

  /// In one plan. The results come last.
  static std::vector<Tensor> readWith(const std::vector<Twin>& results, VARPS others) {
    for (const Twin& result : results) others.push_back(result.lazy);
    return read(others);
  }

  /// What one step at a rate of 1 takes from each parameter.
  std::vector<Tensor> stepsDown(const VARP& loss, const VARPS& parameters, Executor& executor) const {
    SGD optimizer(parameters, {.lr = 1});
    demand_ == Demand::Step ? optimizer.step(loss) : stepInLeastMemory(optimizer, loss, executor);
    std::vector<Tensor> steps;
    for (const Twin& parameter : source_.parameters) {
      const naive::Array after(parameter.shape(), parameter.lazy.toVector<double>());
      steps.push_back(Tensor::from((parameter.exact - after).values(), parameter.shape()));
    }
    return steps;
  }

  /// A refusal names the budget that would do.
  static void stepInLeastMemory(Optimizer& optimizer, const VARP& loss, Executor& executor) {
    constexpr std::string_view kNeed = "needs at least ";
    for (size_t budget = 1; budget != 0;) {
      executor.setMemoryBudget(budget);
      try {
        optimizer.step(loss);
        budget = 0;
      } catch (const Error& refusal) {
        const std::string text = refusal.what();
        if (text.find(kNeed) == std::string::npos) throw;
        budget = std::max(budget + 1, std::stoul(text.substr(text.find(kNeed) + kNeed.size())));
      }
    }
    executor.setMemoryBudget(0);
  }

  void compareValues(const std::vector<Twin>& results) {
    const std::vector<Tensor> values = read(lazyOf(results));
    for (size_t i = 0; i < results.size(); ++i) compare("a value", values[i], results[i].exact, 1);
  }

  void compare(std::string_view role, const Tensor& actual, const naive::Array& expected, double leastSize) {
    if (worstShare_ > 1) return;  // one failure for each graph is enough
    ASSERT_EQ(actual.shape(), expected.shape()) << role << " of " << description();
    const std::vector<double> got = actual.toVector<double>();
    const naive::Numbers& wanted = expected.values();
    double size = 0;
    double error = 0;
    for (size_t i = 0; i < got.size(); ++i) {
      const double difference = std::abs(got[i] - wanted[i]);
      size = std::max(size, std::abs(wanted[i]));
      error = std::isnan(difference) ? HUGE_VAL : std::max(error, difference);
    }
    const double allowed = tolerance_ * (size + leastSize);
    worstShare_ = std::max(worstShare_, error / allowed);
    EXPECT_LE(error, allowed) << role << " " << toString(actual.shape()) << " of " << description();
  }

  std::mt19937 random_;
  GraphFamily family_;
  Demand demand_;
  bool asModule_;
  int threads_;
  TwinSource source_;
  double tolerance_;
  std::string recipe_;
  double worstShare_ = 0;
};

unsigned numberFromEnvironment(const char* name, unsigned otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? static_cast<unsigned>(std::stoul(text)) : otherwise;
}

TEST(RandomGraphs, OptimisedPlansAgreeWithTheNaiveInterpreter) {
  constexpr unsigned kQuickCount = 1000;
  const unsigned first = numberFromEnvironment("LAZULITE_FIRST_SEED", 0);
  const unsigned count = numberFromEnvironment("LAZULITE_GRAPHS", kQuickCount);
  const auto executor = std::make_shared<Executor>();
  const Profiler profiler;
  double worstShare = 0;
  for (unsigned seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    GraphTrial trial(seed);
    EXPECT_NO_THROW(trial.run(executor)) << trial.description();
    worstShare = std::max(worstShare, trial.worstShare());
  }
  std::printf("%u graphs; the largest error is %.2f of what is tolerated\n", count, worstShare);
  if (first != 0 || count < kQuickCount) return;  // other seeds need not reach everything
  const std::string kernels = profiler.table();
  for (const char* kernel : {"chunked", "packedMatmul", "banded", "live_rows", "conv+add", "matmul+add",
                             "attention_gradient", "recurrent_gradient"})
    EXPECT_NE(kernels.find(kernel), std::string::npos) << "no graph reached " << kernel;
}

}  // namespace
}  // namespace lz
