#include "core/passes/band_layers.hpp"

#include <algorithm>

#include "core/passes/cycles.hpp"
#include "core/passes/fusion_group.hpp"
#include "core/passes/passes.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

constexpr int kNoInstruction = -1;
// Rows at the edge of a thread's share are computed by both threads.
constexpr double kMostRepeatedWork = 1.3;
constexpr double kLeastSharedCycles = 8000;

struct BandedLayer {
  int head = kNoInstruction;
  int fused = kNoInstruction;
  ValueId result = kNoValue;
  WindowAxis window;
  double cycles = 0;
};

class Bander {
 public:
  Bander(Program& program, int threads)
      : program_(program),
        threads_(threads),
        memoryOf_(memoryUnderReshapes(program)),
        readers_(program.values.size(), kUnread) {
    for (int index = 0; index < std::ssize(program.instructions); ++index) {
      if (at(index).op == Op::Reshape) continue;
      for (const ValueId input : at(index).inputs) {
        int& reader = readers_[memoryOf_[input]];
        reader = reader == kUnread ? index : kNoInstruction;
      }
    }
    for (const ValueId output : program.outputs) readers_[memoryOf_[output]] = kNoInstruction;
    for (const Update& update : program.updates) readers_[memoryOf_[update.value]] = kNoInstruction;
  }

  /// Whether it changed anything.
  bool run() {
    std::vector<bool> seen(program_.instructions.size());
    bool changed = false;
    for (int index = 0; index < std::ssize(seen); ++index) {
      if (seen[index]) continue;
      const std::vector<BandedLayer> chain = chainFrom(index);
      if (!pays(chain)) continue;
      for (const BandedLayer& layer : chain) seen[layer.head] = true;
      // What it replaces is dead afterwards.
      const int last = std::max(chain.back().head, chain.back().fused);
      program_.instructions[last] = joined(chain);
      seen[last] = changed = true;
    }
    return changed;
  }

 private:
  static constexpr int kUnread = -2;

  const Instruction& at(int index) const { return program_.instructions[index]; }
  int64_t countOf(ValueId id) const { return program_.typeOf(id).count(); }
  int onlyReaderOf(ValueId id) const { return std::max(readers_[memoryOf_[id]], kNoInstruction); }

  bool isSettled(ValueId id) const {
    const Value& value = program_.values[memoryOf_[id]];
    return value.stable || value.constant;
  }

  /// Its kernel must want its weights in one layout, whatever the band's height.
  bool isBandableConv(const Instruction& conv) const {
    const Type& weight = program_.typeOf(conv.inputs[1]);
    const int64_t groups = conv.attributes.integer("groups");
    const bool isDepthwise = weight.shape[1] == 1 && weight.shape[0] == groups;
    const bool suitsWinograd = weight.shape[2] == 3 && weight.shape[3] == 3 && weight.shape[1] % 16 == 0 &&
                               conv.attributes.ints("stride") == Ints{1, 1};
    return isSettled(conv.inputs[1]) && weight.bytes() <= kMostBandedWeightBytes &&
           (isDepthwise ||
            (groups == 1 && weight.shape[0] >= 8 && !suitsWinograd && conv.precision == Precision::Float32));
  }

