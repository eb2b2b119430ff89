// Runs a oneDNN primitive as a kernel. Operands that it wants in another layout or precision go through the
// scratch memory, or are packed once if they are stable.
#include "backend/onednn/primitives.hpp"

#include <algorithm>
#include <cstdlib>
#include <dnnl.hpp>

#include "backend/conv/conv.hpp"
#include "backend/library_memory.hpp"
#include "backend/team.hpp"
#include "core/hash.hpp"
#include "core/out_of_memory.hpp"

namespace lz {
namespace {

using Layout = dnnl::memory::desc;
using Element = dnnl::memory::data_type;
using Tag = dnnl::memory::format_tag;

const dnnl::engine& engine() {
  // Never destroyed, because cached plans may outlive any other static object.
  static const auto* const kEngine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *kEngine;
}

/// oneDNN does not survive an allocation that fails. Making a primitive generates code.
void requireRoomToMake(int threads) {
  if (!startTeam(threads)) throw std::bad_alloc();
  requireRoomFor(size_t{16} << 20);
}

/// Running one takes a few small objects from the heap.
void requireRoomToRun(int threads) {
  void* volatile room = startTeam(threads) ? std::malloc(size_t{16} << 10) : nullptr;
  if (room == nullptr) throw std::bad_alloc();
  std::free(room);
}

dnnl::primitive_attr withOwnScratch() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

struct Argument {
  int id = 0;
  /// As the tensor lies in memory.
  Layout plain;
};

class Primitive final : public Kernel {
 public:
  /// `arguments` are the two inputs and the output.
  Primitive(const KernelRequest& request, const dnnl::primitive_desc& description,
            const std::array<Argument, 3>& arguments)
      : threads_(request.threads), primitive_(description), scratchpad_(description.scratchpad_desc()) {
    for (int i = 0; i < 3; ++i) {
      Operand& operand = operands_[i];
      operand.id = arguments[i].id;
      operand.plain = arguments[i].plain;
      operand.wanted = description.query_md(dnnl::query::exec_arg_md, operand.id);
      if (operand.wanted == operand.plain) continue;
      const dnnl::reorder::primitive_desc reorder(engine(), i < 2 ? operand.plain : operand.wanted, engine(),
                                                  i < 2 ? operand.wanted : operand.plain);
      operand.reorder = dnnl::reorder(reorder);
      operand.packed = i == 1 && request.stable[1];
      if (!operand.packed)
        operand.copy = scratch_.add<std::byte>(static_cast<int64_t>(operand.wanted.get_size()));
    }
    scratchpadMemory_ = scratch_.add<std::byte>(static_cast<int64_t>(scratchpad_.get_size()));
  }

  size_t scratchBytes() const override { return scratch_.bytes(); }
  size_t footprintBytes() const override { return size_t{256} << 10; }

  std::vector<Packing> packings() const override {
    Operand weights = operands_[1];
    if (!weights.packed) return {};
    std::vector<uint8_t> layout = weights.wanted.get_blob();
    for (const uint8_t byte : weights.plain.get_blob()) layout.push_back(byte);
    return {{1, weights.wanted.get_size(), hashBytes(layout.data(), layout.size()),
             [weights](const void* plain, void* packed) {
               requireRoomToRun(1);
               dnnl::stream stream(engine());
               dnnl::memory from(weights.plain, engine(), const_cast<void*>(plain));
               dnnl::memory to(weights.wanted, engine(), packed);
               weights.reorder.execute(stream, from, to);
               stream.wait();
             }}};
  }

  void run(const Buffers& buffers) const override {
    requireRoomToRun(threads_);
    dnnl::stream stream(engine());
    std::unordered_map<int, dnnl::memory> arguments;
    arguments[DNNL_ARG_SCRATCHPAD] = {scratchpad_, engine(), scratchpadMemory_.in(buffers)};
    for (int i = 0; i < 3; ++i) {
      const Operand& operand = operands_[i];
      void* data = i < 2 ? buffers.inputs[i] : buffers.outputs[0];
      const bool copied = operand.reorder && !operand.packed;
      dnnl::memory& memory = arguments[operand.id];
      memory = {operand.wanted, engine(), copied ? operand.copy.in(buffers) : data};
      if (i == 2) primitive_.execute(stream, arguments);
      if (!copied) continue;
      dnnl::memory plain(operand.plain, engine(), data);
      operand.reorder.execute(stream, i < 2 ? plain : memory, i < 2 ? memory : plain);
    }
    stream.wait();
  }

 private:
  struct Operand {
    int id = 0;
    Layout plain;
    Layout wanted;
    dnnl::reorder reorder;
    bool packed = false;
    ScratchArray<std::byte> copy;
  };

