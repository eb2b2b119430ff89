// `lazulite bench`: a model's latency and memory.
#include <chrono>

#include "commands.hpp"
#include "inputs.hpp"
#include "lazulite/analysis.hpp"
#include "report.hpp"

namespace lz::cli {
namespace {

struct BenchArguments : Arguments {
  TimingOptions timing;
};

int bench(const BenchArguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  const auto model = Module::load(arguments.model);
  const double loading = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  const NamedVariables inputs = givenOrMadeUp(*model, arguments);
  const Timing timing = timeModel(*model, inputs, arguments.timing);
  const int threads = Executor::global()->threads();
  Report report;
  report.json = {{"threads", threads},
                 {"runs", timing.runs},
                 {"load_ms", loading * 1000},
                 {"first_call_ms", timing.firstCall * 1000},
                 {"min_ms", timing.fastest * 1000},
                 {"median_ms", timing.median * 1000},
                 {"p99_ms", timing.percentile99 * 1000},
                 {"weight_bytes", model->info().bytes},
                 {"planned_bytes", timing.arenaBytes},
                 {"peak_bytes", timing.peakBytes}};
  addTypes(report, "inputs", "inputs", typesOf(inputs));
  report.table(
      "latency (calls: " + std::to_string(timing.runs) + ", threads: " + std::to_string(threads) + ")",
      {{"median", milliseconds(timing.median)},
       {"fastest", milliseconds(timing.fastest)},
       {"99th percentile", milliseconds(timing.percentile99)},
       {"first call", milliseconds(timing.firstCall)},
       {"loading", milliseconds(loading)}});
  report.table("memory", {{"weights", amount(model->info().bytes, "B")},
                          {"planned", amount(timing.arenaBytes, "B")},
                          {"peak of the process", amount(timing.peakBytes, "B")}});
  double total = 0;
  for (const ProfileRow& row : timing.profile) total += row.seconds;
  std::vector<Strings> rows;
  for (const auto& [op, calls, seconds] : timing.profile) {
    report.json["profile"].push_back({{"op", op}, {"calls", calls}, {"ms", seconds * 1000}});
    rows.push_back(
        {milliseconds(seconds), number(100 * seconds / total) + "%", std::to_string(calls) + " x", op});
  }
  report.table("time by op, for one call", rows);
  return report.print(arguments);
}

}  // namespace

void addBench(CLI::App& app) {
  const auto [command, arguments] = addCommand(app, "bench", "Measure a model's latency and memory",
                                               "lazulite bench model.onnx --threads 1 --profile", bench);
  command.add_option("MODEL", arguments.model, "The model")->required();
  TimingOptions& timing = arguments.timing;
  command.add_flag("--profile", timing.profile, "Also show the time by op");
  command.add_option("--runs", timing.runs, "The fewest calls to time")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  command.add_option("--seconds", timing.seconds, "The least time to measure for")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  addInputs(command, arguments, true);
}

}  // namespace lz::cli
