#include "formats/onnx/reader/wire.hpp"

#include <google/protobuf/wire_format_lite.h>
#include <onnx/onnx_pb.h>

#include <climits>

#include "core/message.hpp"
#include "formats/onnx/reader/graph.hpp"

namespace lz::onnx_reader {
namespace {

// NOLINTBEGIN(misc-no-recursion): at most kMostNesting deep
class NodeCount {
 public:
  /// For a graph or a function, which have their nodes in the field `nodes`.
  void addAll(Bytes encoded, int nodes, int depth) {
    if (depth > kMostNesting) fail<FileError>("subgraphs nest deeper than the limit of ", kMostNesting);
    forEachField(encoded, [&](const WireField& field) {
      if (field.number == nodes) add(field.contents, depth);
    });
  }

 private:
  void add(Bytes node, int depth) {
    if (++count_ > kMostNodes) fail<FileError>("it has more nodes than the limit of ", kMostNodes);
    forEachField(node, [&](const WireField& field) {
      if (field.number == ::onnx::NodeProto::kAttributeFieldNumber) addGraphsOf(field.contents, depth);
    });
  }

  void addGraphsOf(Bytes attribute, int depth) {
    forEachField(attribute, [&](const WireField& field) {
      if (field.number == ::onnx::AttributeProto::kGFieldNumber ||
          field.number == ::onnx::AttributeProto::kGraphsFieldNumber) {
        addAll(field.contents, ::onnx::GraphProto::kNodeFieldNumber, depth + 1);
      }
    });
  }

  int64_t count_ = 0;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

void failAsDamaged() { fail<FileError>("it starts like an ONNX file, but is truncated or damaged"); }

void forEachField(Bytes encoded, const std::function<void(const WireField&)>& visit) {
  using Format = google::protobuf::internal::WireFormatLite;
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(encoded.data()),
                                                static_cast<int>(encoded.size()));
  const auto position = [&] { return static_cast<size_t>(stream.CurrentPosition()); };
  for (size_t start = 0; start < encoded.size(); start = position()) {
    const uint32_t tag = stream.ReadTag();
    if (Format::GetTagWireType(tag) != Format::WIRETYPE_LENGTH_DELIMITED) {
      if (!Format::SkipField(&stream, tag)) failAsDamaged();
      continue;
    }
    int size = 0;
    if (!stream.ReadVarintSizeAsInt(&size) || !stream.Skip(size)) failAsDamaged();
    visit({Format::GetTagFieldNumber(tag), encoded.subspan(position() - size, size),
           encoded.subspan(start, position() - start)});
  }
}

void requireWithinLimits(Bytes model) {
  if (model.size() > INT_MAX) {
    fail<FileError>("an ONNX file cannot be larger than 2 GB; its weights belong in external data");
  }
  NodeCount count;
  forEachField(model, [&](const WireField& field) {
    if (field.number == ::onnx::ModelProto::kGraphFieldNumber) {
      count.addAll(field.contents, ::onnx::GraphProto::kNodeFieldNumber, 0);
    } else if (field.number == ::onnx::ModelProto::kFunctionsFieldNumber) {
      count.addAll(field.contents, ::onnx::FunctionProto::kNodeFieldNumber, 0);
    }
  });
}

}  // namespace lz::onnx_reader
