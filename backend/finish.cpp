#include "backend/finish.hpp"

#include <algorithm>

#include "core/program.hpp"

namespace lz {
namespace {

constexpr int kAbsent = -1;

/// Where a `Finish` finds its operands among the kernel's inputs.
struct FinishWiring {
  int bias = kAbsent;
  int addend = kAbsent;
  int slope = kAbsent;
  int offset = kAbsent;
  Finish bounds;
};

class FinishedKernel final : public Kernel {
 public:
  FinishedKernel(std::shared_ptr<const Kernel> head, const Finisher& finisher, const FinishWiring& wiring)
      : head_(std::move(head)), finisher_(finisher), wiring_(wiring) {}

  void run(const Buffers& buffers) const override {
    Finish finish = wiring_.bounds;
    finish.bias = buffers.input<float>(wiring_.bias);
    if (wiring_.addend != kAbsent) finish.addend = buffers.input<float>(wiring_.addend);
    if (finish.gates) {
      finish.slope = *buffers.input<float>(wiring_.slope);
      finish.offset = *buffers.input<float>(wiring_.offset);
    }
    finisher_.runFinished(buffers, finish, {[](int, const Block&) {}, true});
  }

  size_t scratchBytes() const override { return head_->scratchBytes(); }
  std::vector<Packing> packings() const override { return head_->packings(); }

 private:
  std::shared_ptr<const Kernel> head_;
  const Finisher& finisher_;
  FinishWiring wiring_;
};

/// Walks along a body, each instruction of which must continue the value so far.
class FinishMatcher {
 public:
  FinishMatcher(const Program& body, int headInputs, int resultInput)
      : body_(body), headInputs_(headInputs), resultInput_(resultInput), value_(body.inputs[resultInput]) {}

  std::optional<FinishWiring> match(const Type& result) {
    FinishWiring wiring;
    const Shape& space = body_.typeOf(value_).shape;
    if (space.size() > 2 || space.back() != result.shape.back()) return std::nullopt;
    Shape row(space.size(), 1);
    row.back() = space.back();
    wiring.bias = added(row);
    if (wiring.bias == kAbsent) return std::nullopt;
    wiring.addend = added(space);
    const ValueId sum = value_;
    if (const Instruction* line = next(Op::MulAdd); line != nullptr && line->inputs[0] == sum) {
      wiring.slope = inputOf(line->inputs[1], Shape(space.size(), 1));
      wiring.offset = inputOf(line->inputs[2], Shape(space.size(), 1));
      wiring.bounds.gates = true;
      advance();
    }
    if (const Instruction* clamp = next(Op::Clamp); clamp != nullptr && clamp->inputs[0] == value_) {
      wiring.bounds.low = static_cast<float>(clamp->attributes.real("low"));
      wiring.bounds.high = static_cast<float>(clamp->attributes.real("high"));
      advance();
    }
    if (wiring.bounds.gates) {
      if (wiring.slope == kAbsent || wiring.offset == kAbsent || partnerIn(Op::Multiply) != sum)
        return std::nullopt;
      advance();
    }
    const bool isAll = position_ == body_.instructions.size() && body_.outputs == ValueIds{value_};
    return isAll && wiring.bounds.low <= wiring.bounds.high ? std::optional(wiring) : std::nullopt;
  }

 private:
  const Instruction* next(Op op) const {
    const bool matches = position_ < body_.instructions.size() && body_.instructions[position_].op == op;
    return matches ? &body_.instructions[position_] : nullptr;
  }

  void advance() { value_ = body_.instructions[position_++].outputs[0]; }

  /// What the next instruction combines the value with, if its op is the commutative `op`.
  ValueId partnerIn(Op op) const {
    const Instruction* instruction = next(op);
    if (instruction == nullptr) return kNoValue;
    const ValueIds& pair = instruction->inputs;
    return pair[0] == value_ ? pair[1] : pair[1] == value_ ? pair[0] : kNoValue;
  }

  int inputOf(ValueId id, const Shape& shape) const {
    const auto index = static_cast<int>(std::ranges::find(body_.inputs, id) - body_.inputs.begin());
    if (index == std::ssize(body_.inputs) || index == resultInput_ ||
        body_.typeOf(id) != Type{DType::Float32, shape}) {
      return kAbsent;
    }
    return headInputs_ + index - (index > resultInput_ ? 1 : 0);
  }

  int added(const Shape& shape) {
    const int input = inputOf(partnerIn(Op::Add), shape);
    if (input != kAbsent) advance();
    return input;
  }

  const Program& body_;
  int headInputs_;
  int resultInput_;
  ValueId value_;
  size_t position_ = 0;
};

}  // namespace

KernelPtr attachFinish(const std::shared_ptr<const Kernel>& head, int headInputs, const Type& result,
                       const Program& body, int resultInput) {
  const auto* finisher = dynamic_cast<const Finisher*>(head.get());
  if (finisher == nullptr || result.dtype != DType::Float32 || !finisher->canFinish()) return nullptr;
  const std::optional<FinishWiring> wiring = FinishMatcher(body, headInputs, resultInput).match(result);
  return wiring ? std::make_unique<FinishedKernel>(head, *finisher, *wiring) : nullptr;
}

}  // namespace lz
