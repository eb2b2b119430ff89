// From a module to the files of its generated code.
#include <algorithm>

#include "express/files/atomic_write.hpp"
#include "formats/cpp/class_text.hpp"
#include "formats/cpp/prepare.hpp"

namespace lz {
namespace cpp {
namespace {

void writeGenerated(const std::filesystem::path& path, std::string_view contents, CompiledModel& report) {
  try {
    writeAtomically(path, [&](const ByteSink& sink) { sink(std::as_bytes(std::span(contents))); });
  } catch (const Error&) {
    rethrowWithContext(path.string() + ": ");
  }
  report.files.push_back(path);
}

void findHalfTensors(const std::vector<Named<Type>>& tensors, Obstacles& obstacles) {
  for (const auto& [name, type] : tensors) {
    if (elementTypeOf(type.dtype).empty()) obstacles.insert(message("an input or output of ", type.dtype));
  }
}

CompiledModel generate(const Model& model, const std::filesystem::path& folder,
                       const CompileOptions& options) {
  Obstacles obstacles;
  Routines routines = routinesOf(model, options, obstacles);
  findHalfTensors(routines.inputs, obstacles);
  findHalfTensors(routines.outputs, obstacles);
  Declarations declarations;
  const auto lowered = [&](Program& program) {
    program = prepare(std::move(program), obstacles);
    return stepsOf(program, declarations, obstacles);
  };
  std::vector<Step> runSteps = lowered(routines.run);
  std::vector<Step> stepSteps = routines.step ? lowered(*routines.step) : std::vector<Step>();
  if (!obstacles.empty())
    fail("generated C++ has no kernel for ", joined({obstacles.begin(), obstacles.end()}));

  const Members inputs(routines.inputs);
  const Members outputs(routines.outputs);
  ParamsImage params(routines.states);
  const PlacedRoutine run = place(routines.run, std::move(runSteps), inputs.pointers("inputs"),
                                  outputs.pointers("outputs"), params);
  const PlacedRoutine step = routines.step ? place(*routines.step, std::move(stepSteps),
                                                   inputs.pointers("inputs"), {"&loss"}, params)
                                           : PlacedRoutine();
  const uint64_t fingerprint =
      params.seal(declarations.text() + joined(run.statements) + joined(step.statements));
  const size_t arenaBytes = std::max({run.arenaBytes, step.arenaBytes, size_t{1}});
  const GeneratedClass code{options,     inputs,     outputs,        declarations,   params,
                            fingerprint, arenaBytes, run.statements, step.statements};

  CompiledModel report{.inputs = routines.inputs,
                       .outputs = routines.outputs,
                       .arenaBytes = static_cast<int64_t>(arenaBytes),
                       .liveBytes = static_cast<int64_t>(std::max(run.liveBytes, step.liveBytes)),
                       .paramsBytes = std::ssize(params.bytes())};
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail<FileError>(folder.string(), ": ", error.message());
  writeGenerated(folder / (options.name + ".h"), code.header(), report);
  writeGenerated(folder / (options.name + ".cpp"), code.source(), report);
  if (!options.embed) writeGenerated(folder / (options.name + ".params"), params.bytes(), report);
  if (options.main) writeGenerated(folder / "main.cpp", code.program(), report);
  return report;
}

}  // namespace
}  // namespace cpp

CompiledModel compileToCpp(Module& module, const std::filesystem::path& folder,
                           const CompileOptions& options) {
  cpp::requireModelName(options.name);
  return cpp::generate(modelOf(module, options.inputs), folder, options);
}

}  // namespace lz
