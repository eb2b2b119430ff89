// Converters that users write for the ops of foreign formats.
#include "errors.hpp"
#include "lazulite/converters.hpp"
#include "package.hpp"

namespace lz::python {
namespace {

Converter converterFrom(const std::optional<py::function>& function) {
  if (!function) return {};
  return [held = hold(*function)](const ForeignNode& node) {
    return callPython([&] {
      const py::object result = py::handle(held.get())(py::cast(node, py::return_value_policy::copy));
      if (!py::isinstance<py::tuple>(result) && !py::isinstance<py::list>(result))
        return flattenVariables(result);
      VARPS outputs;
      for (const py::handle each : result)
        outputs.push_back(each.is_none() ? VARP() : flattenVariables(each).at(0));
      return outputs;
    });
  };
}

py::object arrayOrNone(const Tensor& tensor) { return tensor ? toNumpy(tensor) : py::none(); }

py::list inputsOf(const ForeignNode& node) {
  py::list inputs;
  for (const VARP& input : node.inputs) inputs.append(input ? py::cast(input) : py::none());
  return inputs;
}

py::list constantsOf(const ForeignNode& node) {
  py::list constants;
  for (const Tensor& tensor : node.constants) constants.append(arrayOrNone(tensor));
  return constants;
}

py::dict attributesOf(const ForeignNode& node) {
  py::dict attributes;
  for (const auto& [name, value] : node.attributes) {
    const Tensor* tensor = std::get_if<Tensor>(&value);
    attributes[py::str(name)] = tensor != nullptr ? toNumpy(*tensor) : py::cast(value);
  }
  return attributes;
}

}  // namespace

void bindOnnx(Package& package) {
  py::class_<ForeignNode>(package.top, "ForeignNode",
                          "One use of an op in a model file, as its converter sees it.")
      .def_readonly("name", &ForeignNode::name, "The node's name.")
      .def_readonly("op", &ForeignNode::op, "The name under which its converter is registered.")
      .def_readonly("version", &ForeignNode::version, "The version of the op's set that the file asks for.")
      .def_readonly("output_count", &ForeignNode::outputCount, "How many outputs it has.")
      .def_property_readonly("inputs", inputsOf,
                             "A variable for each input, or None for one that is left out.")
      .def_property_readonly("constants", constantsOf,
                             "For each input, an array if the file fixes it, or None.")
      .def_property_readonly("attributes", attributesOf, "Numbers, strings, lists and arrays, by name.")
      .def(
          "read_weight",
          [](const ForeignNode& node, const std::string& name, const Shape& shape, bool tagged) {
            if (!node.readWeight) throw Error("only an ncnn layer reads its own weights");
            return node.readWeight(name, shape, tagged);
          },
          "name"_a, "shape"_a, "tagged"_a = false,
          "For an ncnn layer, the next weight of the .bin file as a parameter. A tagged one starts with its "
          "coding.");
  package.top.def(
      "register_converter",
      [](const std::string& format, const std::string& op, const std::optional<py::function>& converter) {
        registerConverter(format, op, converterFrom(converter));
      },
      "format"_a, "op"_a, "converter"_a,
      "Has `load` build the outputs of `op` with `converter(node)`. An ONNX op of another domain is "
      "`\"domain::Op\"`. None undoes this.");
  package.top.def("converted_ops", convertedOps, "format"_a,
                  "The ops of a format that have a converter, each with a note on its limits.");
}

}  // namespace lz::python
