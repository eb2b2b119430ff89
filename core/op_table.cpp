#include "core/op_table.hpp"

#include <array>

#include "core/message.hpp"
#include "core/ops/families.hpp"
#include "core/ops/narrow.hpp"
#include "core/ops/quantized.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

struct Table {
  Table() {
    for (const auto family : {structureOps, controlFlowOps, elementwiseOps, reshapeOps, reductionOps,
                              normalizationOps, networkOps, arrayOps, narrowOps, quantizedOps}) {
      for (const OpInfo& row : family()) rows.push_back(row);
    }
    for (const OpInfo& row : rows) byOp[static_cast<size_t>(row.op)] = &row;
  }

  OpRows rows;
  std::array<const OpInfo*, static_cast<size_t>(Op::Count)> byOp{};
};

const Table& table() {
  static const auto* const instance = new Table;  // outlives the graphs in static objects
  return *instance;
}

}  // namespace

const OpInfo& infoOf(Op op) {
  const OpInfo* row = table().byOp[static_cast<size_t>(op)];
  if (row == nullptr) fail("op number ", static_cast<int>(op), " has no row in the op table");
  return *row;
}

std::optional<Op> opNamed(std::string_view name) {
  for (const OpInfo& row : table().rows) {
    if (row.name == name) return row.op;
  }
  return std::nullopt;
}

std::span<const OpInfo> allOps() { return table().rows; }

bool isRandom(Op op, const Attributes& attributes) {
  const auto test = infoOf(op).isRandom;
  return test != nullptr && test(attributes);
}

std::vector<Effect> effectsOf(Op op, const Attributes& attributes) {
  const auto effects = infoOf(op).effects;
  return effects != nullptr ? effects(attributes) : std::vector<Effect>();
}

Types inferTypes(Op op, const Attributes& attributes, std::span<const Type* const> inputs) {
  const OpInfo& info = infoOf(op);
  if (info.shapeRule == nullptr) fail("the op cannot be applied directly");
  const auto count = static_cast<int64_t>(inputs.size());
  if (count < info.minInputs) fail("it takes at least ", info.minInputs, " operands, not ", count);
  if (count > info.maxInputs) fail("it takes at most ", info.maxInputs, " operands, not ", count);
  Types types = info.shapeRule({attributes, inputs});
  if (types.empty()) fail("it has no result");
  for (const Type& type : types) validateShape(type.shape, true);
  return types;
}

void requireFloating(const Type& type, std::string_view role) {
  if (!isFloating(type.dtype))
    fail<TypeError>(role, " is ", type, " but must be floating-point; cast it first");
}

void requireSameDType(const Type& a, const Type& b) {
  if (a.dtype != b.dtype) fail<TypeError>(a, " and ", b, " differ in dtype; cast one of them");
}

Types sameAsInput(const Signature& in) { return {in[0]}; }

}  // namespace lz
