// From protobuf messages to plain structures: the file itself, and the standard's function bodies.
#include <onnx/defs/schema.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <climits>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "formats/onnx/reader/external_data.hpp"
#include "formats/onnx/reader/graph.hpp"
#include "formats/onnx/reader/wire.hpp"

namespace lz::onnx_reader {
namespace {

using ::onnx::AttributeProto;
using ::onnx::TensorProto;
using Entries = std::map<std::string, std::string>;

constexpr std::pair<TensorProto::DataType, ElementType> kElementTypes[] = {
    {TensorProto::FLOAT, {DType::Float32}},   {TensorProto::DOUBLE, {DType::Float64}},
    {TensorProto::FLOAT16, {DType::Float16}}, {TensorProto::BFLOAT16, {DType::BFloat16}},
    {TensorProto::INT64, {DType::Int64}},     {TensorProto::UINT64, {DType::UInt64}},
    {TensorProto::INT32, {DType::Int32}},     {TensorProto::UINT32, {DType::UInt32}},
    {TensorProto::INT16, {DType::Int16}},     {TensorProto::UINT16, {DType::UInt16}},
    {TensorProto::INT8, {DType::Int8}},       {TensorProto::UINT8, {DType::UInt8}},
    {TensorProto::INT4, {DType::Int8, 4}},    {TensorProto::UINT4, {DType::UInt8, 4}},
    {TensorProto::INT2, {DType::Int8, 2}},    {TensorProto::UINT2, {DType::UInt8, 2}},
    {TensorProto::BOOL, {DType::Bool}},
};

int codeOf(DType dtype) {
  return std::find_if(std::begin(kElementTypes), std::end(kElementTypes),
                      [&](const auto& row) { return row.second.dtype == dtype; })
      ->first;
}

template <typename List>
Entries entriesOf(const List& list) {
  Entries entries;
  for (const auto& entry : list) entries[entry.key()] = entry.value();
  return entries;
}

std::string domainOf(const std::string& name) { return name == "ai.onnx" ? "" : name; }

template <typename List>
Opsets opsetsOf(const List& list) {
  Opsets opsets;
  for (const auto& entry : list) opsets[domainOf(entry.domain())] = entry.version();
  return opsets;
}

/// A typed field holds each element in the low bytes of a wider number.
template <typename Field>
Tensor narrowed(const Field& field, const Type& type) {
  if (field.size() != type.count()) fail<FileError>("it has ", field.size(), " elements, but is ", type);
  Tensor tensor(type);
  auto* target = static_cast<std::byte*>(tensor.mutableData());
  const size_t width = byteSize(type.dtype);
  for (auto element : field) {
    if (type.dtype == DType::Bool) element = element != 0;
    target = std::copy_n(reinterpret_cast<const std::byte*>(&element), width, target);
  }
  return tensor;
}

Tensor fromTypedField(const TensorProto& proto, const Type& type) {
  switch (type.dtype) {
    case DType::Float32:
      return narrowed(proto.float_data(), type);
    case DType::Float64:
      return narrowed(proto.double_data(), type);
    case DType::Int64:
      return narrowed(proto.int64_data(), type);
    case DType::UInt32:
    case DType::UInt64:
      return narrowed(proto.uint64_data(), type);
    default:
      return narrowed(proto.int32_data(), type);
  }
}

Tensor unpacked(const Tensor& packed, const Type& type, int bits) {
  Tensor tensor(type);
  const std::span<const uint8_t> bytes = packed.values<uint8_t>();
  auto* elements = static_cast<uint8_t*>(tensor.mutableData());
  const int sign = isUnsigned(type.dtype) ? 0 : 1 << (bits - 1);
  for (int64_t i = 0, count = type.count(); i < count; ++i) {
    const int field = (bytes[i * bits / 8] >> (i * bits % 8)) & ((1 << bits) - 1);
    elements[i] = static_cast<uint8_t>((field ^ sign) - sign);
  }
  return tensor;
}

/// Our own writer's words, and PyTorch's.
std::optional<Kind> kindCalled(const std::string& word) {
  if (word == "parameter" || word == "frozen parameter" || word == "PARAMETER") return Kind::Parameter;
  if (word == "buffer" || word == "BUFFER") return Kind::Buffer;
  return word == "CONSTANT_TENSOR" ? std::optional(Kind::Constant) : std::nullopt;
}

std::optional<Kind> kindIn(Entries entries) {
  return kindCalled(entries["pkg.torch.export.graph_signature.InputSpec.kind"]);
}

/// PyTorch lists the layers around a node, and then the node: ['', 'layer1', 'layer1.0.conv1', 'conv2d'].
std::string layerIn(const ::onnx::NodeProto& node) {
  for (const auto& entry : node.metadata_props()) {
    if (entry.key() != "pkg.torch.onnx.name_scopes") continue;
    const std::string& list = entry.value();
    const size_t end = list.rfind("', '");
    if (end == std::string::npos || end == 0) return {};
    const size_t start = list.rfind('\'', end - 1) + 1;
    return list.substr(start, end - start);
  }
  return {};
}

Declaration declarationOf(const ::onnx::ValueInfoProto& proto) {
  const ::onnx::TypeProto& type = proto.type();
  Declaration declared{.name = proto.name(),
                       .category = type.has_tensor_type()          ? "tensor"
                                   : type.has_sequence_type()      ? "sequence"
                                   : type.has_optional_type()      ? "optional"
                                   : type.has_map_type()           ? "map"
                                   : type.has_sparse_tensor_type() ? "sparse tensor"
                                                                   : "",
                       .elementCode = type.tensor_type().elem_type()};
  if (!type.tensor_type().has_shape()) return declared;
  declared.shape.emplace();
  for (const auto& axis : type.tensor_type().shape().dim()) {
    declared.shape->push_back(axis.has_dim_value() && axis.dim_value() >= 0 ? axis.dim_value() : kFree);
    declared.axisNames.push_back(axis.dim_param());
  }
  return declared;
}

/// Where in the file the main graph's initializers have their raw data.
using RawData = std::unordered_map<const TensorProto*, Bytes>;

/// Parses `bytes` into `proto`, but hands each value of the field `number` to `take` instead.
void parseExcept(Bytes bytes, google::protobuf::MessageLite& proto, int number,
                 const std::function<void(Bytes)>& take) {
  const std::byte* unmerged = bytes.data();
  const auto mergeUpTo = [&](const std::byte* end) {
    const std::string_view fields(reinterpret_cast<const char*>(unmerged), end - unmerged);
    if (!fields.empty() && !proto.MergeFromString(fields)) failAsDamaged();
  };
  forEachField(bytes, [&](const WireField& field) {
    if (field.number != number) return;
    mergeUpTo(field.whole.data());
    take(field.contents);
    unmerged = field.whole.data() + field.whole.size();
  });
  mergeUpTo(bytes.data() + bytes.size());
}

/// Protobuf would copy the weights, so they are left in the file.
RawData parseWithoutWeights(Bytes bytes, ::onnx::ModelProto& model) {
  RawData rawData;
  parseExcept(bytes, model, ::onnx::ModelProto::kGraphFieldNumber, [&](Bytes graphBytes) {
    ::onnx::GraphProto& graph = *model.mutable_graph();
    parseExcept(graphBytes, graph, ::onnx::GraphProto::kInitializerFieldNumber, [&](Bytes tensorBytes) {
      TensorProto& tensor = *graph.add_initializer();
      parseExcept(tensorBytes, tensor, TensorProto::kRawDataFieldNumber,
                  [&](Bytes raw) { rawData[&tensor] = raw; });
    });
  });
  return rawData;
}

// NOLINTBEGIN(misc-no-recursion): as deep as subgraphs nest, which is at most kMostNesting
class Parser {
 public:
  /// `owner` holds the messages, to which the attributes point.
  Parser(FileContents file, RawData rawData, std::shared_ptr<const void> owner)
      : file_(std::move(file)),
        rawData_(std::move(rawData)),
        externalData_(file_.path),
        owner_(std::move(owner)) {}

