// Builds an ONNX graph from programs, one instruction after another, through a table of converters.
#pragma once

#include <functional>
#include <set>

#include "formats/onnx/writer/known_values.hpp"
#include "formats/onnx/writer/onnx_graph.hpp"
#include "lazulite/varp.hpp"

namespace lz::onnx_writer {

/// A value of a program, and the wire that carries it.
struct Carried : Known {
  Wire wire = {};
  /// Set for a constant.
  Tensor contents = {};
};
using Values = std::vector<Carried>;

class GraphBuilder {
 public:
  explicit GraphBuilder(int opset) : opset_(opset), opsetNeeded_(opset) {}

  Wire newWire();
  Wire add(std::string_view type, Wires inputs, Settings settings = {});
  Wires addWithOutputs(std::string_view type, Wires inputs, size_t outputs, Settings settings = {});
  Carried constant(const Tensor& contents);
  Wire scalar(Scalar value, DType dtype = DType::Int64);
  Wire integers(const Ints& values);
  Wire cast(Wire wire, DType from, DType to);
  /// A cast of integers that `beforeCast` sees through.
  Wire castToFloat(const Carried& integers, DType to);
  Carried beforeCast(const Carried& value) const;

  /// Appends the nodes of `program`, and returns its outputs.
  Values convert(const Program& program, const Values& inputs);
  /// The same for what `build` does with public ops, on variables that stand for `inputs`.
  Values lower(const Values& inputs, const std::function<VARPS(const VARPS&)>& build);
  /// A branch or a loop's body. The nodes that `build` adds go there, and may use outer wires.
  std::shared_ptr<Graph> nested(const Types& inputs, const std::function<Values(const Values&)>& build);

  int opset() const { return opset_; }
  /// If it is above `opset()`, the model is converted again.
  void needOpset(int opset) { opsetNeeded_ = std::max(opsetNeeded_, opset); }
  int opsetNeeded() const { return opsetNeeded_; }
  /// Notes what ONNX cannot express. The conversion goes on, so that one error names it all.
  void refuse(std::string what) { refused_.insert(std::move(what)); }
  const std::set<std::string>& refused() const { return refused_; }

  Graph& graph() { return scope_.graph; }
  /// By wire: the name of the value that it first carried, if that has one.
  std::vector<std::string>& valueNames() { return valueNames_; }

 private:
  struct Scope {
    Graph graph;
    /// The small constants, by type and contents.
    std::map<std::string, Wire> constants;
  };

  int opset_;
  int opsetNeeded_;
  Scope scope_;
  std::vector<std::string> valueNames_;
  std::set<std::string> refused_;
  /// By wire.
  std::map<int, Carried> castIntegers_;
};

/// One instruction, as its converter sees it.
struct Step {
  GraphBuilder& builder;
  Op op;
  /// An integer that an operand supplies is here too, as `kUnknown` unless it is fixed.
  Attributes attributes = {};
  /// With `FromOperand` in the place of those.
  Attributes recorded = {};
  /// The inputs, then the operands that supply attributes.
  Values operands = {};
  Types results = {};
  /// By result, how often the program uses it.
  std::vector<int> uses = {};
  /// By operand: the step that made it, unless something else uses it too.
  std::vector<const Step*> feeders = {};

  size_t inputCount() const { return operands.size() - recorded.operandCount(); }
  Wire input(size_t index) const { return operands[index].wire; }
  const Type& type(size_t index) const { return operands[index].type; }
  /// Null unless the input was made by `maker` for this step alone, so that one node can stand for both.
  const Step* feeder(size_t index, Op maker) const;
  /// The attribute "axis", counted from the front of the first input.
  int axis() const;

  bool isKnown(std::string_view name) const { return !hasUnknown(*attributes.find(name)); }
  /// An integer attribute as an int64 scalar or vector.
  Wire wireOf(std::string_view name) const;
  /// The same for `lower`, where it may also be a real number.
  VARP variableOf(std::string_view name, const VARPS& standIns) const;

  Wire add(std::string_view type, Wires inputs, Settings settings = {}) const;
  /// `GraphBuilder::lower` over the operands.
  Wires lower(const std::function<VARPS(const VARPS&)>& build) const;
  Wire compute(const std::function<VARP(const VARPS&)>& build) const;
  /// The op's own decomposition, which must not ask for a size that may be free.
  Wires decompose() const;
  Wires refuse(std::string_view detail = {}) const;
};

/// The dtypes in which a converter's nodes run. Others are cast to a wider one and back.
enum class Dtypes : uint8_t {
  All,
  /// float16, float32, float64, int32 and int64: those that runtimes have kernels for.
  Common,
  /// uint64 as well, where int64 would give another result.
  Ordered,
};

struct Converter {
  Op op;
  /// Gives a wire for each result that is used.
  Wires (*convert)(const Step&);
  Dtypes dtypes = Dtypes::All;
};
using Converters = std::vector<Converter>;

Converters elementwiseConverters();
Converters arrayConverters();
Converters layerConverters();
Converters poolConverters();
Converters resamplingConverters();
Converters attentionConverters();
Converters recurrentConverters();
Converters lossConverters();
Converters controlFlowConverters();
Converters quantizedConverters();

// For `lower`, over dimensions that may be free.

/// A vector of one element.
VARP sizeOf(const VARP& x, int64_t axis);
/// `arange` for a count in a variable of one element.
VARP countTo(const VARP& count);
/// `first`, ..., `rank` - 1.
Ints axesFrom(int64_t first, int rank);

}  // namespace lz::onnx_writer
