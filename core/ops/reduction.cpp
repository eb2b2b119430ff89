// Reductions, and the softmaxes that are built from them.
#include "core/ops/reduction.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "core/ops/families.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

Types reductionTypes(const Signature& in) {
  const bool keepDims = in.attributes.flag("keep_dims");
  const Ints& given = in.attributes.ints("axes");
  if (std::count(given.begin(), given.end(), kUnknown) > 0 && given.size() <= in[0].shape.size()) {
    return {{in[0].dtype, Shape(in[0].shape.size() - (keepDims ? 0 : given.size()), kFree)}};
  }
  if (keepDims) return {{in[0].dtype, keptShape(in.attributes, in[0].shape)}};
  const Ints axes = reducedAxes(in.attributes, in[0].rank());
  Shape shape;
  for (int axis = 0; axis < in[0].rank(); ++axis) {
    if (std::find(axes.begin(), axes.end(), axis) == axes.end()) shape.push_back(in[0].shape[axis]);
  }
  return {{in[0].dtype, shape}};
}

Types floatingReductionTypes(const Signature& in) {
  requireFloating(in[0], "the input");
  return reductionTypes(in);
}

Types softmaxTypes(const Signature& in) {
  requireFloating(in[0], "the input");
  normalizeAxis(in.attributes.integer("axis"), std::max(in[0].rank(), 1));
  return {in[0]};
}

}  // namespace

Ints reducedAxes(const Attributes& attributes, int rank) {
  const Ints& axes = attributes.ints("axes");
  // As in PyTorch, a scalar can be reduced along axis 0 or -1.
  if (axes.empty() || (rank == 0 && normalizeAxes(axes, 1).size() == 1)) return allAxes(rank);
  return normalizeAxes(axes, rank);
}

Shape keptShape(const Attributes& attributes, Shape shape) {
  for (const int64_t axis : reducedAxes(attributes, static_cast<int>(shape.size()))) shape[axis] = 1;
  return shape;
}

OpRows reductionOps() {
  using enum OpClass;
  return {
      {Op::Sum, "sum", Reduction, 1, 1, reductionTypes},
      {Op::Prod, "prod", Reduction, 1, 1, reductionTypes},
      {Op::Max, "amax", Reduction, 1, 1, reductionTypes},
      {Op::Min, "amin", Reduction, 1, 1, reductionTypes},
      {Op::Mean, "mean", Composite, 1, 1, floatingReductionTypes},
      {Op::Variance, "variance", Composite, 1, 1, floatingReductionTypes},
      {Op::Softmax, "softmax", Composite, 1, 1, softmaxTypes},
      {Op::LogSoftmax, "logSoftmax", Composite, 1, 1, softmaxTypes},
  };
}

}  // namespace lz