  Graph graphOf(const ::onnx::GraphProto& proto) {
    Graph graph;
    std::unordered_map<std::string, Kind> kinds;
    for (const auto* list : {&proto.input(), &proto.output(), &proto.value_info()}) {
      for (const ::onnx::ValueInfoProto& value : *list) {
        Declaration declared = declarationOf(value);
        if (declared.shape) graph.declaredRanks[declared.name] = static_cast<int>(declared.shape->size());
        if (const auto kind = kindIn(entriesOf(value.metadata_props()))) kinds[declared.name] = *kind;
        if (list == &proto.value_info()) continue;
        (list == &proto.input() ? graph.inputs : graph.outputs).push_back(std::move(declared));
      }
    }
    for (const TensorProto& initializer : proto.initializer()) {
      StoredTensor& tensor = graph.initializers.emplace_back(tensorOf(initializer));
      if (!tensor.kind && kinds.contains(tensor.name)) tensor.kind = kinds[tensor.name];
    }
    for (const auto& sparse : proto.sparse_initializer()) {
      graph.initializers.push_back(
          {.name = sparse.values().name(), .refusal = "sparse tensors are not supported"});
    }
    for (const auto& node : proto.node()) graph.nodes.push_back(nodeOf(node));
    arrange(graph);
    return graph;
  }

