// Finds an op's converter, and gives its result the sharing and the changes in place that PyTorch would.
#include "formats/torch/converter_table.hpp"

#include <algorithm>
#include <array>

#include "formats/torch/torch_format.hpp"
#include "formats/torch/walk.hpp"

namespace lz::torch_reader {
namespace {

constexpr int kMostViewsOfViews = 256;

using RowsByOp = std::map<std::string, ConverterRow, std::less<>>;

RowsByOp indexed(std::initializer_list<ConverterRows (*)()> families) {
  RowsByOp rows;
  for (const auto family : families) {
    for (const ConverterRow& row : family()) {
      for (size_t start = 0, end = 0; start < row.ops.size(); start = end + 1) {
        end = std::min(row.ops.find(' ', start), row.ops.size());
        const std::string_view op = row.ops.substr(start, end - start);
        rows.emplace(message(op.find("::") == std::string_view::npos ? "aten::" : "", op), row);
      }
    }
  }
  return rows;
}

const RowsByOp& tensorRows() {
  static const RowsByOp rows = indexed(
      {elementwiseConverters, reductionConverters, shapeConverters, joiningConverters, creationConverters,
       indexingConverters, productConverters, layerConverters, windowConverters, sequenceConverters,
       lossConverters, propertyConverters, containerConverters, controlFlowConverters});
  return rows;
}

const RowsByOp& pythonRows() {
  static const RowsByOp rows = indexed({pythonConverters});
  return rows;
}

struct Match {
  const ConverterRow* row = nullptr;
  bool isInPlace = false;
  bool isCopy = false;
};

Match matchIn(const RowsByOp& rows, std::string_view op) {
  const auto without = [&](std::string_view suffix) -> const ConverterRow* {
    const auto found = op.ends_with(suffix) ? rows.find(op.substr(0, op.size() - suffix.size())) : rows.end();
    return found == rows.end() ? nullptr : &found->second;
  };
  constexpr std::array<std::string_view, 3> kAugmented = {"aten::__iand__", "aten::__ior__",
                                                          "aten::__ixor__"};
  if (const ConverterRow* row = without("")) return {row, std::ranges::count(kAugmented, op) > 0};
  if (const ConverterRow* row = without("_")) return {.row = row, .isInPlace = true};
  const ConverterRow* row = without("_copy");
  return {.row = row != nullptr && row->sharing != Sharing::None ? row : nullptr, .isCopy = true};
}

Value resultOf(const ConverterRow& row, const Call& call) {
  if (const auto* unary = std::get_if<ConverterRow::Unary>(&row.convert)) return (*unary)(call.self());
  if (const auto* binary = std::get_if<ConverterRow::Binary>(&row.convert))
    return promotedCall(call, *binary);
  if (const auto* single = std::get_if<0>(&row.convert)) return (*single)(call);
  return std::get<1>(row.convert)(call);
}

/// The call without its first argument, and with the others as they are now. All parts of a result share it.
std::shared_ptr<const Call> settingsOf(Call call) {
  call.arguments[0] = {};
  for (Value& setting : call.arguments) setting = setting.copy();
  return std::make_shared<const Call>(std::move(call));
}

/// Makes `result`, which is the converter's result or the item `part` of it, a view of `base`.
void makeView(const ConverterRow& row, const ObjectPtr& base, const std::shared_ptr<const Call>& settings,
              const Value& result, std::optional<size_t> part) {
  if (base->depth >= kMostViewsOfViews)
    fail<FileError>("views of views pass the limit of ", kMostViewsOfViews);
  const auto take = [&row, settings, part](const VARP& whole) {
    const Value taken = resultOf(row, settings->on(whole));
    return (part ? taken.items().at(*part) : taken).variable();
  };
  const auto putBack = [&row, settings, take](const VARP& whole, const VARP& contents) {
    if (row.sharing != Sharing::View) return reshapedLike(contents, whole);
    if (row.putBack != nullptr) return row.putBack(settings->on(whole), contents);
    return withViewReplaced(whole, take, contents);
  };
  Object& object = *result.object;
  const bool keepsRows =
      row.putBack != nullptr && settings->integer("dim", 0) == 0 && settings->integer("step", 1) == 1;
  object.isContiguous =
      base->isContiguous && (row.sharing != Sharing::View || keepsRows || object.tensor.isSame(base->tensor));
  object.startsWithStorage =
      base->startsWithStorage && (row.sharing != Sharing::View || object.tensor.isSame(base->tensor));
  object.depth = base->depth + 1;
  object.view = {base, take, putBack, base->tensor};
}

void share(const ConverterRow& row, const Call& call, const Value& result) {
  if (row.sharing == Sharing::None || call[0].tag != Tag::Tensor || result.isStack()) return;
  if (row.sharing == Sharing::ReshapeOrCopy && !call[0].object->isContiguous) return;
  const std::shared_ptr<const Call> settings = settingsOf(call);
  if (result.tag == Tag::Tensor) return makeView(row, call[0].object, settings, result, {});
  for (size_t i = 0; i < result.items().size(); ++i)
    makeView(row, call[0].object, settings, result.items()[i], i);
}

}  // namespace

bool hasConverter(std::string_view op) {
  return matchIn(tensorRows(), op).row != nullptr || matchIn(pythonRows(), op).row != nullptr;
}

Value runConverter(const Call& call) {
  const auto isTensor = [](const Value& value) { return value.tag == Tag::Tensor; };
  Match match;
  if (std::ranges::none_of(call.arguments, isTensor)) match = matchIn(pythonRows(), call.node->op);
  if (match.row == nullptr) match = matchIn(tensorRows(), call.node->op);
  if (match.row == nullptr) fail<TypeError>("it is supported for numbers and lists, but not for tensors");
  const ConverterRow& row = *match.row;
  Value result = resultOf(row, call);

  const Value& target = match.isInPlace ? call[0] : call["out"];
  if (!target.object) {
    if (!match.isCopy) share(row, call, result);
    return result;
  }
  if (target.tag != result.tag) fail<TypeError>("it cannot change ", target.description(), " in place");
  if (isTensor(target)) result = cast(result.variable(), target.variable().dtype());
  // Such as `unsqueeze_`, which changes how one tensor sees its elements and leaves them as they are.
  if (row.sharing != Sharing::None) target.object->view.reset();
  call.walk->changes.assign(target, result);
  return target;
}

VARP promotedCall(const Call& n, ConverterRow::Binary function) {
  const DType dtype = resultDType({n[0], n[1]});
  // A number keeps its digits beside a tensor of 16 bits.
  if (n[1].tag == Tag::Number) return function(n.as(0, dtype), n[1].number);
  return function(n.as(0, dtype), n.as(1, dtype));
}

VARP expandedLike(const VARP& x, const VARP& model) {
  const Shape shape = declaredType(model).shape;
  if (isFixed(shape) && declaredType(x).shape == shape) return x;
  const Ints extra = allAxes(std::max(x.rank() - model.rank(), 0));
  return expanded(extra.empty() ? x : squeeze(x, extra), {sizesOf(model, 0, model.rank())});
}

VARP reshapedLike(const VARP& x, const VARP& model) { return reshaped(x, {sizesOf(model, 0, model.rank())}); }

VARP withViewReplaced(const VARP& whole, const std::function<VARP(const VARP&)>& view, const VARP& contents) {
  const VARP elements = flatten(whole);
  const VARP positions = view(reshapedLike(positionsAlong(elements, 0), whole));
  return reshapedLike(indexPut(elements, {positions}, contents), whole);
}

}  // namespace lz::torch_reader

namespace lz {

std::map<std::string, std::string> builtInTorchOps() {
  std::map<std::string, std::string> ops;
  for (const auto& [op, row] : torch_reader::pythonRows()) ops[op] = "not for tensors";
  for (const auto& [op, row] : torch_reader::tensorRows()) ops[op] = row.note;
  return ops;
}

}  // namespace lz
