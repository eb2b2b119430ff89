// In a decoder, tokens meet only in causal attention, and know their place only from a count over the tokens.
// So a step is the model's own graph, with given positions for that count and a cache for each attention.
#include "express/decoding/decoding_program.hpp"

#include <algorithm>
#include <cmath>

#include "core/message.hpp"
#include "core/ops/cached_attention.hpp"
#include "core/passes/passes.hpp"
#include "core/passes/rewrite.hpp"
#include "express/execution/lowering.hpp"
#include "express/graph/node.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

/// With one more input, which stands for every count up to a free dimension.
Program withPositionsGiven(Program program) {
  const ValueId positions = program.addInput({DType::Int64, {kFree}});
  Rewriter rewriter(program);
  rewriter.run([&](const Instruction& instruction) {
    if (instruction.op != Op::Iota || instruction.attributes.operandCount() == 0) return true;
    rewriter.replace(instruction.outputs[0], positions);
    return false;
  });
  return removeDeadCode(std::move(program));
}

/// For each value, whether it is a constant 1, repeated and converted: what is left of a
/// padding mask when there is no padding.
std::vector<bool> allOnesOf(const Program& program) {
  std::vector<bool> allOnes;
  for (const Value& value : program.values)
    allOnes.push_back(value.constant && value.constant.count() == 1 && value.constant.item<double>() == 1);
  for (const Instruction& instruction : program.instructions) {
    const Op op = instruction.op;
    if (op == Op::Expand || op == Op::Cast || infoOf(op).opClass == OpClass::View)
      allOnes[instruction.outputs[0]] = allOnes[instruction.inputs[0]];
  }
  return allOnes;
}

void requireCacheable(const Program& program, const Instruction& attention, const std::vector<bool>& allOnes,
                      int64_t tokens) {
  const ValueIds& inputs = attention.inputs;
  if (!attention.attributes.flag("causal")) fail("its attention is not marked as causal");
  if (inputs.size() > 3 && !(allOnes[inputs[3]] && program.typeOf(inputs[3]).dtype == DType::Bool))
    fail("its attention has a mask of its own, or dropout in eval mode");
  const Type& query = program.typeOf(inputs[0]);
  const Type& key = program.typeOf(inputs[1]);
  const auto fits = [&](const Type& type) {
    return Type{DType::Float32, {1, kFree, tokens, kFree}}.accepts(type) && type.count() > 0;
  };
  if (!fits(query) || !fits(key) || program.typeOf(inputs[2]) != key || query.shape[1] % key.shape[1] != 0) {
    fail<ShapeError>("its queries, keys and values must be float32 [batch, heads, tokens, size], but are ",
                     query, ", ", key, " and ", program.typeOf(inputs[2]));
  }
}

Types addCaches(Program& program, int64_t tokens, int64_t capacity) {
  const std::vector<bool> allOnes = allOnesOf(program);
  Types caches;
  for (Instruction& instruction : program.instructions) {
    if (instruction.op != Op::Attention) continue;
    requireCacheable(program, instruction, allOnes, tokens);
    const Shape key = program.typeOf(instruction.inputs[1]).shape;
    const Type& type = caches.emplace_back(Type{DType::Float32, {2, key[1], capacity, key[3]}});
    const double scale = instruction.attributes.has("scale") ? instruction.attributes.real("scale")
                                                             : 1 / std::sqrt(static_cast<double>(key[3]));
    instruction.op = Op::CachedAttention;
    instruction.attributes = {{"scale", scale}};
    instruction.inputs.resize(CachedAttention::kPositions);
    instruction.inputs.push_back(program.inputs[DecodingProgram::kPositions]);
    instruction.inputs.push_back(program.addInput(type));
    instruction.outputs.push_back(program.addValue({type}));
    program.updates.push_back({instruction.inputs.back(), instruction.outputs.back()});
  }
  if (caches.empty()) fail("its graph has no attention op");
  return caches;
}

}  // namespace

int64_t vocabularyOf(const Model& model) {
  const Program& program = model.eval.program;
  for (size_t i = 0; i < model.inputNames.size(); ++i) {
    const Type& type = program.typeOf(program.inputs[i]);
    if (type.rank() != 2 || type.shape[1] != kFree ||
        (i == 0 ? !isInteger(type.dtype) : model.inputNames[i] != "attention_mask")) {
      fail("it takes \"", model.inputNames[i], "\": ", type,
           ", where a language model takes token ids [batch, tokens] of any length, and at most an "
           "\"attention_mask\" beside them");
    }
  }
  if (model.inputNames.empty() || program.outputs.empty()) fail("it has no inputs or no outputs");
  const Type& logits = program.typeOf(program.outputs[0]);
  if (logits.rank() != 3 || logits.shape[2] < 1 || !isFloating(logits.dtype)) {
    fail("it gives \"", model.outputNames[0], "\": ", logits, ", and not logits [batch, tokens, vocabulary]");
  }
  return logits.shape[2];
}

VARPS operandsForIds(const Model& model, const VARP& ids, const VARPS& slots) {
  const Program& program = model.eval.program;
  VARPS operands;
  for (size_t i = 0; i < model.inputNames.size(); ++i)
    operands.push_back(cast(i == 0 ? ids : onesLike(ids), program.typeOf(program.inputs[i]).dtype));
  operands.insert(operands.end(), slots.begin(), slots.end());
  return operands;
}

DecodingProgram decodingProgram(const Model& model, const Types& slots, int64_t tokens, int64_t capacity) {
  const int64_t vocabulary = vocabularyOf(model);
  VARPS inputs = {placeholder({DType::Int64, {1, tokens}}, false),
                  placeholder({DType::Int64, {tokens}}, false),
                  placeholder({DType::Float32, {vocabulary}}, false)};
  for (const Type& type : slots) inputs.push_back(placeholder(type, false));
  VARPS operands = operandsForIds(model, inputs[DecodingProgram::kIds],
                                  {inputs.begin() + DecodingProgram::kFirstSlot, inputs.end()});
  operands.push_back(inputs[DecodingProgram::kPositions]);
  const VARP logits = replay(withPositionsGiven(model.eval.program), operands)[0];

  Program program = programOver(inputs, {reshape(cast(logits, DType::Float32), {tokens * vocabulary})});
  for (size_t i = DecodingProgram::kFirstSlot; i < inputs.size(); ++i)
    program.values[program.inputs[i]].stable = true;
  Types caches = addCaches(program, tokens, capacity);
  if (tokens == 1) program.updates.push_back({program.inputs[DecodingProgram::kLogits], program.outputs[0]});
  program.outputs.clear();
  return {removeDeadCode(std::move(program)), std::move(caches)};
}

}  // namespace lz