  StoredFunction functionOf(const ::onnx::FunctionProto& proto) {
    StoredFunction function{.opsets = opsetsOf(proto.opset_import()), .owner = owner_};
    for (const std::string& name : proto.input()) function.body.inputs.push_back({name});
    for (const std::string& name : proto.output()) function.body.outputs.push_back({name});
    for (const auto& node : proto.node()) function.body.nodes.push_back(nodeOf(node));
    for (const auto& each : proto.attribute_proto()) function.defaults[each.name()] = attributeOf(each);
    arrange(function.body);
    return function;
  }

 private:
  StoredNode nodeOf(const ::onnx::NodeProto& proto) {
    StoredNode node{.name = proto.name().empty() && proto.output_size() > 0 ? proto.output(0) : proto.name(),
                    .domain = domainOf(proto.domain()),
                    .op = proto.op_type(),
                    .overload = proto.overload(),
                    .layer = layerIn(proto),
                    .inputs = {proto.input().begin(), proto.input().end()},
                    .outputs = {proto.output().begin(), proto.output().end()}};
    for (const auto& each : proto.attribute()) node.attributes[each.name()] = attributeOf(each);
    return node;
  }

  StoredAttribute attributeOf(const AttributeProto& proto) {
    StoredAttribute attribute{.reference = proto.ref_attr_name(), .source = &proto};
    if (!attribute.reference.empty()) return attribute;
    switch (proto.type()) {
      case AttributeProto::INT:
        attribute.value = proto.i();
        break;
      case AttributeProto::FLOAT:
        attribute.value = double{proto.f()};
        break;
      case AttributeProto::STRING:
        attribute.value = proto.s();
        break;
      case AttributeProto::INTS:
        attribute.value = Ints(proto.ints().begin(), proto.ints().end());
        break;
      case AttributeProto::FLOATS:
        attribute.value = std::vector<double>(proto.floats().begin(), proto.floats().end());
        break;
      case AttributeProto::STRINGS:
        attribute.value = std::vector<std::string>(proto.strings().begin(), proto.strings().end());
        break;
      case AttributeProto::TENSOR: {
        const StoredTensor tensor = tensorOf(proto.t());
        attribute.refusal = tensor.bits > 0 ? "only initializers may have fewer than 8 bits" : tensor.refusal;
        if (attribute.refusal.empty()) attribute.value = tensor.contents;
        break;
      }
      case AttributeProto::GRAPH:
        attribute.graph = std::make_shared<Graph>(graphOf(proto.g()));
        break;
      default:
        attribute.refusal =
            message("the kind ", AttributeProto::AttributeType_Name(proto.type()), " is not supported");
    }
    return attribute;
  }

  StoredTensor tensorOf(const TensorProto& proto) {
    StoredTensor tensor{.name = proto.name(),
                        .kind = kindCalled(proto.doc_string()),
                        .isFrozen = proto.doc_string() == "frozen parameter"};
    if (!tensor.kind) tensor.kind = kindIn(entriesOf(proto.metadata_props()));
    ElementType element;
    try {
      element = elementType(proto.data_type());
    } catch (const TypeError& error) {
      tensor.refusal = error.what();
      return tensor;
    }
    try {
      const Type type{element.dtype, {proto.dims().begin(), proto.dims().end()}};
      validateShape(type.shape, false);
      tensor.bits = element.bits;
      tensor.contents =
          element.bits == 0
              ? contentsOf(proto, type)
              : unpacked(contentsOf(proto, {DType::UInt8, {ceilDivide(type.count() * element.bits, 8)}}),
                         type, element.bits);
    } catch (const Error& error) {
      fail<FileError>("the tensor \"", tensor.name, "\": ", error.what());
    }
    return tensor;
  }

  Tensor contentsOf(const TensorProto& proto, const Type& type) {
    if (proto.data_location() == TensorProto::EXTERNAL) {
      return externalData_.read(entriesOf(proto.external_data()), type);
    }
    const auto inFile = rawData_.find(&proto);
    const Bytes raw = inFile != rawData_.end() ? inFile->second : std::as_bytes(std::span(proto.raw_data()));
    if (raw.empty()) return fromTypedField(proto, type);
    if (raw.size() != type.bytes())
      fail("it has ", raw.size(), " bytes, but ", type, " takes ", type.bytes());
    return inFile != rawData_.end() ? copyOfTensorAt(file_, raw.data() - file_.bytes.data(), type)
                                    : copyOfTensorAt({raw}, 0, type);
  }

