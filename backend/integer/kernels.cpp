// Picks an integer contraction's kernel by its shape, and pools bytes.
#include "backend/integer/kernels.hpp"

#include "backend/integer/contraction.hpp"
#include "backend/integer/image_loops.hpp"

namespace lz {
namespace {

KernelPtr makeIntegerContraction(const KernelRequest& request) {
  const IntegerShape shape(request);
  if (shape.groups > 1 && shape.inputs == 1 && shape.outputs == 1)
    return makeDepthwiseIntegerConv(request, shape);
  if (KernelPtr kernel = makeWinogradIntegerConv(request, shape)) return kernel;
  return makeDirectIntegerConv(request, shape);
}

class ByteMaxPool final : public Kernel {
 public:
  explicit ByteMaxPool(const KernelRequest& request)
      : channels_(request.outputs[0].shape.back()),
        walk_(Window(request.attributes, request.attributes.ints("kernel"), request.inputs[0].shape,
                     request.outputs[0].shape),
              WindowWalk::Direction::Forward, kLongestSegment),
        threads_(threadsFor(request.outputs[0].count() * walk_.mostTaps() / 4, request.threads)),
        taps_(scratch_.add<Tap>(walk_.mostTaps(), threads_)) {}

  size_t scratchBytes() const override { return scratch_.bytes(); }
  size_t footprintBytes() const override { return sizeof(*this) + walk_.footprintBytes(); }

  void run(const Buffers& buffers) const override {
    parallelFor(threads_, walk_.segments(), [&](int thread, Range segments) {
      walk_.forEachRun(segments, taps_.in(buffers, thread), [&](const PixelRun& run) {
        takeLargestBytes(run, channels_, buffers.input<uint8_t>(0), buffers.output<uint8_t>());
      });
    });
  }

 private:
  static constexpr int64_t kLongestSegment = 256;

  int64_t channels_;
  WindowWalk walk_;
  int threads_;
  ScratchLayout scratch_;
  ScratchArray<Tap> taps_;
};

}  // namespace

KernelRows integerKernels() {
  return {{Op::IntegerConv, makeIntegerContraction},
          {Op::IntegerMatMul, makeIntegerContraction},
          {Op::ByteMaxPool, makeKernelOf<ByteMaxPool>}};
}

}  // namespace lz
