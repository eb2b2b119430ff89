// Rows for the ops that index, sort and scan, and for those whose shapes depend on data.
#include <cmath>
#include <numeric>

#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/ordering.hpp"
#include "tests/ops/naive.hpp"

namespace lz::test {
namespace {

int64_t positionOf(double index, int64_t size) { return (static_cast<int64_t>(index) + size) % size; }

/// Calls `visit(index in the result of take, index in x)`.
Shape forEachTaken(const Shape& x, const Array& indices, int64_t axis,
                   const std::function<void(const Ints&, const Ints&)>& visit) {
  Shape shape = x;
  shape.insert(shape.erase(shape.begin() + axis), indices.shape.begin(), indices.shape.end());
  forEachIndex(shape, [&](const Ints& index) {
    Ints source = index;
    const auto first = source.begin() + axis;
    const int64_t position = positionOf(indices[Ints(first, first + indices.rank())], x[axis]);
    source.insert(source.erase(first, first + indices.rank()), position);
    visit(index, source);
  });
  return shape;
}

Array taken(const Array& x, const Array& indices, int64_t axis) {
  Array y;
  y.shape = forEachTaken(x.shape, indices, axis,
                         [&](const Ints&, const Ints& source) { y.values.push_back(x[source]); });
  return y;
}

Array gathered(const Array& x, int64_t axis, const Array& indices) {
  return rearranged(x, indices.shape, [&](const Ints& i) {
    return withPosition(i, axis, positionOf(indices[i], sizeOf(x, axis)));
  });
}

Array scattered(const Arrays& in, int64_t axis, ScatterReduction reduction, bool includeSelf) {
  Array y = in[0];
  Array counts = Array::filled(y.shape, includeSelf ? 1 : 0);
  forEachIndex(in[1].shape, [&](const Ints& index) {
    const Ints target = withPosition(index, axis, positionOf(in[1][index], y.shape[axis]));
    const double count = ++counts[target];
    const double old = y[target];
    const double update = in[2][index];
    const Numbers byReduction{update,
                              old + update,
                              old * update,
                              std::max(old, update),
                              std::min(old, update),
                              old + (update - old) / count};
    y[target] = count == 1 ? update : byReduction[static_cast<int>(reduction)];
  });
  return y;
}

void addLookups(OpCases& rows) {
  for (const int64_t axis : {0, 1, 2}) {
    for (const Shape& shape : {Shape{}, {7}, {2, 3}, {0}}) {
      rows.push_back({"take/" + label(shape) + "_along_" + label(Ints{axis}),
                      {reals({4, 5, 6}), integers(shape, -4, 4)},
                      [=](const VARPS& x) { return take(x[0], x[1], axis); },
                      [=](const Arrays& x) { return taken(x[0], x[1], axis); }});
    }
    rows.push_back({"indexAdd/along_" + label(Ints{axis}),
                    {reals({4, 5, 6}), integers({9}, -4, 4), reals(withPosition({4, 5, 6}, axis, 9))},
                    [=](const VARPS& x) { return indexAdd(x[0], axis, x[1], x[2]); },
                    [=](const Arrays& x) {
                      Array y = x[0];
                      forEachTaken(y.shape, x[1], axis,
                                   [&](const Ints& from, const Ints& to) { y[to] += x[2][from]; });
                      return y;
                    }});
    rows.push_back({"gather/along_" + label(Ints{axis}),
                    {reals({4, 5, 6}), integers(withPosition({3, 5, 4}, axis, 9), -4, 4)},
                    [=](const VARPS& x) { return gather(x[0], axis, x[1]); },
                    [=](const Arrays& x) { return gathered(x[0], axis, x[1]); }});
  }
  for (const DType dtype : {DType::Bool, DType::BFloat16, DType::Int32}) {
    rows.push_back({"take/" + label(dtype),
                    {anyOf({5, 3}, dtype), integers({4, 3}, 0, 3, DType::UInt8)},
                    [](const VARPS& x) { return VARPS{take(x[0], x[1]), gather(x[0], 1, x[1])}; },
                    [](const Arrays& x) { return Arrays{taken(x[0], x[1], 0), gathered(x[0], 1, x[1])}; }});
  }
  rows.push_back({"gather/large",
                  {reals({130, 101}), integers({150, 101}, 0, 130)},
                  [](const VARPS& x) { return gather(x[0], 0, x[1]); },
                  [](const Arrays& x) { return gathered(x[0], 0, x[1]); },
                  1});
  rows.push_back({"embedding/large",
                  {integers({8, 50}, 0, 300), reals({300, 67})},
                  [](const VARPS& x) { return embedding(x[0], x[1]); },
                  [](const Arrays& x) { return taken(x[1], x[0], 0); },
                  1});
  rows.push_back({"embedding/padding",
                  {integers({2, 3}, 0, 3), reals({4, 5})},
                  [](const VARPS& x) { return embedding(x[0], x[1], -1); },
                  [](const Arrays& x) { return taken(x[1], x[0], 0); }});
  rows.push_back({"oneHot/matrix",
                  {integers({2, 3}, 0, 4)},
                  [](const VARPS& x) { return oneHot(x[0], 4); },
                  [](const Arrays& x) {
                    return Array::generate({2, 3, 4}, [&](const Ints& i) {
                      return positionOf(x[0][{i[0], i[1]}], 4) == i[2] ? 1 : 0;
                    });
                  }});
  rows.push_back({"maskedFill/broadcast",
                  {reals({3, 5}), bools({5})},
                  [](const VARPS& x) { return maskedFill(x[0], x[1], -kInfinity); },
                  [](const Arrays& x) {
                    return broadcastMap(x, [](const Numbers& v) { return v[1] != 0 ? -kInfinity : v[0]; });
                  }});
}

void addScatter(OpCases& rows, const std::string& variant, const std::vector<Input>& inputs, int64_t axis,
                ScatterReduction reduction, bool includeSelf = true) {
  rows.push_back({"scatter/" + variant + "_reduction" +
                      label(Ints{static_cast<int64_t>(reduction), includeSelf ? 1 : 0}),
                  inputs,
                  [=](const VARPS& x) { return scatter(x[0], axis, x[1], x[2], reduction, includeSelf); },
                  [=](const Arrays& x) { return scattered(x, axis, reduction, includeSelf); }});
}

void addScatters(OpCases& rows) {
  using enum ScatterReduction;
  for (const ScatterReduction reduction : {Sum, Prod, Max, Min, Mean}) {
    for (const bool includeSelf : {true, false}) {
      addScatter(rows, "rows", {reals({4, 5}), integers({6, 3}, -4, 4), reals({7, 4})}, 0, reduction,
                 includeSelf);
      if (reduction == Mean) continue;
      addScatter(rows, "int32",
                 {anyOf({3, 5}, DType::Int32), integers({3, 4}, 0, 5), anyOf({3, 4}, DType::Int32)}, 1,
                 reduction, includeSelf);
    }
  }
  const Input distinct = given({2, 2}, {2, 0, -1, 1}, DType::Int64);
  addScatter(rows, "distinct", {reals({3, 4}), distinct, reals({2, 2})}, 1, Replace);
  addScatter(rows, "scalar", {reals({3, 4}), distinct, reals({})}, 1, Replace);
  addScatter(rows, "last_wins", {anyOf({3}, DType::Int8), integers({9}, 0, 3), anyOf({9}, DType::Int8)}, 0,
             Replace);
  addScatter(rows, "zeros",
             {reals({2}), given({5}, {0, 0, 1, 1, 1}, DType::Int64), given({5}, {0, 2, 0, 0, 3})}, 0, Prod);
  rows.back().gradientOrder = 1;
}

using Entries = std::function<std::vector<IndexEntry>(const VARPS&)>;
using Source = std::function<Ints(const Arrays&, const Ints&)>;

/// Reads, replaces and accumulates through one index on a [3, 4, 5] input. `source` never repeats an element.
void addIndex(OpCases& rows, const std::string& variant, std::vector<Input> operands, const Entries& entries,
              const Shape& shape, const Source& source) {
  operands.insert(operands.begin(), reals({3, 4, 5}));
  rows.push_back({"index/" + variant, operands, [=](const VARPS& x) { return index(x[0], entries(x)); },
                  [=](const Arrays& x) {
                    return rearranged(x[0], shape, [&](const Ints& i) { return source(x, i); });
                  }});
  operands.push_back(reals(shape.empty() ? shape : withPosition(shape, 0, 1)));
  for (const bool accumulate : {false, true}) {
    rows.push_back({"indexPut/" + variant + (accumulate ? "_accumulate" : ""), operands,
                    [=](const VARPS& x) { return indexPut(x[0], entries(x), x.back(), accumulate); },
                    [=](const Arrays& x) {
                      Array y = x[0];
                      forEachIndex(shape, [&](const Ints& i) {
                        y[source(x, i)] = x.back()[i] + (accumulate ? x[0][source(x, i)] : 0);
                      });
                      return y;
                    }});
  }
}

void addIndices(OpCases& rows) {
  using List = std::vector<IndexEntry>;
  const Input pair = given({2}, {-1, 0}, DType::Int64);
  const Input column = given({3, 1}, {1, 2, 0}, DType::Int32);
  addIndex(
      rows, "integers", {}, [](const VARPS&) { return List{1, -1, 2}; }, {},
      [](const Arrays&, const Ints&) { return Ints{1, 3, 2}; });
  addIndex(
      rows, "basic", {},
      [](const VARPS&) { return List{NewAxis{}, Slice{.start = 1}, Ellipsis{}, Slice{.step = -2}}; },
      {1, 2, 4, 3}, [](const Arrays&, const Ints& i) { return Ints{i[1] + 1, i[2], 4 - 2 * i[3]}; });
  addIndex(
      rows, "adjacent", {column, pair}, [](const VARPS& x) { return List{Slice{.stop = 2}, x[1], x[2]}; },
      {2, 3, 2}, [](const Arrays&, const Ints& i) { return Ints{i[0], (i[1] + 1) % 3, 4 - 4 * i[2]}; });
  addIndex(
      rows, "apart", {column, pair}, [](const VARPS& x) { return List{x[1], Slice{}, x[2]}; }, {3, 2, 4},
      [](const Arrays&, const Ints& i) { return Ints{(i[0] + 1) % 3, i[2], 4 - 4 * i[1]}; });
  addIndex(
      rows, "integer_apart", {pair}, [](const VARPS& x) { return List{2, Slice{}, x[1]}; }, {2, 4},
      [](const Arrays&, const Ints& i) { return Ints{2, i[1], 4 - 4 * i[0]}; });
  Numbers mask(12);
  mask[1] = mask[6] = mask[11] = 1;
  addIndex(
      rows, "mask", {given({3, 4}, mask, DType::Bool)}, [](const VARPS& x) { return List{x[1]}; }, {3, 5},
      [](const Arrays&, const Ints& i) { return Ints{i[0], i[0] + 1, i[1]}; });
  rows.push_back({"indexPut/whole_mask",
                  {reals({3, 5}), bools({3, 5}), reals({})},
                  [](const VARPS& x) { return indexPut(x[0], {x[1]}, x[2]); },
                  [](const Arrays& x) {
                    return broadcastMap(x, [](const Numbers& v) { return v[1] != 0 ? v[2] : v[0]; });
                  }});
}

void addDataDependent(OpCases& rows) {
  for (const Shape& shape : {Shape{}, {9}, {3, 1, 4}, {0, 2}, {2, 0}}) {
    rows.push_back({"nonzero/" + label(shape),
                    {integers(shape, -1, 2)},
                    [](const VARPS& x) { return nonzero(x[0]); },
                    [](const Arrays& x) {
                      Array found{{0, x[0].rank()}, {}};
                      forEachIndex(x[0].shape, [&](const Ints& index) {
                        if (x[0][index] == 0) return;
                        found.values.insert(found.values.end(), index.begin(), index.end());
                        ++found.shape[0];
                      });
                      return found;
                    }});
  }
  rows.push_back({"maskedSelect/broadcast",
                  {reals({2, 3}), given({3}, {1, 0, 1}, DType::Bool)},
                  [](const VARPS& x) { return maskedSelect(x[0], x[1]); },
                  [](const Arrays& x) {
                    const Numbers& v = x[0].values;
                    return Array{{4}, {v[0], v[2], v[3], v[5]}};
                  }});
  const auto addUnique = [&](const std::string& variant, const Input& input, std::optional<int64_t> axis,
                             bool sorted, const Arrays& expected) {
    rows.push_back({"unique/" + variant,
                    {input},
                    [=](const VARPS& x) {
                      const UniqueResult found = unique(x[0], axis, sorted);
                      return VARPS{found.values, found.indices, found.inverse, found.counts};
                    },
                    [=](const Arrays&) { return expected; },
                    0});
  };
  const Input repeating = given({2, 3}, {5, -1, 5, 2, -1, 5});
  addUnique("sorted", repeating, {}, true,
            {{{3}, {-1, 2, 5}}, {{3}, {1, 3, 0}}, {{6}, {2, 0, 2, 1, 0, 2}}, {{3}, {2, 1, 3}}});
  addUnique("in_order", repeating, {}, false,
            {{{3}, {5, -1, 2}}, {{3}, {0, 1, 3}}, {{6}, {0, 1, 0, 2, 1, 0}}, {{3}, {3, 2, 1}}});
  addUnique("columns", given({2, 3}, {1, 1, 1, 4, 3, 4}, DType::Int8), 1, true,
            {{{2, 2}, {1, 1, 3, 4}}, {{2}, {1, 0}}, {{3}, {1, 0, 1}}, {{2}, {1, 2}}});
  addUnique("empty", reals({0}), {}, true, Arrays(4, Array::filled({0})));
  rows.push_back(
      {"nms/chain",
       {given({4, 4}, {0, 0, 4, 4, 5, 4, 1, 0, 2, 0, 6, 4, 9, 9, 10, 10}), given({4}, {0.9, 0.8, 0.7, 0.95})},
       [](const VARPS& x) { return VARPS{nms(x[0], x[1], 0.5), nms(x[0], x[1], 0.7, 3)}; },
       [](const Arrays&) { return Arrays{{{3}, {3, 0, 2}}, {{3}, {3, 0, 1}}}; },
       0});
}

Numbers orderOf(const Numbers& line, bool descending) {
  const auto isBelow = [](double a, double b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
  Numbers order(line.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](double i, double j) {
    const double a = line[static_cast<size_t>(i)];
    const double b = line[static_cast<size_t>(j)];
    return descending ? isBelow(b, a) : isBelow(a, b);
  });
  return order;
}

void addOrdering(OpCases& rows, const Input& input, int64_t axis, int64_t k, int gradientOrder) {
  for (const bool descending : {false, true}) {
    const std::string variant =
        label(input.dtype) + "_" + label(input.shape) + "_" + label(Ints{axis, descending ? 1 : 0});
    const auto first = [=](const Array& x, int64_t count) {
      const Array order =
          alongAxis(x, axis, count, [=](const Numbers& line) { return orderOf(line, descending); });
      return Arrays{gathered(x, axis, order), order};
    };
    const auto both = [](const ValuesAndIndices& found) { return VARPS{found.values, found.indices}; };
    rows.push_back({"sort/" + variant,
                    {input},
                    [=](const VARPS& x) { return both(sort(x[0], axis, descending)); },
                    [=](const Arrays& x) { return first(x[0], sizeOf(x[0], axis)); },
                    gradientOrder});
    rows.push_back({"topk/" + variant,
                    {input},
                    [=](const VARPS& x) { return both(topk(x[0], k, axis, descending)); },
                    [=](const Arrays& x) { return first(x[0], k); },
                    gradientOrder});
    rows.push_back(
        {(descending ? "maxAlong/" : "minAlong/") + variant,
         {input},
         [=](const VARPS& x) { return both((descending ? maxAlong : minAlong)(x[0], axis, true)); },
         [=](const Arrays& x) {
           const double worst = descending ? kNan : -kInfinity;
           const Array order = first(mapped(x[0], [=](double v) { return std::isnan(v) ? worst : v; }), 1)[1];
           return Arrays{gathered(x[0], axis, order), order};
         },
         gradientOrder});
  }
}

void addOrderings(OpCases& rows) {
  for (const int64_t axis : {0, 1, -1}) addOrdering(rows, reals({4, 5, 19}), axis, 3, 2);
  for (const DType dtype : allDTypes()) addOrdering(rows, anyOf({2, 70}, dtype), 1, 2, 0);
  addOrdering(rows, reals({7, 3001}), 1, 40, 0);
  addOrdering(rows, reals({17, 300}), 0, 1, 0);
  addOrdering(rows, integers({50}, -0x1p63, 0x1p63), 0, 20, 0);
  addOrdering(rows, integers({50}, 0, 0x1p64, DType::UInt64), 0, 0, 0);
  addOrdering(rows, given({7}, {0, -0.0, kInfinity, kNan, -1, -kNan, 0}), 0, 3, 0);
  Numbers withNans(40, 1);
  withNans[0] = withNans[21] = withNans[22] = kNan;
  withNans[39] = 0;
  addOrdering(rows, given({40}, withNans), 0, 2, 0);
  addOrdering(rows, reals({0, 3}), 1, 2, 2);
  rows.push_back({"argmax/flat",
                  {given({2, 3}, {1, 7, -4, 7, -4, 0})},
                  [](const VARPS& x) { return VARPS{argmax(x[0]), argmin(x[0], {}, true), argmax(x[0], 0)}; },
                  [](const Arrays&) { return Arrays{{{}, {1}}, {{1, 1}, {2}}, {{3}, {1, 0, 1}}}; }});
  rows.push_back({"topkBy/operand",
                  {given({4}, {1, 7, -4, 3}), given({1}, {2}, DType::Int32)},
                  [](const VARPS& x) { return topkBy(x[0], x[1]).indices; },
                  [](const Arrays&) { return Array{{2}, {1, 3}}; }});
}

void addScan(OpCases& rows, const Input& input, int64_t axis, CumulativeOptions options) {
  for (const bool product : {false, true}) {
    rows.push_back({(product ? "cumprod/" : "cumsum/") + label(input.shape) + "_" +
                        label(Ints{axis, options.exclusive ? 1 : 0, options.reverse ? 1 : 0}),
                    {input},
                    [=](const VARPS& x) { return (product ? cumprod : cumsum)(x[0], axis, options); },
                    [=](const Arrays& x) {
                      return alongAxis(x[0], axis, sizeOf(x[0], axis), [=](Numbers line) {
                        double running = product ? 1 : 0;
                        for (size_t i = 0; i < line.size(); ++i) {
                          double& element = line[options.reverse ? line.size() - 1 - i : i];
                          const double before = running;
                          running = product ? running * element : running + element;
                          element = options.exclusive ? before : running;
                        }
                        return line;
                      });
                    }});
  }
}

void addScans(OpCases& rows) {
  for (const int64_t axis : {0, -1}) {
    for (const CumulativeOptions options :
         {CumulativeOptions{}, {true, false}, {false, true}, {true, true}}) {
      addScan(rows, reals({4, 7}), axis, options);
    }
  }
  addScan(rows, reals({2, 9, 301}, 0.5, 1.5), 1, {});
  addScan(rows, given({6}, {2, 0, 3, -1, 0, 4}), 0, {});
  addScan(rows, integers({8}, -99, 100, DType::Int8), 0, {});
  addScan(rows, reals({3, 0}), 1, {true, false});
}

}  // namespace

OpCases indexingCases() {
  OpCases rows;
  addLookups(rows);
  addScatters(rows);
  addIndices(rows);
  addDataDependent(rows);
  addOrderings(rows);
  addScans(rows);
  return rows;
}

}  // namespace lz::test
