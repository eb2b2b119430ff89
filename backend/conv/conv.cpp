// Picks a convolution's kernel by its shape.
#include "backend/conv/conv.hpp"

#include <algorithm>
#include <utility>

#include "backend/gemm/matmul.hpp"
#include "backend/mixed_precision.hpp"
#include "backend/onednn/primitives.hpp"
#include "backend/team.hpp"
#include "core/hash.hpp"

namespace lz {
namespace {

const Shape& inputOf(const KernelRequest& request) {
  if (request.op == Op::ConvInputGradient) return request.outputs[0].shape;
  return request.inputs[request.op == Op::Conv ? 0 : 1].shape;
}

const Shape& weightOf(const KernelRequest& request) {
  return (request.op == Op::ConvWeightGradient ? request.outputs[0] : request.inputs[1]).shape;
}

const Shape& outputOf(const KernelRequest& request) {
  return (request.op == Op::Conv ? request.outputs[0] : request.inputs[0]).shape;
}

// A sum of no terms.
class Zeros final : public Kernel {
 public:
  explicit Zeros(const KernelRequest& request) : bytes_(request.outputs[0].bytes()) {}
  void run(const Buffers& buffers) const override { std::fill_n(buffers.output<char>(), bytes_, 0); }

 private:
  size_t bytes_;
};

// The last axis of a pointwise weight is not the last of the matrix, so the matrix's blocks mean nothing.
class WithoutBlocks final : public Kernel {
 public:
  explicit WithoutBlocks(KernelPtr kernel) : kernel_(std::move(kernel)) {}
  void run(const Buffers& buffers) const override { kernel_->run(buffers); }
  size_t scratchBytes() const override { return kernel_->scratchBytes(); }

 private:
  KernelPtr kernel_;
};

bool isPointwise(const ConvShape& shape) {
  return shape.groups == 1 && std::ranges::all_of(shape.window.axes, [](const WindowAxis& axis) {
           return axis.kernel == 1 && axis.stride == 1 && axis.before == 0 && axis.input == axis.output;
         });
}

// Patches this narrow cost more to copy than to multiply, and oneDNN's direct kernels are ahead.
bool isNarrow(const ConvShape& shape) {
  return shape.groups > 1 ? std::min(shape.inputs, shape.outputs) <= 16
                          : shape.outputs < 8 && shape.inputs >= 16;
}

KernelPtr makePointwise(KernelRequest request, const ConvShape& shape) {
  const int64_t pixels = shape.window.images * shape.window.outputPixels();
  const DType dtype = request.outputs[0].dtype;
  const Type x{dtype, {pixels, shape.inputs}};
  const Type y{dtype, {pixels, shape.outputs}};
  const Type weight{dtype, {shape.outputs, shape.inputs}};
  const Op op = std::exchange(request.op, Op::MatMul);
  request.attributes = {{"transpose_a", op == Op::ConvWeightGradient}, {"transpose_b", op == Op::Conv}};
  if (op == Op::ConvWeightGradient) {
    request.inputs = {y, x};
    request.outputs = {weight};
    request.stable = {false, false};
    return std::make_unique<WithoutBlocks>(makeMatMul(request));
  }
  request.inputs = {op == Op::Conv ? x : y, weight};
  request.outputs = {op == Op::Conv ? y : x};
  return makeMatMul(request);
}

}  // namespace

ConvShape::ConvShape(const KernelRequest& request)
    : window(request.attributes, Ints(weightOf(request).begin() + 2, weightOf(request).end()),
             inputOf(request), outputOf(request)),
      groups(request.attributes.integer("groups")),
      inputs(weightOf(request)[1]),
      outputs(weightOf(request)[0] / groups) {}

double ConvShape::products() const {
  return static_cast<double>(window.images * window.outputPixels()) *
         static_cast<double>(allOutputs() * inputs * window.taps());
}

bool ConvShape::hasAllWindows() const {
  return std::ranges::all_of(window.axes,
                             [](const WindowAxis& axis) { return axis.output == axis.windowCount(); });
}

KernelPtr makeConv(const KernelRequest& request) {
  if (request.inputs[0].count() == 0 || request.inputs[1].count() == 0) return makeKernelOf<Zeros>(request);
  const ConvShape shape(request);
  if (isPointwise(shape)) return makePointwise(request, shape);
  if (request.outputs[0].dtype == DType::Float32) {
    if (shape.inputs == 1 && shape.outputs == 1) return makeDepthwiseConv(request, shape);
    if (isNarrow(shape)) {
      if (KernelPtr kernel = makeOneDnnConv(request, shape)) return kernel;
    }
    const BFloat16Unit unit = bfloat16UnitFor(request, std::min(shape.inputs, shape.outputs));
    // Winograd saves more than vectors of bfloat16 do, but less than a matrix unit.
    KernelPtr winograd = makeWinogradConv(request, shape);
    if (unit == BFloat16Unit::OneDnnTiles || (unit != BFloat16Unit::None && !winograd)) {
      if (KernelPtr kernel = makeOneDnnConv(request, shape, Precision::BFloat16)) return kernel;
    }
    if (winograd) return winograd;
  }
  return makePatchConv(request, shape);
}

template <typename T>
void ArrangingKernel<T>::planWeights(const KernelRequest& request, int64_t count, int64_t pieces,
                                     const Ints& layout) {
  stable_ = request.stable[1];
  threads_ = threadsFor(4 * count, request.threads);
  count_ = count;
  pieces_ = pieces;
  Hasher hasher;
  hasher.add(request.op, count, request.attributes.integer("groups"));
  hasher.addType(request.inputs[1]);
  for (const int64_t word : layout) hasher.add(word);
  layout_ = hasher.digest().low;
  if (!stable_) arranged_ = scratch.template add<T>(count);
}

template <typename T>
std::vector<Packing> ArrangingKernel<T>::packings() const {
  if (!stable_) return {};
  return {{1, count_ * sizeof(T), layout_, [this](const void* plain, void* packed) {
             for (int64_t piece = 0; piece < pieces_; ++piece) {
               arrange(static_cast<const T*>(plain), static_cast<T*>(packed), piece);
             }
           }}};
}

template <typename T>
const T* ArrangingKernel<T>::arrangedWeights(const Buffers& buffers) const {
  if (stable_) return buffers.input<T>(1);
  parallelFor(threads_, pieces_, [&](int, Range pieces) {
    for (int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
      arrange(buffers.input<T>(1), arranged_.in(buffers), piece);
    }
  });
  return arranged_.in(buffers);
}

template class ArrangingKernel<float>;
template class ArrangingKernel<double>;

}  // namespace lz
