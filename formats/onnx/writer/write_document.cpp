// Serialises a document with protobuf, with its large tensors in a second file if they need one.
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <onnx/onnx_pb.h>

#include <array>
#include <climits>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/files/atomic_write.hpp"
#include "express/files/file_contents.hpp"
#include "formats/onnx/writer/onnx_graph.hpp"

namespace lz::onnx_writer {
namespace {

namespace fs = std::filesystem;
using onnx::AttributeProto;
using onnx::TensorProto;

/// Smaller tensors stay with the graph, where shape inference can read them.
constexpr size_t kSmallestExternalTensor = 1024;
/// Lets a runtime map each tensor.
constexpr int64_t kPageBytes = 4096;

TensorProto::DataType elementTypeOf(DType dtype) {
  // In the order of `DType`.
  constexpr TensorProto::DataType kTypes[] = {
      TensorProto::FLOAT,  TensorProto::DOUBLE, TensorProto::BFLOAT16, TensorProto::FLOAT16,
      TensorProto::INT64,  TensorProto::INT32,  TensorProto::INT16,    TensorProto::INT8,
      TensorProto::UINT64, TensorProto::UINT32, TensorProto::UINT16,   TensorProto::UINT8,
      TensorProto::BOOL};
  return kTypes[static_cast<size_t>(dtype)];
}

void setEntry(onnx::StringStringEntryProto& entry, const std::string& key, const std::string& value) {
  entry.set_key(key);
  entry.set_value(value);
}

/// A tensor of the message that has yet to get its data.
struct Unfilled {
  TensorProto* proto;
  Tensor contents;
};

// NOLINTBEGIN(misc-no-recursion): as deep as control flow nests
class Encoder {
 public:
  explicit Encoder(const Document& document) : names_(document.wireNames) {
    // The version that came with the opset.
    model.set_ir_version(document.opset > 22 ? 13 : document.opset > 20 ? 10 : document.opset > 18 ? 9 : 8);
    model.set_producer_name("lazulite");
    model.add_opset_import()->set_version(document.opset);
    for (const auto& [key, value] : document.metadata) setEntry(*model.add_metadata_props(), key, value);
    encode(document.graph, *model.mutable_graph(), document.name.empty() ? "model" : document.name);
  }

  onnx::ModelProto model;
  std::vector<Unfilled> tensors;

 private:
  void encode(const Tensor& contents, TensorProto& proto) {
    proto.set_data_type(elementTypeOf(contents.dtype()));
    for (const int64_t size : contents.shape()) proto.add_dims(size);
    tensors.push_back({&proto, contents});
  }

  void encode(const Port& port, onnx::ValueInfoProto& proto) const {
    proto.set_name(names_[port.wire.id]);
    onnx::TypeProto::Tensor& type = *proto.mutable_type()->mutable_tensor_type();
    type.set_elem_type(elementTypeOf(port.type.dtype));
    onnx::TensorShapeProto& shape = *type.mutable_shape();
    for (int axis = 0; axis < port.type.rank(); ++axis) {
      auto& dimension = *shape.add_dim();
      if (port.type.shape[axis] != kFree) {
        dimension.set_dim_value(port.type.shape[axis]);
      } else if (!port.axisNames.empty()) {
        dimension.set_dim_param(port.axisNames[axis]);
      }
    }
  }

  void encode(const Setting& setting, AttributeProto& proto) {
    proto.set_name(setting.name);
    if (const auto* integer = std::get_if<int64_t>(&setting.value)) {
      proto.set_type(AttributeProto::INT);
      proto.set_i(*integer);
    } else if (const auto* dtype = std::get_if<DType>(&setting.value)) {
      proto.set_type(AttributeProto::INT);
      proto.set_i(elementTypeOf(*dtype));
    } else if (const auto* real = std::get_if<double>(&setting.value)) {
      proto.set_type(AttributeProto::FLOAT);
      proto.set_f(static_cast<float>(*real));
    } else if (const auto* integers = std::get_if<Ints>(&setting.value)) {
      proto.set_type(AttributeProto::INTS);
      for (const int64_t each : *integers) proto.add_ints(each);
    } else if (const auto* text = std::get_if<std::string>(&setting.value)) {
      proto.set_type(AttributeProto::STRING);
      proto.set_s(*text);
    } else if (const auto* texts = std::get_if<std::vector<std::string>>(&setting.value)) {
      proto.set_type(AttributeProto::STRINGS);
      for (const std::string& each : *texts) proto.add_strings(each);
    } else if (const auto* tensor = std::get_if<Tensor>(&setting.value)) {
      proto.set_type(AttributeProto::TENSOR);
      encode(*tensor, *proto.mutable_t());
    } else {
      proto.set_type(AttributeProto::GRAPH);
      encode(*std::get<std::shared_ptr<Graph>>(setting.value), *proto.mutable_g(), setting.name);
    }
  }

