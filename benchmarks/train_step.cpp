// Times Lazulite's AdamW step from C++: one side of train.py, whose commands sides.py describes. By hand, the
// arguments load a case, and a line with just a number steps for that many seconds after a warm-up:
//   echo 3 | train_step resnet18 [THREADS [BATCH]] [profile=shapes] [NAME=VALUE...]
#include <hwy/targets.h>

#include <numeric>

#include "process_memory.hpp"
#include "side_commands.hpp"
#include "timing.hpp"
#include "workloads.hpp"

namespace {

// Labels have a longer period than inputs, so no step repeats another and the model learns nothing by heart.
constexpr size_t kInputSets = 4;
constexpr int kLabelSets = 251;
constexpr int kWarmUpSteps = 3;

workloads::Workload workloadOf(const Settings& settings) {
  workloads::Workload workload;
  if (const std::string file = settings.text("file"); !file.empty()) {
    workload.model = [file](workloads::Variant) { return lz::Module::load(file); };
    workload.input.dtype = settings.number("tokens") != 0 ? lz::DType::Int64 : lz::DType::Float32;
    workload.classes = static_cast<int64_t>(settings.number("classes"));
  } else {
    workload = workloads::named(settings.text("workload"));
  }
  lz::Shape& shape = workload.input.shape;
  if (!settings.text("shape").empty()) shape.clear();
  for (const std::string& size : settings.list("shape")) shape.push_back(std::stoll(size));
  shape.at(0) = static_cast<int64_t>(settings.number("batch", static_cast<double>(shape.at(0))));
  return workload;
}

class Training {
 public:
  explicit Training(const Settings& settings)
      : readsFirst_(settings.number("read_first") != 0),
        profile_(settings.text("profile")),
        labels_(kLabelSets) {
    lz::Executor& executor = configuredExecutor(settings);
    executor.clearCache();
    const auto budget = static_cast<size_t>(settings.number("budget"));
    executor.setMemoryBudget(budget);
    lz::manualSeed(0);
    const workloads::Workload workload = workloadOf(settings);
    model_ = workload.model({});
    model_->setIsTraining(true);
    if (!settings.text("train").empty()) model_->freeze();
    for (const std::string& prefix : settings.list("train")) model_->unfreeze(prefix + "*");
    optimizer_ = std::make_unique<lz::AdamW>(model_->parameters(), lz::AdamOptions{.lr = 1e-4});

    lz::Shape shape = workload.input.shape;
    const bool takesTokens = workload.input.dtype == lz::DType::Int64;
    const std::vector<std::string> lengths = settings.list("lengths");
    // A budget counts the whole process.
    const size_t sets = budget > 0 ? 2 : kInputSets;
    while (inputs_.size() < (lengths.empty() ? sets : lengths.size())) {
      if (!lengths.empty()) shape.at(1) = std::stoll(lengths[inputs_.size()]);
      inputs_.push_back(
          (takesTokens ? lz::randomIntegers(shape, 0, workloads::kTokens) : lz::randomNormal(shape)).read());
    }
    for (lz::Tensor& label : labels_) label = lz::randomIntegers({shape[0]}, 0, workload.classes).read();
  }

  void warmUp() {
    while (steps_ < kWarmUpSteps) timeStep();
  }

  Report run(double duration, double leastSteps) {
    const lz::ExecutorStatistics before = lz::Executor::global()->statistics();
    std::optional<lz::Profiler> profiler;
    if (!profile_.empty()) profiler.emplace(profile_ == "shapes");
    std::vector<double> times;
    const double end = seconds() + duration;
    while (times.empty() || static_cast<double>(times.size()) < leastSteps || seconds() < end) {
      times.push_back(timeStep());
    }
    if (profiler) std::cerr << profiler->table();
    std::ranges::sort(times);
    const lz::ExecutorStatistics after = lz::Executor::global()->statistics();
    return {{"ms", medianOfSorted(times)},
            {"least_ms", times[0]},
            {"total_ms", std::accumulate(times.begin(), times.end(), 0.0)},
            {"steps", times.size()},
            {"first_ms", firstMs_},
            {"loss", loss_},
            {"peak_mb", peakMegabytes()},
            {"resident_mb", residentMegabytes()},
            {"arena_mb", static_cast<double>(after.arenaBytes) / (1 << 20)},
            {"plans", after.plansBuilt - before.plansBuilt},
            {"allocations", after.systemAllocations - before.systemAllocations}};
  }

  Report check(const Settings& settings) {
    if (!settings.text("weights").empty()) {
      model_->loadParameters(lz::loadSafetensors(settings.text("weights")));
      model_->setIsTraining(false);
      for (const auto& [path, module] : model_->namedModules()) {
        if (module->findVariable("running_mean")) module->setIsTraining(true);
      }
    }
    const lz::TensorMap batch = lz::loadSafetensors(settings.text("data"));
    lz::AdamW optimizer(model_->parameters(), {.lr = settings.number("rate")});
    step(optimizer, lz::constant(batch.at("inputs")), batch.at("labels"));
    const double before = loss_;
    step(optimizer, lz::constant(batch.at("inputs")), batch.at("labels"));
    model_->setIsTraining(true);
    return {{"before", before}, {"after", loss_}};
  }

 private:
  void step(lz::Optimizer& optimizer, const lz::VARP& input, const lz::Tensor& labels) {
    const lz::VARP loss = lz::crossEntropy(model_->forward(input), lz::constant(labels));
    if (readsFirst_) loss_ = loss.item<float>();
    optimizer.step(loss);
    if (!readsFirst_) loss_ = loss.item<float>();
  }

  double timeStep() {
    const double start = seconds();
    step(*optimizer_, lz::constant(inputs_[steps_ % inputs_.size()]), labels_[steps_ % kLabelSets]);
    const double ms = (seconds() - start) * 1e3;
    if (steps_++ == 0) firstMs_ = ms;
    return ms;
  }

  bool readsFirst_;
  std::string profile_;
  std::vector<lz::Tensor> inputs_;
  std::vector<lz::Tensor> labels_;
  lz::ModulePtr model_;
  std::unique_ptr<lz::AdamW> optimizer_;
  size_t steps_ = 0;
  double firstMs_ = 0;
  double loss_ = 0;
};

void serve(std::optional<Training>& training) {
  for (std::string line; std::getline(std::cin, line);) {
    const auto [command, settings] = parseCommand(line);
    if (command == "load") {
      training.emplace(settings);
      print({});
    } else if (!training) {
      throw lz::Error("usage: echo SECONDS | train_step WORKLOAD [THREADS [BATCH]] [NAME=VALUE...]");
    } else if (command == "check") {
      print(training->check(settings));
    } else if (command == "run") {
      print(training->run(settings.number("seconds"), settings.number("steps")));
    } else {
      training->warmUp();
      print(training->run(std::stod(command), 2));
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
#if HWY_ARCH_X86
  // Follows oneDNN's limit. Highway gives its better targets the lower bits.
  if (const char* limit = std::getenv("ONEDNN_MAX_CPU_ISA"); limit != nullptr && std::string(limit) == "AVX2")
    hwy::DisableTargets(HWY_AVX2 - 1);
#endif
  const std::vector<std::string> positions = {"workload=", "threads=", "batch="};
  Settings settings;
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    settings.add(word.find('=') == std::string::npos && i <= std::ssize(positions) ? positions[i - 1] + word
                                                                                   : word);
  }
  std::optional<Training> training;
  if (argc > 1) training.emplace(settings);
  serve(training);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
