// Changes an ONNX model's attributes, tensors, declarations and wiring, so that it still parses.

#include <onnx/defs/schema.h>
#include <onnx/onnx_pb.h>

#include <array>
#include <cmath>
#include <iterator>
#include <random>

#include "lazulite/converters.hpp"
#include "tests/fuzz/mutators/mutators.hpp"

namespace lz::fuzz {
namespace {

using onnx::AttributeProto;
using onnx::GraphProto;
using onnx::NodeProto;
using onnx::TensorProto;

constexpr auto kExtremeIntegers =
    std::to_array<int64_t>({INT64_MIN, INT64_MIN + 1, INT64_MIN + 7, INT32_MIN, INT32_MAX, int64_t{1} << 30,
                            int64_t{1} << 32, int64_t{1} << 47, int64_t{1} << 62, INT64_MAX - 1, INT64_MAX});
constexpr auto kExtremeFloats =
    std::to_array<float>({NAN, INFINITY, -INFINITY, 3e38F, -3e38F, 1e-44F, 1e19F});
constexpr std::array kDtypes = {TensorProto::FLOAT, TensorProto::DOUBLE, TensorProto::FLOAT16,
                                TensorProto::INT64, TensorProto::UINT64, TensorProto::BFLOAT16,
                                TensorProto::INT32, TensorProto::INT16,  TensorProto::INT8,
                                TensorProto::UINT8, TensorProto::BOOL,   TensorProto::INT4};
constexpr int64_t kMostStoredElements = 512;

class OnnxMutation {
 public:
  OnnxMutation(onnx::ModelProto& model, unsigned seed) : model_(model), random_(seed) {
    graphs_.push_back(model.mutable_graph());
    for (auto& function : *model.mutable_functions()) collect(*function.mutable_node());
    for (size_t next = 0; next < graphs_.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows
      GraphProto& graph = *graphs_[next];
      collect(*graph.mutable_node());
      for (const auto& input : graph.input()) names_.push_back(input.name());
      for (TensorProto& tensor : *graph.mutable_initializer()) {
        tensors_.push_back(&tensor);
        names_.push_back(tensor.name());
      }
    }
  }

  void apply() {
    GraphProto& graph = *oneOf(graphs_);
    const size_t choice = below(16);
    if (choice < 4 && !tensors_.empty()) return change(*oneOf(tensors_));
    if (choice < 7 && graph.input_size() > 0) return changeInput(graph);
    if (choice == 7 && model_.opset_import_size() > 0) {
      return oneOf(*model_.mutable_opset_import()).set_version(7 + static_cast<int64_t>(below(21)));
    }
    if (choice == 8 || nodes_.empty()) return appendNode(graph);
    choice < 11 ? rewire(*oneOf(nodes_)) : changeAttribute(*oneOf(nodes_));
  }

 private:
  size_t below(size_t count) { return random_() % count; }
  bool oneIn(size_t count) { return below(count) == 0; }

  template <typename List>
  auto oneOf(List& list) -> decltype(*list.begin()) {
    return *std::next(list.begin(), static_cast<ptrdiff_t>(below(list.size())));
  }

  int64_t anyInteger() { return oneIn(4) ? oneOf(kExtremeIntegers) : static_cast<int64_t>(below(12)) - 3; }
  int64_t anySize() { return oneIn(24) ? oneOf(kExtremeIntegers) : static_cast<int64_t>(below(6)); }
  float anyFloat() { return oneIn(3) ? oneOf(kExtremeFloats) : static_cast<float>(below(13)) / 2 - 2; }

  template <typename Nodes>
  void collect(Nodes& nodes) {
    for (NodeProto& node : nodes) {
      nodes_.push_back(&node);
      names_.insert(names_.end(), node.output().begin(), node.output().end());
      for (AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) graphs_.push_back(attribute.mutable_g());
        if (attribute.has_t()) tensors_.push_back(attribute.mutable_t());
      }
    }
  }

  /// Gives an element to change, which may be new, or null after removing one.
  template <typename List>
  auto* elementOf(List& list) {
    if (list.empty() || oneIn(6)) return list.Add();
    if (!oneIn(5)) return &oneOf(list);
    list.RemoveLast();
    return decltype(list.Add())();
  }

  std::string anyElement(int dtype) {
    const auto bytesOf = [](auto number, size_t count) {
      return std::string(reinterpret_cast<const char*>(&number), count);
    };
    switch (dtype) {
      case TensorProto::FLOAT:
        return bytesOf(anyFloat(), 4);
      case TensorProto::DOUBLE:
        return bytesOf(double{anyFloat()}, 8);
      case TensorProto::INT64:
      case TensorProto::UINT64:
        return bytesOf(anyInteger(), 8);
      case TensorProto::INT32:
        return bytesOf(anyInteger(), 4);
      case TensorProto::FLOAT16:
      case TensorProto::BFLOAT16:
      case TensorProto::INT16:
        return bytesOf(anyInteger(), 2);
      default:
        return bytesOf(dtype == TensorProto::BOOL ? below(2) : anyInteger(), 1);
    }
  }

