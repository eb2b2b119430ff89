#include "formats/cpp/routines.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "express/execution/lowering.hpp"
#include "express/graph/context.hpp"
#include "formats/cpp/fixed_replay.hpp"
#include "formats/cpp/source_text.hpp"
#include "formats/cpp/training_step.hpp"

namespace lz::cpp {
namespace {

std::map<std::string, Shape> givenShapes(const Model& model, const CompileOptions& options) {
  std::map<std::string, Shape> shapes = options.shapes;
  for (const auto& [name, shape] : shapes) {
    if (std::ranges::count(model.inputNames, name) == 0) {
      fail("there is no input \"", name, "\"; the model has ", joined(model.inputNames));
    }
    validateShape(shape, false);
  }
  for (size_t i = 0; i < options.inputs.size(); ++i) {
    const Shape& shape = declaredType(options.inputs[i]).shape;
    if (isFixed(shape)) shapes.emplace(model.inputNames[i], shape);
  }
  return shapes;
}

std::vector<Named<Type>> fixedInputs(const Model& model, const CompileOptions& options) {
  const std::map<std::string, Shape> shapes = givenShapes(model, options);
  const Program& program = model.eval.program;
  const auto declared = [&](size_t index) -> const Type& { return program.typeOf(program.inputs[index]); };
  std::vector<Named<Type>> inputs;
  for (size_t i = 0; i < model.inputNames.size(); ++i) {
    const std::string& name = model.inputNames[i];
    auto given = shapes.find(name);
    for (size_t other = 0; other < model.inputNames.size() && given == shapes.end(); ++other) {
      if (declared(other).shape == declared(i).shape) given = shapes.find(model.inputNames[other]);
    }
    Type type{declared(i).dtype, given != shapes.end() ? given->second : declared(i).shape};
    if (type.rank() > 0 && type.shape[0] == kFree) type.shape[0] = 1;
    if (!isFixed(type.shape))
      fail<ShapeError>("the input \"", name, "\" is ", declared(i), "; give its shape");
    if (!declared(i).accepts(type))
      fail<ShapeError>("the input \"", name, "\" is ", declared(i), ", which cannot have the shape ",
                       type.shape);
    if (type.count() == 0) fail<ShapeError>("the input \"", name, "\" (", type, ") has no elements");
    inputs.push_back({name, type});
  }
  return inputs;
}

}  // namespace

Routines routinesOf(const Model& model, const CompileOptions& options, Obstacles& obstacles) {
  const BuildAs scope(Precision::Float32, nullptr);
  Routines routines{.inputs = fixedInputs(model, options)};
  Leaves leaves;
  for (const auto& [name, type] : routines.inputs) leaves.inputs.push_back(placeholder(type, false));
  leaves.slots.resize(model.slots.size());
  if (options.train) routines.step = trainingStep(model, *options.train, routines, leaves, obstacles);

  std::vector<std::string> names = model.outputNames;
  ValueIds wanted = model.eval.program.outputs;
  const ValueIds kept = valuesNamed(model, model.eval, options.keep);
  for (size_t i = 0; i < kept.size(); ++i) {
    if (std::ranges::count(names, options.keep[i]) > 0) continue;
    names.push_back(options.keep[i]);
    wanted.push_back(kept[i]);
  }
  const VARPS outputs =
      replayFixed(model.eval.program, leaves.operandsOf(model, model.eval), wanted, {}, obstacles);
  for (size_t i = 0; i < names.size(); ++i) routines.outputs.push_back({names[i], declaredType(outputs[i])});
  routines.run = programOver(leaves.placeholders(), outputs);
  return routines;
}

}  // namespace lz::cpp
