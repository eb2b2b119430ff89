#include "formats/cpp/placement.hpp"

#include <algorithm>
#include <charconv>

#include "core/memory_plan.hpp"
#include "core/memory_pool.hpp"
#include "core/shape_math.hpp"

namespace lz::cpp {
namespace {

class Placer {
 public:
  Placer(const Program& program, std::vector<Step> steps, ParamsImage& params)
      : program_(program),
        steps_(std::move(steps)),
        params_(params),
        memoryOf_(memoryUnderReshapes(program)),
        homes_(program.values.size()) {}

  PlacedRoutine run(const Texts& inputs, const Texts& outputs) {
    for (size_t i = 0; i < program_.inputs.size(); ++i) {
      const ValueId id = program_.inputs[i];
      homeOf(id).pointer =
          i < inputs.size()
              ? inputs[i]
              : pointerInto("params_", params_.offsetOfState(i - inputs.size()), program_.typeOf(id).dtype);
    }
    findLifetimes();
    for (size_t i = 0; i < outputs.size(); ++i) deliver(program_.outputs[i], outputs[i], true);
    for (const Update& update : program_.updates)
      deliver(update.value, homeOf(update.input).pointer, canUpdateInPlace(update));
    for (int step = 0; step < std::ssize(steps_); ++step) giveBuffers(step);

    plan_ = planSmallestMemory(buffers_);
    PlacedRoutine routine{.arenaBytes = plan_.arenaBytes, .liveBytes = mostBytesAlive(buffers_)};
    // A kernel may take this much more, if it is the faster for it.
    const size_t limit = std::max(plan_.arenaBytes, routine.liveBytes + routine.liveBytes / 20);
    forEachStep([&](int step, const Extents& alive) {
      const auto [offset, bytes] = scratchFor(steps_[step], alive, limit);
      routine.arenaBytes = std::max(routine.arenaBytes, offset + bytes);
      const std::string scratch =
          bytes == 0 ? "{}" : braced(pointerInto("arena_", offset, DType::Float32), bytes / sizeof(float));
      for (const std::string& statement : steps_[step].statements)
        routine.statements.push_back(resolved(statement, scratch));
    });
    return routine;
  }

 private:
  /// Of a value that is no reshape: a place of its own, or a buffer of the arena.
  struct Home {
    std::string pointer;
    int buffer = -1;
    int written = -1;
    int lastRead = -1;
  };
  /// Sizes, by offset.
  using Extents = std::map<size_t, size_t>;

  Home& homeOf(ValueId id) { return homes_[memoryOf_[id]]; }

  void findLifetimes() {
    for (int step = 0; step < std::ssize(steps_); ++step) {
      if (steps_[step].isPause) pause_ = step;
      for (const ValueId input : steps_[step].inputs) homeOf(input).lastRead = step;
      for (const ValueId output : steps_[step].outputs) {
        if (output != kNoValue) homeOf(output).written = homeOf(output).lastRead = step;
      }
    }
  }

  /// Whether the step can write `output` over every input of its own that has the memory of `old`.
  bool canOverwrite(const Step& step, ValueId output, ValueId old) const {
    const size_t position = std::ranges::find(step.outputs, memoryOf_[output]) - step.outputs.begin();
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      if (memoryOf_[step.inputs[i]] == memoryOf_[old] && !step.overwrites.contains({position, i}))
        return false;
    }
    return true;
  }

  bool canUpdateInPlace(const Update& update) {
    const int written = homeOf(update.value).written;
    return written > pause_ && homeOf(update.input).lastRead <= written &&
           canOverwrite(steps_[written], update.value, update.input);
  }

  /// Has the value computed at `pointer`, or else copied there at the end.
  void deliver(ValueId id, const std::string& pointer, bool mayBeDirect) {
    Home& home = homeOf(id);
    if (program_.typeOf(id).bytes() == 0) return;
    if (mayBeDirect && home.written >= 0 && home.pointer.empty()) {
      home.pointer = pointer;
      return;
    }
    home.lastRead = static_cast<int>(steps_.size());
    steps_.push_back(
        {ValueIds(1, id),
         {},
         {message("std::memcpy(", pointer, ", ", pointerTo(id), ", ", program_.typeOf(id).bytes(), ");")}});
  }