  void fill(TensorProto& tensor) {
    double count = tensor.data_type() == TensorProto::INT4 ? 0.5 : 1;
    for (const int64_t size : tensor.dims()) count *= static_cast<double>(size);
    std::string bytes;
    for (int i = 0; i < count && i < kMostStoredElements; ++i) bytes += anyElement(tensor.data_type());
    tensor.set_raw_data(bytes);
  }

  void change(TensorProto& tensor) {
    const std::string element = anyElement(tensor.data_type());
    if (const size_t count = tensor.raw_data().size() / element.size(); count > 0 && !oneIn(3)) {
      tensor.mutable_raw_data()->replace(below(count) * element.size(), element.size(), element);
      return;
    }
    if (oneIn(3)) {
      tensor.set_data_type(oneOf(kDtypes));
    } else if (int64_t* size = elementOf(*tensor.mutable_dims())) {
      *size = anySize();
    }
    fill(tensor);
  }

  void changeInput(GraphProto& graph) {
    onnx::ValueInfoProto& input = oneOf(*graph.mutable_input());
    auto& type = *input.mutable_type()->mutable_tensor_type();
    if (oneIn(5)) {
      TensorProto& tensor = *graph.add_initializer();
      tensor.set_name(input.name());
      tensor.set_data_type(type.elem_type());
      for (const auto& axis : type.shape().dim()) tensor.add_dims(axis.dim_value());
      fill(tensor);
    } else if (oneIn(4)) {
      type.set_elem_type(oneOf(kDtypes));
    } else if (auto* axis = elementOf(*type.mutable_shape()->mutable_dim())) {
      oneIn(4) ? axis->Clear() : axis->set_dim_value(anySize());
    }
  }

  void setAnyOp(NodeProto& node) {
    static const std::map<std::string, std::string> kOps = convertedOps("onnx");
    const std::string& op = oneOf(kOps).first;
    const size_t colons = op.find("::");
    node.set_domain(colons == std::string::npos ? "" : op.substr(0, colons));
    node.set_op_type(colons == std::string::npos ? op : op.substr(colons + 2));
  }

  /// It reads one of the graph's outputs, and takes its place.
  void appendNode(GraphProto& graph) {
    NodeProto& node = *graph.add_node();
    setAnyOp(node);
    onnx::ValueInfoProto& output =
        graph.output().empty() ? *graph.add_output() : oneOf(*graph.mutable_output());
    node.add_input(output.name());
    while (oneIn(2)) node.add_input(oneOf(names_));
    node.add_output(std::to_string(random_()));
    output.set_name(node.output(0));
  }

  void rewire(NodeProto& node) {
    if (oneIn(4)) return setAnyOp(node);
    if (oneIn(4)) {
      node.add_output(std::to_string(random_()));
      model_.mutable_graph()->add_output()->set_name(*node.output().rbegin());
    } else if (std::string* input = elementOf(*node.mutable_input())) {
      *input = oneOf(names_);
    }
  }

  void changeAttribute(NodeProto& node) {
    AttributeProto* attribute = elementOf(*node.mutable_attribute());
    if (attribute == nullptr) return;
    if (attribute->name().empty()) {
      const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op_type(), node.domain());
      if (schema == nullptr || schema->attributes().empty()) return node.mutable_attribute()->RemoveLast();
      const auto& [name, declared] = oneOf(schema->attributes());
      attribute->set_name(name);
      attribute->set_type(declared.type);
    }
    if (attribute->type() == AttributeProto::INT) {
      attribute->set_i(anyInteger());
    } else if (attribute->type() == AttributeProto::FLOAT) {
      attribute->set_f(anyFloat());
    } else if (attribute->type() == AttributeProto::INTS) {
      if (int64_t* number = elementOf(*attribute->mutable_ints())) *number = anyInteger();
    } else if (attribute->type() == AttributeProto::FLOATS) {
      if (float* number = elementOf(*attribute->mutable_floats())) *number = anyFloat();
    } else if (std::string& text = *attribute->mutable_s(); !text.empty()) {
      // An equation is the only text that is not a choice among words.
      constexpr std::string_view kLetters = "ijk.,->";
      text.replace(below(text.size()), below(2), below(2), oneOf(kLetters));
    }
  }

  onnx::ModelProto& model_;
  std::minstd_rand random_;
  std::vector<GraphProto*> graphs_;
  std::vector<NodeProto*> nodes_;
  std::vector<TensorProto*> tensors_;
  /// The first leaves an input out.
  std::vector<std::string> names_ = {""};
};

}  // namespace

std::string mutateOnnx(Bytes input, unsigned seed) {
  constexpr unsigned kOneInThisManyByBytes = 10;
  onnx::ModelProto model;
  if (seed % kOneInThisManyByBytes == 0 ||
      !model.ParseFromArray(input.data(), static_cast<int>(input.size()))) {
    return {};
  }
  OnnxMutation(model, seed).apply();
  return model.SerializeAsString();
}

}  // namespace lz::fuzz
