// Rows for matrix products, Einstein sums and convolutions. The larger ones reach each kernel's blocks and
// tails.
#include <map>

#include "core/shape_math.hpp"
#include "lazulite/ops/conv.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/reshape.hpp"
#include "tests/ops/naive.hpp"

namespace lz::test {
namespace {

// Sums over every combination of the letters. Axes of size 1 broadcast.
Array naiveEinsum(const std::vector<std::string>& terms, const std::string& result, const Arrays& x) {
  std::map<char, int64_t> sizes;
  for (size_t i = 0; i < terms.size(); ++i) {
    for (size_t axis = 0; axis < terms[i].size(); ++axis) {
      if (!sizes.contains(terms[i][axis]) || x[i].shape[axis] != 1) sizes[terms[i][axis]] = x[i].shape[axis];
    }
  }
  std::string letters;
  Shape all;
  for (const auto& [letter, size] : sizes) {
    letters += letter;
    all.push_back(size);
  }
  const auto pick = [&](const std::string& term, const Ints& index) {
    Ints picked;
    for (const char letter : term) picked.push_back(index[letters.find(letter)]);
    return picked;
  };
  Array y = Array::filled(pick(result, all));
  forEachIndex(all, [&](const Ints& index) {
    double product = 1;
    for (size_t i = 0; i < terms.size(); ++i) product *= x[i][pick(terms[i], index)];
    y[pick(result, index)] += product;
  });
  return y;
}

OpCase contraction(const std::string& name, std::vector<Input> inputs, std::function<VARP(const VARPS&)> op,
                   const std::vector<std::string>& terms, const std::string& result) {
  std::string full = name;
  for (const Input& input : inputs) full += "_" + label(input.shape);
  return {full, std::move(inputs), std::move(op),
          [=](const Arrays& x) { return naiveEinsum(terms, result, x); }};
}

OpCase largeProduct(int64_t rows, int64_t columns, int64_t depth, bool turnA, bool turnB) {
  return {
      "matmul/" + label({rows, columns, depth}) + (turnA ? "t" : "n") + (turnB ? "t" : "n"),
      {reals(turnA ? Shape{depth, rows} : Shape{rows, depth}),
       reals(turnB ? Shape{columns, depth} : Shape{depth, columns})},
      [=](const VARPS& x) { return matmul(turnA ? transpose(x[0]) : x[0], turnB ? transpose(x[1]) : x[1]); },
      [=](const Arrays& x) {
        Array y = Array::filled({rows, columns});
        const double* a = x[0].values.data();
        const double* b = x[1].values.data();
        for (int64_t i = 0; i < rows * columns; ++i) {
          double sum = 0;
          for (int64_t k = 0, r = i / columns, c = i % columns; k < depth; ++k) {
            sum += a[turnA ? k * rows + r : r * depth + k] * b[turnB ? c * depth + k : k * columns + c];
          }
          y.values[i] = sum;
        }
        return y;
      },
      1};
}

void addProducts(OpCases& cases) {
  const auto product = [](const VARPS& x) { return matmul(x[0], x[1]); };
  const auto add = [&](Shape a, Shape b, const std::string& left, const std::string& right,
                       const std::string& result) {
    cases.push_back(
        contraction("matmul/", {reals(std::move(a)), reals(std::move(b))}, product, {left, right}, result));
  };
  add({3, 4}, {4, 5}, "ik", "kj", "ij");
  add({4}, {4}, "k", "k", "");
  add({4}, {2, 4, 3}, "k", "bkj", "bj");
  add({2, 3, 4}, {4}, "bik", "k", "bi");
  add({2, 3, 4}, {4, 5}, "bik", "kj", "bij");
  add({3, 4}, {2, 4, 5}, "ik", "bkj", "bij");
  add({2, 1, 3, 4}, {3, 4, 2}, "abik", "bkj", "abij");
  add({3, 0}, {0, 2}, "ik", "kj", "ij");
  add({0, 3}, {3, 2}, "ik", "kj", "ij");
  for (const DType dtype : {DType::Int64, DType::Int32, DType::Float16, DType::BFloat16}) {
    cases.push_back(contraction("matmul/" + label(dtype), {anyOf({2, 3, 4}, dtype), anyOf({4, 5}, dtype)},
                                product, {"bik", "kj"}, "bij"));
    cases.back().dtype = dtype;
  }
  for (const Shape& size :
       {Shape{1, 133, 70}, {37, 1, 50}, {13, 29, 801}, {7, 19, 6000}, {70, 300, 200}, {320, 40, 9}}) {
    for (const int turns : {0, 1, 2, 3})
      cases.push_back(largeProduct(size[0], size[1], size[2], turns > 1, turns % 2 == 1));
  }
  cases.push_back(
      {"linear/bias",
       {reals({2, 3, 4}), reals({5, 4}), reals({5})},
       [](const VARPS& x) { return linear(x[0], x[1], x[2]); },
       [](const Arrays& x) { return broadcastMap({naiveEinsum({"bik", "jk"}, "bij", x), x[2]}, sumOf); }});
  cases.push_back(contraction(
      "linear/vector", {reals({4}), reals({5, 4})}, [](const VARPS& x) { return linear(x[0], x[1]); },
      {"k", "jk"}, "j"));
}

void addEinsums(OpCases& cases) {
  const auto add = [&](const std::string& equation, const std::vector<Shape>& shapes,
                       const std::vector<std::string>& terms, const std::string& result) {
    std::vector<Input> inputs;
    for (const Shape& shape : shapes) inputs.push_back(reals(shape));
    cases.push_back(contraction(
        "einsum/" + std::to_string(cases.size()), inputs, [=](const VARPS& x) { return einsum(equation, x); },
        terms, result));
  };
  add("bij,bjk->bik", {{2, 3, 4}, {2, 4, 5}}, {"bij", "bjk"}, "bik");
  add("bji, kbj -> kib", {{2, 4, 3}, {5, 2, 4}}, {"bji", "kbj"}, "kib");
  add("ii", {{3, 3}}, {"ii"}, "");
  add("iji->ji", {{3, 2, 3}}, {"iji"}, "ji");
  add("iii,i->i", {{3, 3, 3}, {3}}, {"iii", "i"}, "i");
  add("ba", {{2, 3}}, {"ba"}, "ab");
  add("i,j", {{3}, {4}}, {"i", "j"}, "ij");
  add("...ij,...j->...i", {{2, 1, 3, 4}, {5, 4}}, {"abij", "bj"}, "abi");
  add("i...->i", {{2, 3, 4}}, {"iab"}, "i");
  add("ij,kl,jk,->il", {{2, 3}, {4, 5}, {3, 4}, {}}, {"ij", "kl", "jk", ""}, "il");
  add("ij,ij->i", {{3, 1}, {3, 4}}, {"ij", "ij"}, "i");
  add("ij,jk->ik", {{2, 0}, {0, 3}}, {"ij", "jk"}, "ik");
}

// Lists have one value for each axis, and the padding two.
struct ConvRow {
  std::string name;
  Shape x;
  Shape weight;
  ConvOptions options;
  /// Set for a transposed convolution.
  Ints outputPadding = {};
};

// Each product of the convolution adds to the narrow side's pixel or, transposed, to the wide side's.
Array naiveConv(const Arrays& in, const ConvRow& row) {
  const ConvOptions& o = row.options;
  const bool transposed = !row.outputPadding.empty();
  const int rank = in[1].rank() - 2;
  const Shape kernel(row.weight.begin() + 2, row.weight.end());
  Shape shape = {row.x[0], transposed ? row.weight[1] * o.groups : row.weight[0]};
  for (int i = 0; i < rank; ++i) {
    const int64_t spare = o.padding[i] + o.padding[rank + i] - o.dilation[i] * (kernel[i] - 1) - 1;
    shape.push_back(transposed ? (row.x[i + 2] - 1) * o.stride[i] - spare + row.outputPadding[i]
                               : (row.x[i + 2] + spare) / o.stride[i] + 1);
  }
  Array y = Array::generate(shape, [&](const Ints& index) { return in[2].values[index[1]]; });
  const Shape& wide = transposed ? shape : row.x;
  const Shape& narrow = transposed ? row.x : shape;
  const int64_t widePixels = productOf(wide, 2, rank + 2);
  const int64_t narrowPixels = productOf(narrow, 2, rank + 2);
  const int64_t taps = elementCount(kernel);
  const int64_t inputs = row.weight[1];
  int64_t pixel = 0;
  forEachIndex({narrow.begin() + 2, narrow.end()}, [&](const Ints& at) {
    int64_t tap = -1;
    forEachIndex(kernel, [&](const Ints& k) {
      ++tap;
      int64_t source = 0;
      for (int i = 0; i < rank; ++i) {
        const int64_t position = at[i] * o.stride[i] + k[i] * o.dilation[i] - o.padding[i];
        if (position < 0 || position >= wide[i + 2]) return;
        source = source * wide[i + 2] + position;
      }
      for (int64_t plane = 0; plane < narrow[0] * narrow[1]; ++plane) {
        const int64_t channel = plane % narrow[1];
        const int64_t first = plane / narrow[1] * wide[1] + channel / (narrow[1] / o.groups) * inputs;
        const double* weights = in[1].values.data() + channel * inputs * taps + tap;
        const double* from = in[0].values.data();
        double* to = y.values.data();
        for (int64_t c = 0; c < inputs; ++c) {
          const int64_t inWide = (first + c) * widePixels + source;
          const int64_t inNarrow = plane * narrowPixels + pixel;
          to[transposed ? inWide : inNarrow] += from[transposed ? inNarrow : inWide] * weights[c * taps];
        }
      }
    });
    ++pixel;
  });
  return y;
}

void addConvolutions(OpCases& cases) {
  const ConvOptions plain{{1, 1}, {0, 0, 0, 0}, {1, 1}};
  const ConvOptions same{{1, 1}, {1, 1, 1, 1}, {1, 1}};
  const std::vector<ConvRow> rows = {
      {"plain", {2, 3, 6, 7}, {4, 3, 3, 2}, plain},
      {"no_images", {0, 3, 8, 8}, {4, 3, 3, 3}, plain},
      {"strided", {2, 3, 9, 8}, {5, 3, 3, 3}, {{2, 3}, {1, 0, 2, 1}, {1, 1}}},
      {"dilated", {1, 2, 9, 9}, {3, 2, 3, 2}, {{1, 2}, {2, 1, 2, 1}, {2, 3}}},
      {"wide_padding", {1, 2, 2, 2}, {3, 2, 2, 2}, {{1, 1}, {3, 3, 3, 3}, {1, 1}}},
      {"pointwise", {2, 19, 5, 3}, {21, 19, 1, 1}, plain},
      {"pointwise_strided", {2, 6, 5, 4}, {7, 6, 1, 1}, {{2, 2}, {0, 0, 0, 0}, {1, 1}}},
      {"narrow_groups", {2, 6, 6, 5}, {4, 3, 3, 3}, {{2, 1}, {1, 1, 0, 1}, {1, 2}, 2}},
      {"wide_groups", {1, 40, 5, 5}, {36, 20, 2, 2}, {{1, 1}, {0, 0, 0, 0}, {1, 1}, 2}},
      {"channel_multiplier", {2, 3, 5, 5}, {6, 1, 3, 3}, {{1, 1}, {1, 1, 1, 1}, {1, 1}, 3}},
      {"few_outputs", {1, 17, 6, 6}, {2, 17, 3, 3}, same},
      {"depthwise", {2, 19, 9, 23}, {19, 1, 3, 3}, {{1, 1}, {1, 1, 1, 1}, {1, 1}, 19}},
      {"depthwise_strided", {3, 24, 12, 15}, {24, 1, 5, 5}, {{2, 2}, {2, 1, 2, 2}, {1, 1}, 24}},
      {"depthwise_1d", {1, 300, 130}, {300, 1, 4}, {{3}, {3, 0}, {2}, 300}},
      {"1d", {2, 3, 11}, {4, 3, 3}, {{2}, {1, 2}, {1}}},
      {"1d_long", {1, 5, 900}, {20, 5, 7}, {{1}, {3, 3}, {1}}},
      {"3d", {2, 2, 4, 5, 4}, {3, 2, 2, 3, 2}, {{1, 2, 1}, {1, 0, 1, 0, 1, 1}, {2, 1, 1}}},
      {"channel_slices", {2, 90, 7, 7}, {70, 90, 3, 3}, {{2, 2}, {1, 1, 1, 1}, {1, 1}}},
      {"winograd_tiles", {2, 16, 22, 19}, {32, 16, 3, 3}, same},
      {"winograd_uneven_padding", {1, 32, 13, 14}, {32, 32, 3, 3}, {{1, 1}, {0, 3, 2, 0}, {1, 1}}},
      {"winograd_panels", {2, 64, 7, 8}, {208, 64, 3, 3}, same},
      {"winograd_small_tiles", {12, 64, 2, 2}, {64, 64, 3, 3}, same},
      {"plain", {2, 3, 4, 5}, {3, 4, 3, 2}, plain, {0, 0}},
      {"strided", {2, 4, 4, 3}, {4, 3, 3, 3}, {{2, 3}, {1, 0, 1, 2}, {1, 1}, 2}, {1, 2}},
      {"padding_past_stride", {1, 2, 5}, {2, 3, 3}, {{1}, {1, 1}, {3}}, {2}},
      {"depthwise", {1, 9, 4, 4}, {9, 1, 4, 4}, {{2, 2}, {1, 1, 1, 1}, {1, 1}, 9}, {0, 1}},
      {"3d", {1, 2, 2, 3, 2}, {2, 2, 2, 2, 2}, {{2, 2, 2}, {0, 0, 0, 0, 0, 0}, {1, 1, 1}}, {0, 0, 1}},
  };
  for (const ConvRow& row : rows) {
    const ConvOptions& o = row.options;
    const bool transposed = !row.outputPadding.empty();
    cases.push_back(
        {(transposed ? "conv_transpose/" : "conv/") + row.name,
         {reals(row.x), reals(row.weight), reals({transposed ? row.weight[1] * o.groups : row.weight[0]})},
         [=](const VARPS& x) {
           if (!transposed) return conv(x[0], x[1], x[2], o);
           return convTranspose(x[0], x[1], x[2],
                                {o.stride, o.padding, row.outputPadding, o.dilation, o.groups});
         },
         [=](const Arrays& x) { return naiveConv(x, row); },
         elementCount(row.x) < 1000 ? 2 : 1});
  }
}

}  // namespace

OpCases contractionCases() {
  OpCases cases;
  addEinsums(cases);
  addProducts(cases);
  addConvolutions(cases);
  return cases;
}

}  // namespace lz::test