  void giveBuffers(int index) {
    const Step& step = steps_[index];
    for (const ValueId output : step.outputs) {
      if (output == kNoValue || !homeOf(output).pointer.empty() || program_.typeOf(output).bytes() == 0)
        continue;
      Home& home = homeOf(output);
      const auto donor = std::ranges::find_if(step.inputs, [&](ValueId input) {
        return homeOf(input).buffer >= 0 && homeOf(input).lastRead == index &&
               canOverwrite(step, output, input);
      });
      if (donor == step.inputs.end()) {
        home.buffer = static_cast<int>(buffers_.size());
        buffers_.push_back({program_.typeOf(output).bytes(), index, home.lastRead});
      } else {
        homeOf(*donor).lastRead = -1;  // it is taken
        home.buffer = homeOf(*donor).buffer;
        buffers_[home.buffer].last = home.lastRead;
      }
    }
  }

  template <typename Visit>
  void forEachStep(const Visit& visit) const {
    Extents alive;
    std::multimap<int, size_t> endings;
    size_t next = 0;
    for (int step = 0; step < std::ssize(steps_); ++step) {
      for (; !endings.empty() && endings.begin()->first < step; endings.erase(endings.begin()))
        alive.erase(endings.begin()->second);
      for (; next < buffers_.size() && buffers_[next].first == step; ++next) {
        alive.emplace(plan_.offsets[next], buffers_[next].bytes);
        endings.emplace(buffers_[next].last, plan_.offsets[next]);
      }
      visit(step, alive);
    }
  }

  /// Scratch memory lies in the gaps between the tensors, so it seldom adds to the arena.
  static std::pair<size_t, size_t> scratchFor(const Step& step, const Extents& alive, size_t limit) {
    const size_t least = step.leastScratch * sizeof(float);
    const size_t best = step.bestScratch * sizeof(float);
    std::pair<size_t, size_t> chosen;
    size_t start = 0;
    const auto consider = [&](size_t gap) {
      if (gap >= least && std::min(gap, best) > chosen.second) chosen = {start, std::min(gap, best)};
    };
    for (const auto& [offset, bytes] : alive) {
      consider(offset - start);
      start = roundUp(static_cast<int64_t>(offset + bytes), kAlignment);
    }
    consider(std::max(limit, start) - start);
    return chosen.second > 0 || least == 0 ? chosen : std::pair(start, least);
  }

  std::string pointerText(ValueId id) {
    Home& home = homeOf(id);
    const DType dtype = program_.typeOf(id).dtype;
    if (home.buffer >= 0) return pointerInto("arena_", plan_.offsets[home.buffer], dtype);
    if (home.pointer.empty())
      home.pointer =
          pointerInto("params_", params_.addConstant(program_.values[memoryOf_[id]].constant), dtype);
    return home.pointer;
  }

  std::string resolved(std::string_view statement, const std::string& scratch) {
    std::string text;
    for (size_t mark = statement.find('$'); mark != std::string::npos; mark = statement.find('$')) {
      text += statement.substr(0, mark);
      ValueId id = kNoValue;
      const char* end = std::from_chars(&statement[mark + 1], statement.data() + statement.size(), id).ptr;
      text += id == kNoValue ? scratch : pointerText(id);
      statement.remove_prefix(id == kNoValue ? mark + std::string_view(kScratch).size()
                                             : end - statement.data());
    }
    return text.append(statement);
  }

  const Program& program_;
  std::vector<Step> steps_;
  ParamsImage& params_;
  ValueIds memoryOf_;
  std::vector<Home> homes_;
  std::vector<Lifetime> buffers_;
  MemoryPlan plan_;
  int pause_ = -1;
};

}  // namespace

std::string pointerInto(std::string_view memory, size_t offset, DType dtype) {
  return message("at<", elementTypeOf(dtype), ">(", memory, ", ", offset, ")");
}

PlacedRoutine place(const Program& program, std::vector<Step> steps, const Texts& inputs,
                    const Texts& outputs, ParamsImage& params) {
  return Placer(program, std::move(steps), params).run(inputs, outputs);
}

}  // namespace lz::cpp