  FileContents file_;
  RawData rawData_;
  ExternalData externalData_;
  std::shared_ptr<const void> owner_;
};
// NOLINTEND(misc-no-recursion)

const ::onnx::OpSchema* schemaOf(const StoredNode& node, int64_t version) {
  return ::onnx::OpSchemaRegistry::Schema(node.op, static_cast<int>(std::clamp<int64_t>(version, 0, INT_MAX)),
                                          node.domain);
}

::onnx::TypeProto typeProtoOf(const OperandType& operand) {
  ::onnx::TypeProto proto;
  if (!operand.type) return proto;
  auto* tensor = (operand.isSequence ? proto.mutable_sequence_type()->mutable_elem_type() : &proto)
                     ->mutable_tensor_type();
  tensor->set_elem_type(codeOf(operand.type->dtype));
  if (operand.isSequence) return proto;
  auto* shape = tensor->mutable_shape();
  for (const int64_t size : operand.type->shape) {
    auto* axis = shape->add_dim();
    if (size != kFree) axis->set_dim_value(size);
  }
  return proto;
}

/// The newest of `versions` that is not past `version`, or else the oldest.
int versionFor(const std::vector<int>& versions, int64_t version) {
  const auto past = std::upper_bound(versions.begin(), versions.end(), version);
  return past == versions.begin() ? *past : past[-1];
}

}  // namespace

ElementType elementType(int64_t code) {
  for (const auto& [known, type] : kElementTypes) {
    if (known == code) return type;
  }
  const bool isNamed =
      code == static_cast<int>(code) && TensorProto::DataType_IsValid(static_cast<int>(code));
  fail<TypeError>("the element type ",
                  isNamed ? std::string(TensorProto::DataType_Name(static_cast<int>(code))) : message(code),
                  " is not supported");
}

StoredModel parseModel(const FileContents& file) {
  requireWithinLimits(file.bytes);
  const auto proto = std::make_shared<::onnx::ModelProto>();
  RawData rawData = parseWithoutWeights(file.bytes, *proto);
  if (!proto->has_graph()) fail<FileError>("it starts like an ONNX file, but has no graph");
  Parser parser(file, std::move(rawData), proto);
  StoredModel model{.name = proto->graph().name(),
                    .producer = proto->producer_name(),
                    .graph = parser.graphOf(proto->graph()),
                    .opsets = opsetsOf(proto->opset_import()),
                    .metadata = entriesOf(proto->metadata_props()),
                    .owner = proto};
  for (const ::onnx::FunctionProto& function : proto->functions()) {
    const StoredNode call{
        .domain = domainOf(function.domain()), .op = function.name(), .overload = function.overload()};
    model.functions[call.functionKey()] = parser.functionOf(function);
  }
  dropResidentPages(file);
  return model;
}

bool isUnchangedUntilOldestOpset(const StoredNode& node, int64_t version) {
  const ::onnx::OpSchema* schema = schemaOf(node, version);
  return schema != nullptr && schema == schemaOf(node, kOldestOpset);
}

bool hasStandardBody(const StoredNode& node, int64_t version) {
  const ::onnx::OpSchema* schema = schemaOf(node, version);
  return schema != nullptr && (schema->HasFunction() || schema->HasContextDependentFunction());
}

StoredFunction standardBody(const StoredNode& node, int64_t version, const BoundAttributes& attributes,
                            const std::vector<OperandType>& operands) {
  if (!hasStandardBody(node, version)) fail<FileError>("opset ", version, " does not define it");
  const ::onnx::OpSchema& schema = *schemaOf(node, version);
  ::onnx::NodeProto call;
  call.set_op_type(node.op);
  call.set_domain(node.domain);
  std::vector<::onnx::TypeProto> types;
  for (const OperandType& operand : operands) {
    call.add_input(operand.type ? message("input", types.size()) : "");
    types.push_back(typeProtoOf(operand));
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) call.add_output(message("output", i));
  for (const auto& [name, attribute] : attributes) {
    AttributeProto& copy = *call.add_attribute() = *static_cast<const AttributeProto*>(attribute->source);
    copy.set_name(name);
  }

  const auto body = std::make_shared<::onnx::FunctionProto>();
  try {
    schema.Verify(call);
    if (!schema.HasContextDependentFunction()) {
      *body = *schema.GetFunction(versionFor(schema.function_opset_versions(), version));
    } else if (!schema.BuildContextDependentFunction(
                   ::onnx::FunctionBodyBuildContextImpl(call, types), *body,
                   versionFor(schema.context_dependent_function_opset_versions(), version))) {
      fail("the standard does not define it for these inputs and attributes");
    }
  } catch (const std::runtime_error& error) {
    fail<FileError>(error.what());
  }
  for (const auto& [name, attribute] : schema.attributes()) {
    if (!attribute.default_value.name().empty()) *body->add_attribute_proto() = attribute.default_value;
  }
  // The body lists every output that the op can have, but defines only those that were asked for.
  while (body->output_size() > call.output_size()) body->mutable_output()->RemoveLast();
  return Parser({}, {}, body).functionOf(*body);
}

}  // namespace lz::onnx_reader
