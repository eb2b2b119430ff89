// Times a model file from C++: one side of infer.py, whose commands sides.py describes. By hand:
//   infer_call FILE [seconds=1] [threads=N] [batch=1] [bf16=1] [profile=ops|shapes] [data=FILE] [save=FILE]
// `data` is a safetensors file with the input x and the right answer y. Without it the inputs are random.
#include <atomic>
#include <cmath>
#include <ctime>
#include <thread>

#include "lazulite/lazulite.hpp"
#include "process_memory.hpp"
#include "side_commands.hpp"
#include "timing.hpp"

namespace {

constexpr double kMegabyte = 1 << 20;

/// Integers are ones, which are valid as tokens and as masks.
lz::Tensor exampleOf(lz::Type type, int64_t batch) {
  constexpr int64_t kFreeSize = 128;
  if (type.rank() > 0 && type.shape[0] == lz::kFree) type.shape[0] = batch;
  std::replace(type.shape.begin(), type.shape.end(), lz::kFree, kFreeSize);
  return (lz::isFloating(type.dtype) ? lz::randomNormal(type.shape) : lz::ones(type.shape))
      .read()
      .to(type.dtype);
}

double relativeError(const lz::Tensor& found, const lz::Tensor& expected) {
  const std::vector<double> ours = found.toVector<double>();
  const std::vector<double> right = expected.toVector<double>();
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < right.size(); ++i) {
    difference = std::hypot(difference, ours.at(i) - right[i]);
    size = std::hypot(size, right[i]);
  }
  return difference / size;
}

std::vector<lz::OutputBuffer> buffersOf(std::vector<lz::Tensor>& tensors) {
  std::vector<lz::OutputBuffer> buffers;
  buffers.reserve(tensors.size());
  for (lz::Tensor& tensor : tensors) buffers.push_back({tensor.type(), tensor.mutableData()});
  return buffers;
}

class Inference {
 public:
  explicit Inference(const Settings& settings) : profile_(settings.text("profile")) {
    if (!settings.text("data").empty()) {
      const lz::TensorMap data = lz::loadSafetensors(settings.text("data"));
      inputs_.push_back(lz::Tensor::copyOf(data.at("x").type(), data.at("x").data()));
      expected_ = data.at("y");
    }
    const double start = seconds();
    configuredExecutor(settings);
    model_ = lz::Module::load(settings.text("file"));
    loadMs_ = (seconds() - start) * 1e3;
    if (inputs_.empty()) {
      for (const auto& [name, type] : model_->info().inputs) {
        inputs_.push_back(exampleOf(type, static_cast<int64_t>(settings.number("batch", 1))));
      }
    }
    lz::VARPS variables;
    for (const lz::Tensor& input : inputs_) variables.push_back(lz::constant(input));
    const double called = seconds();
    outputs_ = served_.emplace(*model_).run(variables);
    firstMs_ = loadMs_ + (seconds() - called) * 1e3;
    for (const lz::Tensor& input : inputs_) inputBuffers_.push_back({input.type(), input.data()});
    outputBuffers_ = buffersOf(outputs_);
    if (!settings.text("save").empty()) lz::save(*model_, settings.text("save"));
  }

  Report run(double duration) {
    timeCall();
    Report report = {
        {"load_ms", loadMs_},
        {"first_ms", firstMs_},
        {"peak_mb", peakMegabytes()},
        {"resident_mb", residentMegabytes()},
        {"arena_mb", static_cast<double>(lz::Executor::global()->statistics().arenaBytes) / kMegabyte},
        {"weights_mb", static_cast<double>(model_->info().bytes) / kMegabyte}};
    if (expected_) report["error"] = relativeError(outputs_.at(0), expected_);
    if (duration == 0) return report;

    std::optional<lz::Profiler> profiler;
    if (!profile_.empty()) profiler.emplace(profile_ == "shapes");
    std::vector<double> times;
    for (const double end = seconds() + duration; times.empty() || seconds() < end;)
      times.push_back(timeCall());
    if (profiler) std::cerr << profiler->table();
    std::sort(times.begin(), times.end());
    allTimes_.insert(allTimes_.end(), times.begin(), times.end());
    std::sort(allTimes_.begin(), allTimes_.end());
    report["ms"] = medianOfSorted(times);
    report["least_ms"] = times[0];
    report["p99_ms"] = allTimes_[((allTimes_.size() - 1) * 99 + 99) / 100];
    report["calls"] = static_cast<double>(times.size());
    return report;
  }

  /// Callers with clones of their own, and then a second without any.
  Report callers(int count, double duration) const {
    std::atomic<int> calls = 0;
    const double start = seconds();
    const auto keepCalling = [&] {
      const lz::ServedModel clone(*model_);
      std::vector<lz::Tensor> outputs = outputs_;
      const std::vector<lz::OutputBuffer> buffers = buffersOf(outputs);
      for (; seconds() < start + duration; ++calls) clone.run(inputBuffers_, buffers);
    };
    std::vector<std::jthread> threads(count);
    for (std::jthread& thread : threads) thread = std::jthread(keepCalling);
    threads.clear();
    Report report = {{"per_second", calls / (seconds() - start)}, {"resident_mb", residentMegabytes()}};
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(std::chrono::seconds(1));
    report["idle_share"] = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
    return report;
  }

 private:
  double timeCall() {
    const double start = seconds();
    served_->run(inputBuffers_, outputBuffers_);
    return (seconds() - start) * 1e3;
  }

  std::string profile_;
  std::vector<lz::Tensor> inputs_;
  std::vector<lz::Tensor> outputs_;
  lz::Tensor expected_;
  std::shared_ptr<lz::PipelineModule> model_;
  std::optional<lz::ServedModel> served_;
  std::vector<lz::InputBuffer> inputBuffers_;
  std::vector<lz::OutputBuffer> outputBuffers_;
  std::vector<double> allTimes_;
  double loadMs_ = 0;
  double firstMs_ = 0;
};

void serve() {
  std::optional<Inference> inference;
  for (std::string line; std::getline(std::cin, line);) {
    const auto [command, settings] = parseCommand(line);
    if (command == "load") {
      inference.emplace(settings);
      print({});
    } else if (command == "run" && inference) {
      print(inference->run(settings.number("seconds")));
    } else if (command == "callers" && inference) {
      print(inference->callers(static_cast<int>(settings.number("count")), settings.number("seconds")));
    } else {
      throw lz::Error("usage: infer_call FILE [NAME=VALUE...]");
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc == 1) {
    serve();
    return 0;
  }
  Settings settings;
  settings.add(std::string("file=") + argv[1]);
  for (int i = 2; i < argc; ++i) settings.add(argv[i]);
  print(Inference(settings).run(settings.number("seconds", 1)));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