  /// Whether each pixel of its one output comes from that pixel alone, and from settled operands.
  bool isPerPixel(const Instruction& fused, const Type& pixels) const {
    if (fused.op != Op::Fused || fused.outputs.size() != 1 || program_.typeOf(fused.outputs[0]) != pixels)
      return false;
    const Program& body = *fused.attributes.program("body");
    const Shape space = spaceOf(body);
    if (space != Shape{pixels.count()} && space != Shape{pixels.count() / pixels.shape[3], pixels.shape[3]})
      return false;
    const auto isSplit = [&](ValueId id) { return body.typeOf(id).shape[0] != 1; };
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      if (isSplit(body.inputs[i]) ? countOf(fused.inputs[i]) != pixels.count() : !isSettled(fused.inputs[i]))
        return false;
    }
    return std::ranges::all_of(body.instructions, [&](const Instruction& each) {
      return isSplit(each.outputs[0]) || std::ranges::none_of(each.inputs, isSplit);
    });
  }

  std::optional<BandedLayer> layerAt(int index) const {
    const Instruction& head = at(index);
    if (head.op != Op::Conv && head.op != Op::MaxPool) return std::nullopt;
    const Type& pixels = program_.typeOf(head.outputs[0]);
    if (pixels.rank() != 4 || pixels.dtype != DType::Float32 || pixels.count() == 0 ||
        countOf(head.inputs[0]) == 0 || pixels.shape[1] < 2) {
      return std::nullopt;
    }
    if (head.op == Op::Conv ? !isBandableConv(head)
                            : head.attributes.has("size") || readers_[head.outputs[1]] != kUnread) {
      return std::nullopt;
    }
    BandedLayer layer{index, kNoInstruction, head.outputs[0], verticalWindowOf(program_, head)};
    if (std::max(layer.window.before, layer.window.after) >= layer.window.extent()) return std::nullopt;
    // The source is in cache, so only storing the results adds to the arithmetic.
    layer.cycles = static_cast<double>(pixels.count()) + productCyclesOf(program_, head);
    const int reader = onlyReaderOf(layer.result);
    if (reader != kNoInstruction && isPerPixel(at(reader), pixels)) {
      layer.fused = reader;
      layer.result = at(reader).outputs[0];
    }
    return layer;
  }

  /// Ends where the tensors have narrowed and would widen again.
  std::vector<BandedLayer> chainFrom(int index) const {
    std::vector<BandedLayer> chain;
    while (index != kNoInstruction) {
      const std::optional<BandedLayer> layer = layerAt(index);
      if (!layer) break;
      const ValueId source = at(index).inputs[0];
      if (!chain.empty()) {
        const bool narrowed = countOf(source) < countOf(at(chain.back().head).inputs[0]);
        if (source != chain.back().result || (narrowed && countOf(layer->result) > countOf(source))) break;
      }
      chain.push_back(*layer);
      if (chain.size() > 1 && repeatedWork(chain) > kMostRepeatedWork) {
        chain.pop_back();
        break;
      }
      index = onlyReaderOf(layer->result);
    }
    return chain;
  }

  /// The work of the busiest thread, over an even share.
  double repeatedWork(const std::vector<BandedLayer>& chain) const {
    const Shape& result = program_.typeOf(chain.back().result).shape;
    if (result[0] % threads_ == 0) return 1;
    const auto edges = static_cast<double>(std::min(threads_ - 1, 2));
    auto rows = static_cast<double>(ceilDivide(result[0] * result[1], threads_));
    double busiest = 0;
    double total = 0;
    for (auto layer = chain.rbegin(); layer != chain.rend(); ++layer) {
      const WindowAxis& window = layer->window;
      busiest += layer->cycles * rows / static_cast<double>(result[0] * window.output);
      total += layer->cycles;
      rows = rows * static_cast<double>(window.stride) +
             static_cast<double>(std::max<int64_t>(0, window.extent() - window.stride)) * edges / 2;
    }
    return busiest * threads_ / total;
  }

  bool pays(const std::vector<BandedLayer>& chain) const {
    if (chain.size() < 2) return false;
    int64_t widest = 0;
    double cycles = chain.back().cycles;
    for (const BandedLayer& layer : std::span(chain).first(chain.size() - 1)) {
      widest = std::max(widest, countOf(layer.result));
      cycles += layer.cycles;
    }
    // An update could overwrite the image before the chain's last layer, where it now stands.
    const ValueId image = at(chain[0].head).inputs[0];
    if (widest < countOf(chain.back().result) || widest < countOf(image) / 2 || !program_.updates.empty())
      return false;
    const int64_t images = program_.typeOf(image).shape[0];
    return widest / images * static_cast<int64_t>(sizeof(float)) > 2 * kBandBytes ||
           (images < threads_ && cycles > kLeastSharedCycles * threads_);
  }

  Instruction joined(const std::vector<BandedLayer>& chain) const {
    Instruction outer{.op = Op::Banded, .outputs = {chain.back().result}};
    Program body;
    ValueId outside = kNoValue;
    ValueId inside = kNoValue;
    for (const BandedLayer& layer : chain) {
      for (const int index : {layer.head, layer.fused}) {
        if (index == kNoInstruction) continue;
        Instruction instruction = at(index);
        for (ValueId& input : instruction.inputs) {
          if (memoryOf_[input] != outside) outer.inputs.push_back(input);
          input = memoryOf_[input] == outside ? inside : body.addInput(program_.typeOf(input));
        }
        outside = instruction.outputs[0];
        for (ValueId& output : instruction.outputs) output = body.addValue({program_.typeOf(output)});
        inside = instruction.outputs[0];
        body.instructions.push_back(std::move(instruction));
      }
    }
    body.outputs.push_back(inside);
    outer.attributes = {{"body", ProgramPtr(std::make_shared<Program>(std::move(body)))}};
    return outer;
  }

  Program& program_;
  int threads_;
  ValueIds memoryOf_;
  /// For each value's memory, the instruction that reads it, if there is exactly one.
  std::vector<int> readers_;
};

}  // namespace

WindowAxis verticalWindowOf(const Program& program, const Instruction& head) {
  const Shape& weight = program.typeOf(head.inputs.back()).shape;
  WindowAxis window = windowAxes(
      head.attributes, head.op == Op::Conv ? Ints{weight[2], weight[3]} : head.attributes.ints("kernel"))[0];
  window.input = program.typeOf(head.inputs[0]).shape[1];
  window.output = program.typeOf(head.outputs[0]).shape[1];
  return window;
}

Program bandLayers(Program program, int threads) {
  return Bander(program, threads).run() ? removeDeadCode(std::move(program)) : std::move(program);
}

}  // namespace lz
