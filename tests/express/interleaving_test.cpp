// Random interleavings of builds, reads, writes, steps and drops, against an interpreter that caches nothing.
#include <array>
#include <random>

#include "lazulite/grad.hpp"
#include "tests/express/descend.hpp"
#include "tests/express/expectations.hpp"

namespace lz::test {
namespace {

constexpr size_t kParameters = 3;
/// The slots are the parameters, then one input.
constexpr size_t kInput = kParameters;

/// A number with its derivative by each parameter.
struct Dual {
  double value = 0;
  std::array<double, kParameters> slopes = {};
};

enum class Form : uint8_t { Slot, Add, Multiply, Sine };

struct Term {
  Form form = Form::Slot;
  std::shared_ptr<Term> a;
  std::shared_ptr<Term> b;
  size_t slot = 0;
  /// What the slot held when the term was built.
  double seen = 0;
  bool stepped = false;
  int size = 1;

  bool contains(const std::function<bool(const Term&)>& test) const {
    return test(*this) || (a && a->contains(test)) || (b && b->contains(test));
  }
  bool isFormula() const {
    return contains([](const Term& each) { return each.form == Form::Slot && each.slot == kInput; });
  }
  bool isSpent() const {
    return contains([](const Term& each) { return each.stepped; });
  }
  void markStepped() {
    stepped = form != Form::Slot && !isFormula();
    if (a) a->markStepped();
    if (b) b->markStepped();
  }
};

struct Held {
  VARP variable;
  std::shared_ptr<Term> term;
  /// A formula's value, if it was read since the input was last written.
  std::optional<double> kept = {};
};

class Interleaving {
 public:
  explicit Interleaving(unsigned seed) : random_(seed) {
    for (size_t i = 0; i < kParameters; ++i) slots_.push_back(parameter(Tensor::scalar(0, DType::Float64)));
    slots_.push_back(input({}, DType::Float64));
    for (size_t i = 0; i <= kInput; ++i) write(i);
  }

  void act() {
    const size_t choice = pick(20);
    if (choice < 8 || held_.empty()) {
      build();
    } else if (choice < 11) {
      readOne(pick(held_.size()));
    } else if (choice < 13) {
      write(pick(slots_.size()));
    } else if (choice < 15) {
      differentiate(held_[pick(held_.size())]);
    } else if (choice < 17) {
      step(held_[pick(held_.size())]);
    } else {
      held_.erase(held_.begin() + static_cast<ptrdiff_t>(pick(held_.size())));
    }
  }

  void readEverything() {
    for (size_t i = 0; i < held_.size(); ++i) readOne(i);
    for (size_t i = 0; i < kParameters; ++i) expectNear(slots_[i], contents_[i]);
  }

 private:
  size_t pick(size_t count) { return random_() % count; }

  static void expectNear(const VARP& actual, double expected) {
    EXPECT_NEAR(actual.item<double>(), expected, 1e-7 * (1 + std::abs(expected)));
  }

  /// A formula takes the present contents of every slot, and a value those that it saw.
  Dual evaluate(const Term& term, bool asFormula) const {
    if (term.form == Form::Slot) {
      Dual leaf{asFormula ? contents_[term.slot] : term.seen};
      if (term.slot != kInput) leaf.slopes[term.slot] = 1;
      return leaf;
    }
    const Dual a = evaluate(*term.a, asFormula);
    const Dual b = term.b ? evaluate(*term.b, asFormula) : Dual();
    std::array<double, 3> valueAndPartials{a.value + b.value, 1, 1};
    if (term.form == Form::Multiply) valueAndPartials = {a.value * b.value, b.value, a.value};
    if (term.form == Form::Sine) valueAndPartials = {std::sin(a.value), std::cos(a.value), 0};
    const auto [value, byA, byB] = valueAndPartials;
    Dual result{value};
    for (size_t i = 0; i < kParameters; ++i) result.slopes[i] = byA * a.slopes[i] + byB * b.slopes[i];
    return result;
  }

  void write(size_t slot) {
    contents_[slot] = static_cast<double>(pick(2001)) / 1000 - 1;
    slots_[slot].write(Tensor::scalar(contents_[slot], DType::Float64));
    changedSinceInput_ = slot != kInput;
    if (slot != kInput) return;
    for (Held& each : held_) each.kept.reset();
  }

