#include "tests/ops/fixture.hpp"

#include <cmath>
#include <iostream>
#include <map>

#include "core/message.hpp"
#include "express/apply.hpp"
#include "express/model.hpp"
#include "express/ops/narrow.hpp"
#include "express/recording.hpp"
#include "lazulite/lazulite.hpp"
#include "tests/ops/census.hpp"
#include "tests/ops/trial.hpp"

namespace lz::test {
namespace {

/// One op on its own.
struct Use {
  Op op;
  Attributes attributes;
  VARPS operands;
  /// How far its size is from one that is small and still shows what the op does.
  double misfit = 0;
};

/// What a file says that a later version must still understand, with the attribute that says it.
using Features = std::map<std::string, std::string>;

Features featuresOf(const Use& use) {
  const std::set<std::string> enums{"cell",    "coordinates", "dtype",  "kind",    "mode",
                                    "padding", "reduction",   "result", "rounding"};
  const std::string op(infoOf(use.op).name);
  Features features{{op, ""}};
  if (use.op == Op::UnpackWeight) features[message(op, " ", use.operands[0].dtype())];
  for (const auto& [name, value] : use.attributes.all()) {
    const auto* number = std::get_if<int64_t>(&value);
    const int64_t setting = !number ? 0 : enums.contains(name) ? *number : std::min<int64_t>(*number != 0, 1);
    if (setting != 0 || !number || enums.contains(name)) {
      features[message(op, " ", name, " ", value.index(), " ", setting)] = name;
    }
    for (size_t at = 0; name == "entries" && at < use.attributes.ints(name).size(); at += 4) {
      features[message(op, " entry ", use.attributes.ints(name)[at])];
    }
  }
  return features;
}

/// The results' dtypes and elements, or nothing if the op refuses.
std::vector<double> outcomeOf(const Use& use, const Attributes& attributes) {
  std::vector<double> outcome;
  try {
    manualSeed(0);
    for (const Tensor& result : read(applyAll(use.op, use.operands, attributes))) {
      outcome.push_back(static_cast<double>(result.dtype()));
      outcome.push_back(result.type().rank());
      for (const double element : result.toVector<double>()) outcome.push_back(element);
    }
  } catch (const Error&) {
    outcome.clear();
  }
  return outcome;
}

/// Whether a reader that missed the attribute, or took its number for the next, would give other results.
bool showsAttribute(const Use& use, const std::string& name) {
  const std::vector<double> outcome = outcomeOf(use, use.attributes);
  if (outcome.empty() || !std::ranges::all_of(outcome, [](double each) { return std::isfinite(each); }))
    return false;
  if (name.empty()) return true;
  const auto differs = [&](const Attributes& other) {
    return !std::ranges::equal(outcome, outcomeOf(use, other),
                               [](double a, double b) { return std::abs(a - b) < 0.01 * (1 + std::abs(a)); });
  };
  std::vector<Attribute> others(use.attributes.all().begin(), use.attributes.all().end());
  std::erase_if(others, [&](const Attribute& each) { return each.name == name; });
  const auto* number = std::get_if<int64_t>(use.attributes.find(name));
  return differs(Attributes(others)) && (!number || differs(use.attributes.with({name, *number ^ 1})));
}

void addUses(const Census& census, std::vector<Use>& uses) {
  constexpr int64_t kBestElements = 48;
  constexpr int64_t kMostElements = 4000;
  for (const auto& [op, node] : census.reached()) {
    Use use{op, node.attributes(), node.inputs()};
    if (node.output().kind() == Kind::Value && isRandom(op, use.attributes)) use.operands.pop_back();
    int64_t elements = 0;
    for (const VARPS& variables : {use.operands, node.outputs()}) {
      for (const VARP& each : variables)
        elements += each.type().count() > 0 ? each.type().count() : kMostElements;
    }
    use.misfit = std::abs(std::log(static_cast<double>(elements) / kBestElements));
    // Half precision would hide small changes, and round differently on another CPU.
    const auto isHalf = [](const VARP& each) {
      return isFloating(each.dtype()) && byteSize(each.dtype()) == 2;
    };
    if (std::ranges::any_of(node.outputs(), isHalf)) use.misfit += 10;
    if (elements < kMostElements) uses.push_back(std::move(use));
  }
}

VARP varied(const Shape& shape) { return constant(tensorOf(direction(shape, 1), DType::Float32)); }

std::vector<Use> allUses() {
  std::vector<Use> uses{{Op::MulAdd, {}, {varied({4}), varied({}), varied({2, 1})}}};
  const NarrowWeight weight = packWeight(varied({4, 4}).read(), false, WeightFormat::Int8, 0);
  uses.push_back({Op::PackedMatMul, {{"transposed", true}}, {varied({2, 4}), weight.codes, weight.scales}});
  uses.push_back({Op::RandomNormal, {{"dtype", DType::Float32}, {"shape", Ints{2, 3}}}, {}});
  uses.push_back({Op::RandomPermutation, {{"count", 6}}, {}});
  for (int dtype = 0; dtype <= static_cast<int>(DType::Bool); ++dtype) {
    uses.push_back({Op::Cast, {{"dtype", dtype}}, {abs(varied({4})) * 100}});
  }
  for (const OpCase& row : allCases()) {
    const Trial trial(row);
    const VARPS variables = trial.variables(trial.values());
    const VARPS slots = trial.slots();
    Census census;
    census.walk(trial.call(variables), row.gradientOrder);
    census.walk(trial.call(slots), -1);
    for (size_t i = 0; i < slots.size(); ++i) slots[i].write(variables[i].read());
    addUses(census, uses);
  }
  std::ranges::stable_sort(uses, {}, &Use::misfit);
  return uses;
}

std::vector<Use> chosenUses() {
  constexpr size_t kMostTries = 40;
  const std::vector<Use> uses = allUses();
  std::map<std::string, std::vector<const Use*>> candidates;
  for (const Use& use : uses) {
    for (const auto& feature : featuresOf(use)) candidates[feature.first].push_back(&use);
  }
  std::vector<Use> chosen;
  for (auto& [feature, list] : candidates) {
    const auto shows = [&wanted = feature](const Use& use) {
      const Features features = featuresOf(use);
      return features.contains(wanted) && showsAttribute(use, features.at(wanted));
    };
    if (std::ranges::any_of(chosen, shows)) continue;
    list.resize(std::min(list.size(), kMostTries));
    const auto found = std::ranges::find_if(list, [&](const Use* use) { return shows(*use); });
    if (found == list.end()) std::cout << "no result depends on: " << feature << '\n' << std::flush;
    chosen.push_back(found != list.end() ? **found : *list[0]);
  }
  return chosen;
}

/// The ops that mean nothing on their own.
VARPS controlFlowOver(const VARP& x) {
  VARPS results = cond(sum(x) > 0, [&] { return VARPS{x * 2}; }, [&] { return VARPS{exp(x)}; });
  const auto add = [&](const VARPS& more) { results.insert(results.end(), more.begin(), more.end()); };
  add(whileLoop([](const VARPS& state) { return sum(abs(state[0])) < 50; },
                [](const VARPS& state) { return VARPS{concat({state[0], state[0] * 2}), sum(state[0])}; },
                {x}));
  add(scan([](const VARPS& state, const VARPS& row) { return VARPS{state[0] * 2 + row[0], state[0]}; },
           {zeros({2})}, {x}, /*reverse=*/true));
  const VARP weight = parameter(varied({2}).read(), "weight");
  add(grad(sum(x * weight * stopGradient(weight)), {weight}));
  return results;
}

}  // namespace

void writeFixture(const std::string& stem) {
  const VARP x = input({3, 2}, DType::Float32, "x");
  VARPS outputs = controlFlowOver(x);
  for (Use& use : chosenUses()) {
    for (VARP& operand : use.operands) operand = constant(operand.read());
    const RecordingScope recording;
    for (const VARP& output : applyAll(use.op, use.operands, use.attributes)) outputs.push_back(output);
  }
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i].setName(message(outputs[i].expr().opName(), ".", i));
  const auto model = Module::extract({x}, outputs);
  save(*model, stem + ".lz");

  TensorMap results{{"x", varied({3, 2}).read()}};
  for (const std::string mode : {"eval.", "training."}) {
    model->setIsTraining(mode == "training.");
    manualSeed(0);
    const std::vector<Tensor> values = read(model->forward(VARPS{constant(results.at("x"))}));
    for (size_t i = 0; i < values.size(); ++i) {
      const auto inEval = results.find("eval." + outputs[i].name());
      if (inEval != results.end() && inEval->second.toVector<double>() == values[i].toVector<double>())
        continue;
      results[mode + outputs[i].name()] = values[i];
    }
  }
  saveSafetensors(results, stem + ".safetensors");

  std::set<Op> stored{Op::CustomGradient, Op::CustomKernel};
  const Model saved = model->model();
  for (const Instruction& instruction : saved.eval.program.instructions) stored.insert(instruction.op);
  for (const OpInfo& info : allOps()) {
    if (info.opClass != OpClass::Internal && !stored.contains(info.op)) fail("the fixture lacks ", info.name);
  }
}

}  // namespace lz::test