  void encode(const Graph& graph, onnx::GraphProto& proto, const std::string& name) {
    proto.set_name(name);
    for (const Port& port : graph.inputs) encode(port, *proto.add_input());
    for (const Port& port : graph.outputs) encode(port, *proto.add_output());
    for (const auto& [wire, contents, role] : graph.initializers) {
      TensorProto& tensor = *proto.add_initializer();
      tensor.set_name(names_[wire.id]);
      tensor.set_doc_string(role);
      encode(contents, tensor);
    }
    for (const GraphNode& node : graph.nodes) {
      onnx::NodeProto& encoded = *proto.add_node();
      encoded.set_op_type(node.type);
      encoded.set_name(node.name.empty() ? names_[node.outputs[0].id] : node.name);
      for (const Wire wire : node.inputs) encoded.add_input(wire ? names_[wire.id] : "");
      for (const Wire wire : node.outputs) encoded.add_output(names_[wire.id]);
      for (const Setting& setting : node.settings) encode(setting, *encoded.add_attribute());
    }
  }

  const std::vector<std::string>& names_;
};
// NOLINTEND(misc-no-recursion)

void writeExternalData(const std::vector<Unfilled>& tensors, const fs::path& path) {
  writeAtomically(path, [&](const ByteSink& sink) {
    static constexpr std::array<std::byte, kPageBytes> kZeros{};
    int64_t end = 0;
    for (const auto& [proto, contents] : tensors) {
      if (contents.bytes() < kSmallestExternalTensor) continue;
      const int64_t offset = roundUp(end, kPageBytes);
      sink(std::span(kZeros).first(offset - end));
      sink({static_cast<const std::byte*>(contents.data()), contents.bytes()});
      end = offset + static_cast<int64_t>(contents.bytes());
      proto->set_data_location(TensorProto::EXTERNAL);
      setEntry(*proto->add_external_data(), "location", path.filename().string());
      setEntry(*proto->add_external_data(), "offset", message(offset));
      setEntry(*proto->add_external_data(), "length", message(contents.bytes()));
    }
  });
}

/// Protobuf is not written to pass exceptions on, so the sink's is kept until it has returned.
class SinkStream : public google::protobuf::io::CopyingOutputStream {
 public:
  explicit SinkStream(const ByteSink& sink) : sink_(sink) {}

  bool Write(const void* bytes, int size) override {
    try {
      sink_({static_cast<const std::byte*>(bytes), static_cast<size_t>(size)});
    } catch (...) {
      failure = std::current_exception();
    }
    return !failure;
  }

  std::exception_ptr failure;

 private:
  const ByteSink& sink_;
};

void writeMessage(const onnx::ModelProto& model, const ByteSink& sink) {
  if (model.ByteSizeLong() > INT_MAX)
    fail<FileError>("the graph is past ONNX's limit of 2 GB without its weights");
  constexpr int kBufferBytes = 1 << 20;
  SinkStream stream(sink);
  google::protobuf::io::CopyingOutputStreamAdaptor buffered(&stream, kBufferBytes);
  if (model.SerializeToZeroCopyStream(&buffered) && buffered.Flush()) return;
  if (stream.failure) std::rethrow_exception(stream.failure);
  fail<FileError>("protobuf could not encode the model");
}

/// "x.onnx.data", then "x.onnx.1.data".
std::array<fs::path, 2> dataFilesOf(const fs::path& path) {
  return {path.string() + ".data", path.string() + ".1.data"};
}

/// Whether the model at `path` keeps weights in `data`, whose name is then a string of the message.
bool refersTo(const fs::path& path, const fs::path& data) {
  std::error_code ignored;
  if (!fs::exists(data, ignored) || !fs::is_regular_file(path, ignored)) return false;
  const FileContents file = FileContents::map(path);
  const std::string_view bytes(reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size());
  return bytes.find(data.filename().string()) != std::string_view::npos;
}

}  // namespace

// Renaming the graph's file is the one step that replaces the model: new weights go to a file that the old
// graph does not use, and the old weights are removed last.
void writeDocument(const Document& document, const fs::path& path, size_t maxFileBytes) {
  Encoder encoder(document);
  size_t bytes = 0;
  for (const Unfilled& tensor : encoder.tensors) bytes += tensor.contents.bytes();
  const bool isSplit = bytes > maxFileBytes;

  auto [newData, oldData] = dataFilesOf(path);
  if (refersTo(path, newData)) std::swap(newData, oldData);
  const bool hadData = refersTo(path, oldData);
  if (isSplit) writeExternalData(encoder.tensors, newData);
  for (const auto& [proto, contents] : encoder.tensors) {
    if (proto->has_data_location()) continue;
    proto->mutable_raw_data()->assign(static_cast<const char*>(contents.data()), contents.bytes());
  }
  std::error_code ignored;
  try {
    writeAtomically(path, [&](const ByteSink& sink) { writeMessage(encoder.model, sink); });
  } catch (...) {
    if (isSplit) fs::remove(newData, ignored);
    throw;
  }
  if (hadData) fs::remove(oldData, ignored);
}

}  // namespace lz::onnx_writer