  Held operand() {
    if (!held_.empty() && pick(3) > 0) {
      Held chosen = held_[pick(held_.size())];
      if (chosen.term->size < 40) return chosen;
    }
    const size_t slot = pick(slots_.size());
    return {slots_[slot], std::make_shared<Term>(Term{.slot = slot, .seen = contents_[slot]})};
  }

  void build() {
    const Held a = operand();
    const Held b = operand();
    const auto form = static_cast<Form>(1 + pick(3));
    const auto term = std::make_shared<Term>(Term{.form = form,
                                                  .a = a.term,
                                                  .b = form == Form::Sine ? nullptr : b.term,
                                                  .size = 1 + a.term->size + b.term->size});
    if (term->isFormula() && term->isSpent()) return;
    // Until the input is next written, a formula may stand on a value as that was built.
    changedSinceInput_ |= term->isFormula() && sawOldContents(*term);
    if (form == Form::Sine) {
      held_.push_back({sin(a.variable), term});
    } else {
      held_.push_back({form == Form::Add ? a.variable + b.variable : a.variable * b.variable, term});
    }
  }

  /// Parts of a formula may have been evaluated before a parameter changed; a write starts them all afresh.
  void settleFormulas() {
    if (changedSinceInput_) write(kInput);
  }

  void readOne(size_t index) {
    Held& chosen = held_[index];
    if (!chosen.term->isFormula()) {
      expectNear(chosen.variable, evaluate(*chosen.term, false).value);
      return;
    }
    if (!chosen.kept) settleFormulas();
    const double expected = chosen.kept.value_or(evaluate(*chosen.term, true).value);
    expectNear(chosen.variable, expected);
    chosen.kept = expected;
  }

  static bool isParameter(const Term& term) { return term.form == Form::Slot && term.slot != kInput; }

  bool sawOldContents(const Term& term) const {
    return term.contains(
        [&](const Term& each) { return isParameter(each) && each.seen != contents_[each.slot]; });
  }

  bool canDifferentiate(const Term& term) const {
    return term.contains(isParameter) && !term.isSpent() && (term.isFormula() || !sawOldContents(term));
  }

  VARPS parameters() const { return {slots_.begin(), slots_.begin() + kParameters}; }

  void differentiate(const Held& chosen) {
    if (!canDifferentiate(*chosen.term)) return;
    if (chosen.term->isFormula()) settleFormulas();
    const Dual expected = evaluate(*chosen.term, true);
    const VARPS gradients = grad(chosen.variable, parameters());
    for (size_t i = 0; i < kParameters; ++i) expectNear(gradients[i], expected.slopes[i]);
  }

  void step(const Held& chosen) {
    constexpr float kRate = 1.0f / 64;
    if (!canDifferentiate(*chosen.term)) return;
    const Dual expected = evaluate(*chosen.term, true);
    descend(chosen.variable, parameters(), kRate);
    for (size_t i = 0; i < kParameters; ++i) {
      const double next = contents_[i] - kRate * expected.slopes[i];
      // Half of the steps go unread, so that a read cannot hide what a step left undone.
      if (pick(2) == 0) expectNear(slots_[i], next);
      contents_[i] = next;
    }
    changedSinceInput_ = true;
    if (chosen.term->isFormula()) {
      for (Held& each : held_) each.kept.reset();
    }
    chosen.term->markStepped();
    std::erase_if(held_, [](const Held& each) { return each.term->isFormula() && each.term->isSpent(); });
  }

  std::mt19937 random_;
  VARPS slots_;
  std::array<double, kParameters + 1> contents_ = {};
  bool changedSinceInput_ = false;
  std::vector<Held> held_;
};

TEST(Interleaving, AgreesWithANaiveInterpreter) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    Interleaving run(seed);
    for (int action = 0; action < 150; ++action) {
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", action " << action);
      ASSERT_NO_THROW(run.act());
      if (HasFailure()) return;
    }
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    run.readEverything();
  }
}

}  // namespace
}  // namespace lz::test
