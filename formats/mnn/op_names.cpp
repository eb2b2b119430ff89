// Names the ops that are converted, and those that are likely to be met and refused.
#include "formats/mnn/op_names.hpp"

#include "core/message.hpp"

namespace lz::mnn_reader {
namespace {

// clang-format off
constexpr std::pair<int, std::string_view> kOpNames[] = {
    {0, "AbsVal"}, {2, "ArgMax"}, {4, "InstanceNorm"}, {5, "BatchToSpaceND"}, {7, "BinaryOp"}, {9, "Cast"},
    {10, "Concat"}, {11, "Const"}, {12, "Convolution"}, {13, "ConvolutionDepthwise"}, {14, "Crop"},
    {15, "CropAndResize"}, {16, "ImageProcess"}, {17, "Deconvolution"}, {18, "DeconvolutionDepthwise"},
    {19, "Dequantize"}, {20, "DetectionOutput"}, {21, "Dropout"}, {22, "Eltwise"}, {23, "ELU"},
    {24, "Unique"}, {26, "ExpandDims"}, {27, "Fill"}, {28, "Flatten"}, {29, "Im2Col"}, {30, "Gather"},
    {31, "GatherV2"}, {33, "InnerProduct"}, {34, "Input"}, {35, "Interp"}, {37, "LRN"}, {38, "LSTM"},
    {39, "MatMul"}, {40, "MoE"}, {42, "NonMaxSuppressionV2"}, {43, "Normalize"}, {44, "Pack"},
    {45, "Padding"}, {46, "Permute"}, {47, "Pooling"}, {49, "PReLU"}, {50, "PriorBox"}, {51, "Proposal"},
    {65, "Range"}, {66, "Rank"}, {68, "Reduction"}, {69, "ReLU"}, {70, "ReLU6"}, {73, "Reshape"},
    {74, "Resize"}, {75, "RNN"}, {76, "ROIPooling"}, {77, "Scale"}, {78, "Selu"}, {80, "Shape"},
    {81, "Sigmoid"}, {82, "Size"}, {83, "Slice"}, {84, "SliceTf"}, {85, "Softmax"}, {86, "SpaceToBatchND"},
    {88, "Col2Im"}, {89, "Segment"}, {90, "Squeeze"}, {91, "StridedSlice"}, {92, "CastLike"}, {95, "TanH"},
    {96, "TfQuantizedConv2D"}, {97, "Threshold"}, {98, "Tile"}, {99, "TopKV2"}, {100, "Transpose"},
    {101, "UnaryOp"}, {102, "Unpack"}, {103, "Where"}, {104, "Moments"}, {105, "RNNSequenceGRU"},
    {106, "BatchMatMul"}, {107, "Unsqueeze"}, {108, "CosineSimilarity"}, {109, "DepthToSpace"},
    {110, "SpaceToDepth"}, {111, "ReverseSequence"}, {112, "Pooling3D"}, {113, "Convolution3D"},
    {114, "MatrixBandPart"}, {115, "GatherND"}, {116, "DetectionPostProcess"}, {118, "ScatterNd"},
    {119, "OneHot"}, {120, "BroadcastTo"}, {122, "Interp3D"}, {128, "Raster"}, {129, "ConvertTensor"},
    {130, "ArgMin"}, {131, "LinSpace"}, {132, "RandomUniform"}, {133, "TensorArray"},
    {134, "TensorArraySize"}, {135, "TensorArrayRead"}, {136, "TensorArrayWrite"},
    {137, "TensorArrayGather"}, {138, "TensorArrayScatter"}, {139, "TensorArraySplit"},
    {140, "TensorArrayConcat"}, {142, "Reverse"}, {143, "ROIAlign"}, {144, "RandomNormal"},
    {145, "TensorArrayInsert"}, {146, "TensorArrayErase"}, {147, "EyeLike"}, {148, "CumSum"}, {149, "Det"},
    {150, "CumProd"}, {151, "ScatterElements"}, {152, "GatherElements"}, {153, "Svd"},
    {155, "DynamicQuant"}, {156, "Stft"}, {256, "Plugin"}, {257, "Select"}, {258, "ZerosLike"},
    {262, "Identity"}, {266, "TrainableParam"}, {267, "BatchNorm"}, {268, "ConvTranspose3D"},
    {299, "Attention"}, {300, "FmhaV2"}, {301, "Fmhca"}, {303, "SplitGeLU"}, {304, "GroupNorm"},
    {305, "LinearAttention"}, {512, "Extra"}, {513, "ConvInt8"}, {514, "Int8ToFloat"},
    {515, "DepthwiseConvInt8"}, {517, "FloatToInt8"}, {518, "EltwiseInt8"}, {600, "While"}, {601, "If"},
    {603, "LayerNorm"}, {604, "GridSample"},
};
// clang-format on

}  // namespace

std::string nameOfOpType(int64_t type) {
  for (const auto& [number, name] : kOpNames) {
    if (number == type) return std::string(name);
  }
  return message("type ", type);
}

}  // namespace lz::mnn_reader
