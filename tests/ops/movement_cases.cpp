// Rows for the ops that create, reshape, cut, join and pad.
#include "express/apply.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reshape.hpp"
#include "tests/ops/naive.hpp"

namespace lz::test {
namespace {

using Op1 = std::function<VARP(const VARP&)>;

/// One dtype of each element size.
constexpr std::initializer_list<DType> kSizes{DType::UInt8, DType::Float16, DType::Float32, DType::Int64};

VARP vectorOf(const Ints& values) { return constant(values, {std::ssize(values)}); }

OpCase moving(const std::string& name, Input input, const Op1& op, const Shape& shape,
              const std::function<Ints(Ints)>& source) {
  const int gradientOrder = elementCount(input.shape) > 5000 ? 1 : 2;
  return {name,
          {std::move(input)},
          [=](const VARPS& x) { return op(x[0]); },
          [=](const Arrays& x) { return rearranged(x[0], shape, source); },
          gradientOrder};
}

OpCase reshaping(const std::string& name, const Shape& from, const Op1& op, const Shape& to) {
  return {name,
          {reals(from)},
          [=](const VARPS& x) { return op(x[0]); },
          [=](const Arrays& x) { return Array{to, x[0].values}; }};
}

OpCase creating(const std::string& name, VARP (*op)(), const Array& expected, DType dtype) {
  return {.name = name,
          .op = [=](const VARPS&) { return op(); },
          .reference = [=](const Arrays&) { return expected; },
          .dtype = dtype};
}

void addChecksAndBits(OpCases& rows) {
  const auto checked = [](const VARP& x) {
    return apply(Op::Require, {x, scalar(1)},
                 {{"complaint", std::string("never")}, {"holds", FromOperand{1}}});
  };
  rows.push_back(reshaping("require/holds", {2, 3}, checked, {2, 3}));
  rows.push_back({"bitCast/toFloat",
                  {given({2}, {0x3f800000, 0x40400000}, DType::Int32)},
                  [](const VARPS& x) { return apply(Op::BitCast, {x[0]}, {{"dtype", DType::Float32}}); },
                  [](const Arrays&) { return Array{{2}, {1, 3}}; }});
}

void addCreation(OpCases& rows) {
  using enum DType;
  rows.push_back(creating("scalar/bool", [] { return scalar(true); }, {{}, {1}}, Bool));
  rows.push_back(
      creating("full/real", [] { return full({2, 3}, 1.5); }, Array::filled({2, 3}, 1.5), Float32));
  rows.push_back(creating("zeros/empty", [] { return zeros({0, 3}); }, Array::filled({0, 3}), Float32));
  rows.push_back(creating("ones/int8", [] { return ones({5}, Int8); }, Array::filled({5}, 1), Int8));
  rows.push_back(creating("arange/count", [] { return arange(3); }, {{3}, {0, 1, 2}}, Int64));
  rows.push_back(creating("arange/down", [] { return arange(7, -2, -3, {}); }, {{3}, {7, 4, 1}}, Int64));
  rows.push_back(
      creating("arange/real", [] { return arange(0.5, 1.5, 0.4, {}); }, {{3}, {0.5, 0.9, 1.3}}, Float32));
  rows.push_back(
      creating("linspace/five", [] { return linspace(1, -1, 5); }, {{5}, {1, 0.5, 0, -0.5, -1}}, Float32));
  rows.push_back(creating("linspace/one", [] { return linspace(3, 9, 1); }, {{1}, {3}}, Float32));
  rows.push_back(creating("eye/wide", [] { return eye(2, 3); }, {{2, 3}, {1, 0, 0, 0, 1, 0}}, Float32));
  rows.push_back(
      {"fullLike/all",
       {reals({2, 3})},
       [](const VARPS& x) {
         return VARPS{fullLike(x[0], 7), zerosLike(x[0]), onesLike(x[0]), shapeOf(x[0])};
       },
       [](const Arrays&) {
         return Arrays{
             Array::filled({2, 3}, 7), Array::filled({2, 3}), Array::filled({2, 3}, 1), {{2}, {2, 3}}};
       }});
}

void addPermutation(OpCases& rows, const Shape& shape, const Ints& order, DType dtype) {
  Shape result;
  for (const int64_t axis : order) result.push_back(shape[axis]);
  rows.push_back(moving(
      "permute/" + label(dtype) + "_" + label(shape) + "_" + label(order), anyOf(shape, dtype),
      [=](const VARP& x) { return permute(x, order); }, result,
      [=](const Ints& index) {
        Ints source(index.size());
        for (size_t axis = 0; axis < index.size(); ++axis) source[order[axis]] = index[axis];
        return source;
      }));
}

void addReshapes(OpCases& rows) {
  rows.push_back(
      reshaping("reshape/open", {2, 3, 4}, [](const VARP& x) { return reshape(x, {4, -1}); }, {4, 6}));
  rows.push_back(reshaping("reshape/scalar", {1, 1}, [](const VARP& x) { return reshape(x, {}); }, {}));
  rows.push_back(
      reshaping("reshape/empty", {0, 4}, [](const VARP& x) { return reshape(x, {2, 0, 3}); }, {2, 0, 3}));
  rows.push_back(reshaping("reshapeTo/operand", {2, 6},
                           [](const VARP& x) { return reshapeTo(x, vectorOf({3, -1})); }, {3, 4}));
  rows.push_back(reshaping("flatten/tail", {2, 3, 4}, [](const VARP& x) { return flatten(x, 1); }, {2, 12}));
  rows.push_back(reshaping("flatten/scalar", {}, [](const VARP& x) { return flatten(x); }, {1}));
  rows.push_back(
      reshaping("squeeze/chosen", {2, 1, 3, 1}, [](const VARP& x) { return squeeze(x, {-1}); }, {2, 1, 3}));
  rows.push_back(reshaping("squeeze/all", {2, 1, 3, 1}, [](const VARP& x) { return squeeze(x); }, {2, 3}));
  rows.back().takesFreeAxis = false;
  rows.push_back(
      reshaping("unsqueeze/two", {2, 3}, [](const VARP& x) { return unsqueeze(x, {-1, 0}); }, {1, 2, 3, 1}));
  const auto same = [](Ints index) { return index; };
  rows.push_back(moving(
      "expand/keeps", reals({3, 1}), [](const VARP& x) { return expand(x, {2, -1, 5}); }, {2, 3, 5}, same));
  rows.push_back(moving(
      "expandTo/operand", reals({3, 1}), [](const VARP& x) { return expandTo(x, vectorOf({2, 1, 5})); },
      {2, 3, 5}, same));
  rows.push_back(moving(
      "transpose/last", reals({2, 3, 4}), [](const VARP& x) { return transpose(x); }, {2, 4, 3},
      [](Ints i) { return Ints{i[0], i[2], i[1]}; }));
  rows.push_back(moving(
      "moveAxis/back", reals({2, 3, 4}), [](const VARP& x) { return moveAxis(x, 0, -1); }, {3, 4, 2},
      [](Ints i) { return Ints{i[2], i[0], i[1]}; }));
  for (const DType dtype : kSizes) {
    addPermutation(rows, {37, 21}, {1, 0}, dtype);
    addPermutation(rows, {19, 512}, {1, 0}, dtype);
    addPermutation(rows, {2, 3, 5, 7}, {0, 2, 3, 1}, dtype);
    addPermutation(rows, {2, 5, 7, 3}, {0, 3, 1, 2}, dtype);
    addPermutation(rows, {3, 2, 1, 4, 5}, {3, 2, 0, 4, 1}, dtype);
  }
  addPermutation(rows, {2, 131, 257}, {0, 2, 1}, DType::Float32);
  addPermutation(rows, {3, 71, 67}, {1, 2, 0}, DType::Float32);
  addPermutation(rows, {2, 9, 4, 33}, {0, 2, 1, 3}, DType::Float32);
  addPermutation(rows, {0, 3}, {1, 0}, DType::Float32);
}

void addSlices(OpCases& rows) {
  struct Cut {
    std::optional<int64_t> start, stop;
    int64_t step;
    Ints kept;
  };
  const std::vector<Cut> cuts{
      {1, 4, 1, {1, 2, 3}},          {{}, {}, 2, {0, 2, 4}},  {-2, 99, 1, {3, 4}},
      {{}, {}, -1, {4, 3, 2, 1, 0}}, {3, -99, -3, {3, 0}},    {3, 1, 1, {}},
      {99, 2, -1, {4, 3}},           {1, {}, INT64_MAX, {1}}, {{}, {}, INT64_MIN, {4}}};
  for (const Cut& cut : cuts) {
    for (const int64_t axis : {0, 2}) {
      rows.push_back(moving(
          "slice/" + label(cut.kept) + "_along_" + label(Ints{axis}), reals({5, 3, 5}),
          [=](const VARP& x) { return slice(x, axis, cut.start, cut.stop, cut.step); },
          withPosition({5, 3, 5}, axis, std::ssize(cut.kept)),
          [=](const Ints& i) { return withPosition(i, axis, cut.kept[i[axis]]); }));
    }
  }
  for (const DType dtype : kSizes) {
    rows.push_back(moving(
        "sliceAxes/" + label(dtype), anyOf({6, 2, 90}, dtype),
        [](const VARP& x) { return sliceAxes(x, {3, -1}, {-2, 0}, {-1, 0}, {1, -2}); }, {3, 2, 85},
        [](Ints i) { return Ints{5 - 2 * i[0], i[1], i[2] + 3}; }));
  }
  rows.push_back(moving(
      "sliceBy/operands", reals({4, 5}),
      [](const VARP& x) { return sliceBy(x, vectorOf({1, -3}), vectorOf({3, 9})); }, {2, 3},
      [](Ints i) { return Ints{i[0] + 1, i[1] + 2}; }));
  rows.push_back(moving(
      "select/last", reals({4, 5}), [](const VARP& x) { return select(x, 0, -1); }, {5},
      [](Ints i) { return Ints{3, i[0]}; }));
  rows.push_back(moving(
      "flip/all", reals({4, 19}), [](const VARP& x) { return flip(x); }, {4, 19},
      [](Ints i) { return Ints{3 - i[0], 18 - i[1]}; }));
  rows.push_back(moving(
      "roll/axes", reals({4, 5}), [](const VARP& x) { return roll(x, {-5, 7}, {0, 1}); }, {4, 5},
      [](Ints i) { return Ints{(i[0] + 1) % 4, (i[1] + 3) % 5}; }));
  rows.push_back(moving(
      "roll/flat", reals({2, 3}), [](const VARP& x) { return roll(x, {1}); }, {2, 3},
      [](Ints i) {
        const int64_t flat = (i[0] * 3 + i[1] + 5) % 6;
        return Ints{flat / 3, flat % 3};
      }));
  for (const int64_t diagonal : {-9, -1, 0, 2}) {
    rows.push_back(
        {"tril/and_triu_" + label(Ints{diagonal}),
         {reals({2, 3, 5})},
         [=](const VARPS& x) { return VARPS{tril(x[0], diagonal), triu(x[0], diagonal)}; },
         [=](const Arrays& x) {
           return Arrays{Array::generate(
                             {2, 3, 5}, [&](const Ints& i) { return i[2] - i[1] <= diagonal ? x[0][i] : 0; }),
                         Array::generate({2, 3, 5}, [&](const Ints& i) {
                           return i[2] - i[1] >= diagonal ? x[0][i] : 0;
                         })};
         }});
  }
}

Array joined(const Arrays& parts, int64_t axis) {
  int64_t total = 0;
  for (const Array& part : parts) total += part.shape[axis];
  return Array::generate(withPosition(parts[0].shape, axis, total), [&](Ints index) {
    const Array* part = parts.data();
    for (; index[axis] >= part->shape[axis]; ++part) index[axis] -= part->shape[axis];
    return (*part)[index];
  });
}

Arrays parted(const Array& x, const Ints& sizes, int64_t axis) {
  Arrays parts;
  int64_t first = 0;
  for (const int64_t size : sizes) {
    parts.push_back(rearranged(x, withPosition(x.shape, axis, size),
                               [&](const Ints& i) { return withPosition(i, axis, i[axis] + first); }));
    first += size;
  }
  return parts;
}

void addJoins(OpCases& rows) {
  for (const int64_t axis : {0, 1, 2}) {
    const auto part = [axis](int64_t size) { return reals(withPosition({2, 3, 4}, axis, size)); };
    rows.push_back({"concat/along_" + label(Ints{axis}),
                    {part(2), part(0), part(1), part(19)},
                    [=](const VARPS& x) { return concat(x, axis); },
                    [=](const Arrays& x) { return joined(x, axis); }});
    rows.push_back({"split/along_" + label(Ints{axis}),
                    {part(9)},
                    [=](const VARPS& x) { return split(x[0], {2, 0, -1, 1}, axis); },
                    [=](const Arrays& x) { return parted(x[0], {2, 0, 6, 1}, axis); }});
  }
  rows.push_back({"concat/large",
                  {reals({9, 5003}), reals({9, 7})},
                  [](const VARPS& x) { return concat(x, -1); },
                  [](const Arrays& x) { return joined(x, 1); },
                  1});
  rows.push_back({"concat/promotes",
                  {integers({2}, 0, 9, DType::Int8), reals({3})},
                  [](const VARPS& x) { return concat(x); },
                  [](const Arrays& x) { return joined(x, 0); }});
  rows.push_back(
      {"stack/last",
       {reals({2, 3}), reals({2, 3})},
       [](const VARPS& x) { return stack(x, -1); },
       [](const Arrays& x) { return joined({{{2, 3, 1}, x[0].values}, {{2, 3, 1}, x[1].values}}, 2); }});
  rows.push_back({"splitBy/one_used",
                  {reals({5, 2})},
                  [](const VARPS& x) { return splitBy(x[0], vectorOf({2, 3}))[1]; },
                  [](const Arrays& x) { return parted(x[0], {2, 3}, 0)[1]; }});
  rows.push_back({"chunk/uneven",
                  {reals({7, 2})},
                  [](const VARPS& x) { return chunk(x[0], 3); },
                  [](const Arrays& x) { return parted(x[0], {3, 3, 1}, 0); }});
  rows.push_back({"chunk/fewer",
                  {reals({2, 6})},
                  [](const VARPS& x) { return chunk(x[0], 4, 1); },
                  [](const Arrays& x) { return parted(x[0], {2, 2, 2}, 1); }});
  rows.push_back({"unbind/columns",
                  {reals({3, 2})},
                  [](const VARPS& x) { return unbind(x[0], 1); },
                  [](const Arrays& x) {
                    Arrays parts = parted(x[0], {1, 1}, 1);
                    for (Array& part : parts) part.shape = {3};
                    return parts;
                  }});
  rows.push_back(moving(
      "tile/more_axes", reals({2, 3}), [](const VARP& x) { return tile(x, {2, 1, 3}); }, {2, 2, 9},
      [](Ints i) { return Ints{i[1], i[2] % 3}; }));
  rows.push_back(moving(
      "tile/never", reals({2, 3}), [](const VARP& x) { return tile(x, {0}); }, {2, 0},
      [](Ints i) { return i; }));
  rows.push_back(moving(
      "tileBy/operand", reals({2, 1}), [](const VARP& x) { return tileBy(x, vectorOf({2, 3})); }, {4, 3},
      [](Ints i) { return Ints{i[0] % 2, 0}; }));
  rows.push_back(moving(
      "repeatInterleave/rows", reals({2, 3}), [](const VARP& x) { return repeatInterleave(x, 3, 0); }, {6, 3},
      [](Ints i) { return Ints{i[0] / 3, i[1]}; }));
}

Array padded(const Array& x, const Ints& before, const Ints& after, PadMode mode) {
  Array y = x;
  for (int64_t back = 1; back <= std::ssize(before); ++back) {
    const int64_t size = sizeOf(x, -back);
    const int64_t first = -*(before.end() - back);
    const int64_t end = size + *(after.end() - back);
    y = alongAxis(y, -back, end - first, [&](const Numbers& line) {
      Numbers result;
      for (int64_t i = first; i < end; ++i) {
        if (mode == PadMode::Constant) result.push_back(i >= 0 && i < size ? line[i] : 7);
        if (mode == PadMode::Edge) result.push_back(line[std::clamp<int64_t>(i, 0, size - 1)]);
        if (mode == PadMode::Wrap) result.push_back(line[(i + size) % size]);
        if (mode == PadMode::Reflect) result.push_back(line[i < size ? std::abs(i) : 2 * size - 2 - i]);
      }
      return result;
    });
  }
  return y;
}

void addPadding(OpCases& rows, const Input& input, const Ints& before, const Ints& after, PadMode mode) {
  rows.push_back(
      {"pad/mode" + label(Ints{static_cast<int64_t>(mode)}) + "_" + label(input.dtype) + "_" + label(before),
       {input},
       [=](const VARPS& x) { return pad(x[0], before, after, mode, 7); },
       [=](const Arrays& x) { return padded(x[0], before, after, mode); }});
}

void addPaddings(OpCases& rows) {
  for (const PadMode mode : {PadMode::Constant, PadMode::Reflect, PadMode::Edge, PadMode::Wrap}) {
    for (const DType dtype : kSizes) addPadding(rows, anyOf({2, 4, 5}, dtype), {3, 1}, {0, 4}, mode);
    addPadding(rows, reals({3, 4, 5}), {1, 2, -1}, {2, 1, -2}, mode);
  }
  addPadding(rows, reals({3, 4}), {-5, 6}, {4, -7}, PadMode::Constant);
  addPadding(rows, reals({2, 0}), {1}, {2}, PadMode::Constant);
  addPadding(rows, reals({3, 90, 101}), {2, 2}, {2, 2}, PadMode::Reflect);
  rows.back().gradientOrder = 1;
  rows.push_back(
      {"padBy/operands",
       {reals({2, 3})},
       [](const VARPS& x) { return padBy(x[0], vectorOf({1, 0}), vectorOf({0, 2}), PadMode::Edge); },
       [](const Arrays& x) { return padded(x[0], {1, 0}, {0, 2}, PadMode::Edge); }});
}

}  // namespace

OpCases movementCases() {
  OpCases rows;
  addCreation(rows);
  addChecksAndBits(rows);
  addReshapes(rows);
  addSlices(rows);
  addJoins(rows);
  addPaddings(rows);
  return rows;
}

}  // namespace lz::test