  int threads_;
  dnnl::primitive primitive_;
  Layout scratchpad_;
  std::array<Operand, 3> operands_;
  ScratchLayout scratch_;
  ScratchArray<std::byte> scratchpadMemory_;
};

KernelPtr makePrimitive(const KernelRequest& request, const dnnl::primitive_desc& description,
                        const std::array<Argument, 3>& arguments) {
  if (!description || std::string_view(description.impl_info_str()).starts_with("ref")) return nullptr;
  return std::make_unique<Primitive>(request, description, arguments);
}

bool cpuHas(dnnl::cpu_isa instructions) {
  // An instruction set's number has the bits of all those that it includes.
  const auto needed = static_cast<unsigned>(instructions);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

Layout withElement(const Layout& layout, Element element) {
  return {layout.get_dims(), element, layout.get_strides()};
}

Layout matrixLayout(Shape shape, size_t rank, bool transposed) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  Ints strides = stridesOf(shape);
  if (transposed) {
    std::swap(shape[rank - 2], shape[rank - 1]);
    std::swap(strides[rank - 2], strides[rank - 1]);
  }
  return {shape, Element::f32, strides};
}

/// oneDNN writes code for a window's taps and padding, and finds their offsets in 32 bits.
bool hasOrdinaryWindow(const ConvShape& shape) {
  constexpr int64_t kLongest = 1024;
  return std::ranges::all_of(shape.window.axes, [](const WindowAxis& axis) {
    return std::max({axis.stride, axis.dilation, axis.extent(), axis.before, axis.after}) <= kLongest;
  });
}

}  // namespace

bool oneDnnHasBFloat16() { return cpuHas(dnnl::cpu_isa::avx512_core_bf16); }

bool oneDnnHasBFloat16Tiles() { return cpuHas(dnnl::cpu_isa::avx512_core_amx); }

KernelPtr makeOneDnnMatMul(const KernelRequest& request) {
  // A primitive splits its work for the threads that it is made with.
  const ComputeScope scope(request.threads);
  requireRoomToMake(request.threads);
  const size_t rank = request.outputs[0].shape.size();
  if (rank > DNNL_MAX_NDIMS || request.inputs[0].count() == 0) return nullptr;
  const Layout a = matrixLayout(request.inputs[0].shape, rank, request.attributes.flag("transpose_a"));
  const Layout b = matrixLayout(request.inputs[1].shape, rank, request.attributes.flag("transpose_b"));
  const Layout c = matrixLayout(request.outputs[0].shape, rank, false);
  const Element element = Element::bf16;
  const Layout wantedB =
      request.stable[1] ? Layout(b.get_dims(), element, Tag::any) : withElement(b, element);
  return makePrimitive(
      request,
      dnnl::matmul::primitive_desc(engine(), withElement(a, element), wantedB, c, withOwnScratch(), true),
      {{{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, c}}});
}

KernelPtr makeOneDnnConv(const KernelRequest& request, const ConvShape& shape, Precision precision) {
  const ComputeScope scope(request.threads);
  if (!shape.hasAllWindows() || !hasOrdinaryWindow(shape)) return nullptr;
  requireRoomToMake(request.threads);
  const Window& window = shape.window;
  Ints inputSize = {window.images, shape.allInputs()};
  Ints outputSize = {window.images, shape.allOutputs()};
  Ints weightSize = {shape.outputs, shape.inputs};
  if (shape.groups > 1) weightSize.insert(weightSize.begin(), shape.groups);
  Ints strides, gaps, before, after;
  for (const WindowAxis& axis : std::span(window.axes).last(window.rank)) {
    inputSize.push_back(axis.input);
    outputSize.push_back(axis.output);
    weightSize.push_back(axis.kernel);
    strides.push_back(axis.stride);
    gaps.push_back(axis.dilation - 1);
    before.push_back(axis.before);
    after.push_back(axis.after);
  }
  const Tag channelsLast = std::array{Tag::nwc, Tag::nhwc, Tag::ndhwc}[window.rank - 1];
  const Layout x(inputSize, Element::f32, channelsLast);
  const Layout y(outputSize, Element::f32, channelsLast);
  const Layout weight(weightSize, Element::f32, stridesOf(weightSize));
  const Element element = precision == Precision::BFloat16 ? Element::bf16 : Element::f32;
  const Layout xOperand(inputSize, element, channelsLast);
  const Layout yOperand(outputSize, element, channelsLast);
  const Layout weightOperand(weightSize, element, Tag::any);
  const auto direct = dnnl::algorithm::convolution_direct;

  const dnnl::convolution_forward::primitive_desc forward(engine(), dnnl::prop_kind::forward_training, direct,
                                                          xOperand, weightOperand, y, strides, gaps, before,
                                                          after, withOwnScratch(), true);
  if (!forward) return nullptr;
  if (request.op == Op::Conv) {
    return makePrimitive(request, forward,
                         {{{DNNL_ARG_SRC, x}, {DNNL_ARG_WEIGHTS, weight}, {DNNL_ARG_DST, y}}});
  }
  if (request.op == Op::ConvInputGradient) {
    const dnnl::convolution_backward_data::primitive_desc backward(engine(), direct, x, weightOperand,
                                                                   yOperand, strides, gaps, before, after,
                                                                   forward, withOwnScratch(), true);
    return makePrimitive(request, backward,
                         {{{DNNL_ARG_DIFF_DST, y}, {DNNL_ARG_WEIGHTS, weight}, {DNNL_ARG_DIFF_SRC, x}}});
  }
  const dnnl::convolution_backward_weights::primitive_desc backward(
      engine(), direct, xOperand, Layout(weightSize, Element::f32, Tag::any), yOperand, strides, gaps, before,
      after, forward, withOwnScratch(), true);
  return makePrimitive(request, backward,
                       {{{DNNL_ARG_DIFF_DST, y}, {DNNL_ARG_SRC, x}, {DNNL_ARG_DIFF_WEIGHTS, weight}}});
}

}  // namespace lz
