// Converters of the ops that ask about a tensor, or change its dtype, its device or what it shares.
#include "formats/torch/converter_table.hpp"
#include "formats/torch/converters/containers.hpp"
#include "lazulite/grad.hpp"

namespace lz::torch_reader {
namespace {

Value sizeAlong(const Call& n) {
  const VARP x = n.self();
  const auto along = [&](int axis) {
    return extentOf(x, axis) == kFree ? Value::ofNumber(sizeOf(x, axis)) : Value::ofNumber(extentOf(x, axis));
  };
  if (n.has(1)) return along(n.axis(1));
  Values sizes;
  for (int axis = 0; axis < x.rank(); ++axis) sizes.push_back(along(axis));
  return Value::ofItems(sizes);
}

Value elementCountOf(const Call& n) {
  VARP count = scalar(1);
  for (int axis = 0; axis < n.self().rank(); ++axis) count = count * sizeOf(n.self(), axis);
  return Value::ofNumber(count);
}

Value converted(const Call& n) {
  const VARP x = n.self();
  const DType dtype = n.has("other") ? n.tensor("other").dtype() : n.dtype(x.dtype());
  return dtype == x.dtype() && !n.flag("copy") && n.node->op != "aten::_to_copy" ? n[0] : cast(x, dtype);
}

template <DType To>
Value asNumber(const Call& n) {
  if (n[0].tag != Tag::Text) return Value::ofNumber(cast(n.self(), To));
  // Scripts spell the numbers that have no literal as `float("inf")`.
  return Value::ofNumber(cast(scalar(std::stod(n[0].text), DType::Float64), To));
}

Value listed(const Call& n) {
  Values numbers;
  if (n.self().rank() != 1) fail<TypeError>("only vectors are supported");
  if (extentOf(n.self(), 0) > kMostListItems)
    fail<ShapeError>("it gives more items than the limit of ", kMostListItems);
  for (const VARP& element : unbind(n.self())) numbers.push_back(Value::ofNumber(element));
  return Value::ofItems(numbers);
}

}  // namespace

ConverterRows propertyConverters() {
  return {
      {"size sym_size", sizeAlong},
      {"dim", [](const Call& n) { return Value::ofNumber(n.self().rank()); }},
      {"numel sym_numel", elementCountOf},
      {"_shape_as_tensor", shapeOf},
      {"prim::dtype", [](const Call& n) { return Value::ofNumber(codeOfDType(n.self().dtype())); }},
      {"is_floating_point", [](const Call& n) { return Value::ofNumber(isFloating(n.self().dtype())); }},
      {"prim::device device prim::type", [](const Call&) { return Value::ofText("cpu"); }},
      {"prim::layout", [](const Call&) { return Value::ofNumber(0); }},
      // With these answers, scripts take their plain paths.
      {"prim::is_cpu is_grad_enabled prim::requires_grad", [](const Call&) { return Value::ofNumber(true); }},
      {"prim::is_cuda prim::is_nested prim::is_sparse prim::is_quantized prim::is_meta prim::is_mkldnn "
       "is_complex is_autocast_enabled is_autocast_cpu_enabled has_torch_function",
       [](const Call&) { return Value::ofNumber(false); }},

      {"item _local_scalar_dense ScalarImplicit", [](const Call& n) { return Value::ofNumber(n.self()); }},
      {"Int IntImplicit sym_int", asNumber<DType::Int64>},
      {"Float FloatImplicit sym_float", asNumber<DType::Float64>},
      {"Bool is_nonzero", asNumber<DType::Bool>},
      {"prim::tolist", listed, "for vectors of a fixed length"},
      {"prim::NumToTensor", [](const Call& n) { return n.self(); }},

      {"to _to_copy type_as", converted},
      {"clone lift_fresh_copy", [](const Call& n) { return n.self(); }},
      {"alias lift_fresh cpu cuda resolve_conj resolve_neg positive requires_grad_",
       [](const Call& n) { return n[0]; }},
      {"contiguous",
       [](const Call& n) { return n[0].object && n[0].object->isContiguous ? n[0] : n.self(); }},
      {"is_contiguous",
       [](const Call& n) { return Value::ofNumber(!n[0].object || n[0].object->isContiguous); }},
      {"detach prim::data", stopGradient, {}, Sharing::Reshape},
      {"copy", [](const Call& n) { return expandedLike(n.as(1, n.self().dtype()), n.self()); }},
  };
}

}  // namespace lz::torch_reader
