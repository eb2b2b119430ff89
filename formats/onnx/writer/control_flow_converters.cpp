// Branches as If, loops and scans as Loop, and users' ops.
#include "core/message.hpp"
#include "core/ops/custom.hpp"
#include "formats/onnx/writer/graph_builder.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz::onnx_writer {
namespace {

Carried asScalar(GraphBuilder& builder, const Carried& value) {
  if (value.type.rank() == 0) return value;
  return builder.lower({value}, [](const VARPS& in) { return VARPS{reshape(in[0], {})}; })[0];
}

Wires convertIf(const Step& n) {
  GraphBuilder& builder = n.builder;
  const Values captured(n.operands.begin() + 1, n.operands.end());
  const auto convertBranch = [&](bool taken) {
    return builder.convert(*n.attributes.program(taken ? "then" : "else"), captured);
  };
  const auto alone = [&](bool taken) {
    Wires wires;
    for (const Carried& result : convertBranch(taken)) wires.push_back(result.wire);
    return wires;
  };
  if (n.operands[0].isComplete()) return alone(n.operands[0].elements != Ints{0});

  Settings branches;
  for (const bool taken : {true, false}) {
    try {
      branches.emplace_back(taken ? "then_branch" : "else_branch",
                            builder.nested({}, [&](const Values&) { return convertBranch(taken); }));
    } catch (const ShapeError&) {
      // The model's fixed sizes rule this branch out, and runtimes refuse a graph that has it.
      return alone(!taken);
    }
  }
  return builder.addWithOutputs("If", {n.input(0)}, n.results.size(), branches);
}

/// `body` takes the step's number and the operands with the present state, and gives whether to go on, the
/// next state, and the values to stack.
Wires addLoop(const Step& n, Wire steps, Wire enters,
              const std::function<Values(const Carried&, Values)>& body) {
  const int64_t carried = n.attributes.integer("carried");
  Types types = {{DType::Int64, {}}, {DType::Bool, {}}};
  types.insert(types.end(), n.results.begin(), n.results.begin() + carried);
  const auto graph = n.builder.nested(types, [&](const Values& inputs) {
    Values arguments = n.operands;
    std::copy(inputs.begin() + 2, inputs.end(), arguments.begin());
    return body(inputs[0], arguments);
  });
  Wires inputs = {steps, enters};
  for (int64_t i = 0; i < carried; ++i) inputs.push_back(n.input(i));
  return n.builder.addWithOutputs("Loop", inputs, n.results.size(), {{"body", graph}});
}

Wires convertWhile(const Step& n) {
  GraphBuilder& builder = n.builder;
  const auto goesOn = [&](const Values& arguments) {
    return asScalar(builder, builder.convert(*n.attributes.program("condition"), arguments)[0]);
  };
  return addLoop(n, {}, goesOn(n.operands).wire, [&](const Carried&, Values arguments) {
    Values results = builder.convert(*n.attributes.program("body"), arguments);
    std::copy_n(results.begin(), n.attributes.integer("carried"), arguments.begin());
    results.insert(results.begin(), goesOn(arguments));
    return results;
  });
}

/// ONNX's Scan would not let the state change its shape.
Wires convertScan(const Step& n) {
  GraphBuilder& builder = n.builder;
  const int64_t carried = n.attributes.integer("carried");
  const bool reverse = n.attributes.flag("reverse");
  const Wire steps = n.compute([&](const VARPS& in) { return reshape(sizeOf(in[carried], 0), {}); });
  const auto always = [&] { return builder.constant(Tensor::scalar(true, DType::Bool)); };
  Wires wires = addLoop(n, steps, always().wire, [&](const Carried& step, Values arguments) {
    for (int64_t i = carried; i < carried + n.attributes.integer("sequences"); ++i) {
      arguments[i] = builder.lower({arguments[i], step}, [&](const VARPS& in) {
        return VARPS{take(in[0], reverse ? -1 - in[1] : in[1])};
      })[0];
    }
    Values results = builder.convert(*n.attributes.program("body"), arguments);
    results.insert(results.begin(), always());
    return results;
  });
  for (size_t i = carried; reverse && i < wires.size(); ++i) {
    wires[i] =
        builder
            .lower({{{n.results[i]}, wires[i]}}, [](const VARPS& in) { return VARPS{flip(in[0], {0})}; })[0]
            .wire;
  }
  return wires;
}

}  // namespace

Converters controlFlowConverters() {
  return {
      {Op::If, convertIf},
      {Op::While, convertWhile},
      {Op::Scan, convertScan},
      {Op::CustomGradient, [](const Step& n) { return n.decompose(); }},
      {Op::CustomKernel,
       [](const Step& n) { return n.refuse(message("\"", customKernelOf(n.attributes).name, "\"")); }},
  };
}

}  // namespace lz::onnx_writer
