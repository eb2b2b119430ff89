// Each op's gradient and decomposition. The rows stand in express/ops/, beside the op functions.
#pragma once

#include <vector>

#include "core/op_table.hpp"
#include "lazulite/varp.hpp"

namespace lz {

/// One for each input, or fewer; an empty VARP means none. The caller undoes broadcasting and casts each to
/// its input's dtype. Gradients are lazy, so one that nobody needs costs only its nodes.
using Gradients = VARPS;

/// Rules see values only, so every shape is fixed and every attribute known.
struct OpRules {
  Op op = Op::Count;
  /// For an op whose first output is the only differentiable one.
  Gradients (*gradient)(const Expr& node, const VARP& dy) = nullptr;
  /// The outputs of a composite or staged op, built from other ops. A random op's key is its last input.
  /// A composite op without a gradient rule is differentiated through this.
  VARPS (*decompose)(const VARPS& inputs, const Attributes& attributes) = nullptr;
  /// For an op with several differentiable outputs. An output that no gradient reaches has an empty VARP.
  Gradients (*gradientOfAll)(const Expr& node, const VARPS& dys) = nullptr;
};

const OpRules& rulesOf(Op op);

/// The rule of an op that is constant wherever it is continuous.
Gradients zeroGradient(const Expr& node, const VARP& dy);

/// Applies a random op with a given key: for decompositions, which must not draw a new one.
VARPS applyWithKey(Op op, const VARPS& operands, const Attributes& attributes, const VARP& key);

/// Sums `x` over the axes along which `shape` was broadcast.
VARP sumToShape(const VARP& x, const Shape& shape);

using RuleRows = std::vector<OpRules>;

RuleRows structureRules();
RuleRows controlFlowRules();
RuleRows customOpRules();
RuleRows unaryRules();
RuleRows binaryRules();
RuleRows selectionRules();
RuleRows reshapeRules();
RuleRows reductionRules();
RuleRows normalizationRules();
/// Contractions, pooling, resampling and recurrences.
RuleRows networkRules();
/// Movement, indexing, ordering and random ops, activations and losses.
RuleRows arrayRules();

}  // namespace lz
