// Times Lazulite's AdamW step on one workload: train.py's Lazulite side. Each line of input is a number of
// seconds to keep stepping, and is answered by a line of JSON. By hand: echo 3 | train_step resnet18
#include <chrono>
#include <fstream>
#include <iostream>

#include "workloads.hpp"

namespace {

// Labels have a longer period than inputs, so no step repeats another and the model learns nothing by heart.
constexpr int kInputSets = 4;
constexpr int kLabelSets = 251;
constexpr int kWarmUpSteps = 3;
constexpr size_t kLeastSteps = 2;

double seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Not `getrusage`, whose peak includes that of the process which started this one.
double peakMegabytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  double kilobytes = 0;
  status >> kilobytes;
  return kilobytes / 1024;
}

void serve(const workloads::Workload& workload) {
  const lz::ModulePtr model = workload.model({});
  lz::AdamW optimizer(model->parameters(), {.lr = 1e-4});
  const lz::Shape& shape = workload.input.shape;
  const bool takesTokens = workload.input.dtype == lz::DType::Int64;
  std::vector<lz::Tensor> inputs(kInputSets);
  std::vector<lz::Tensor> labels(kLabelSets);
  for (lz::Tensor& input : inputs) {
    input = (takesTokens ? lz::randomIntegers(shape, 0, workloads::kTokens) : lz::randomNormal(shape)).read();
  }
  for (lz::Tensor& label : labels) label = lz::randomIntegers({shape[0]}, 0, workload.classes).read();

  int64_t steps = 0;
  float lastLoss = 0;
  const auto timeStep = [&] {
    const double start = seconds();
    {
      const lz::VARP loss = lz::crossEntropy(model->forward(lz::constant(inputs[steps % kInputSets])),
                                             lz::constant(labels[steps % kLabelSets]));
      optimizer.step(loss);
      lastLoss = loss.item<float>();
    }
    ++steps;
    return (seconds() - start) * 1e3;
  };
  const double firstMs = timeStep();
  while (steps < kWarmUpSteps) timeStep();
  const lz::ExecutorStatistics warm = lz::Executor::global()->statistics();

  for (double duration = 0; std::cin >> duration;) {
    std::vector<double> times;
    for (const double end = seconds() + duration; times.size() < kLeastSteps || seconds() < end;) {
      times.push_back(timeStep());
    }
    std::ranges::sort(times);
    const lz::ExecutorStatistics now = lz::Executor::global()->statistics();
    std::cout << R"({"ms": )" << (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2
              << R"(, "first_ms": )" << firstMs << R"(, "loss": )" << lastLoss << R"(, "peak_mb": )"
              << peakMegabytes() << R"(, "plans": )" << now.plansBuilt - warm.plansBuilt
              << R"(, "allocations": )" << now.systemAllocations - warm.systemAllocations << "}\n"
              << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2 || argc > 4) throw lz::Error("usage: echo SECONDS | train_step WORKLOAD [THREADS [BATCH]]");
  workloads::Workload workload = workloads::named(argv[1]);
  if (argc > 2) lz::Executor::global()->setThreads(std::stoi(argv[2]));
  if (argc > 3) workload.input.shape[0] = std::stoi(argv[3]);
  lz::manualSeed(0);
  serve(workload);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
