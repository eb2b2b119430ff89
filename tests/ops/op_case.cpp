// The arrays that references compute with, the inputs of rows, and the table of all rows.
#include "tests/ops/op_case.hpp"

#include <stdexcept>

namespace lz::test {

#define LZ_CASE_FILE(cases) OpCases cases();
#include "case_files.inc"
#undef LZ_CASE_FILE

namespace {

size_t offsetOf(const Shape& shape, const Ints& index) {
  if (index.size() < shape.size()) throw std::out_of_range("the reference gave too few indices");
  const int64_t* position = index.data() + index.size() - shape.size();
  int64_t offset = 0;
  for (const int64_t size : shape) {
    const int64_t at = *position++;
    if (size == 1) continue;
    if (at < 0 || at >= size) throw std::out_of_range("the reference indexed outside " + toString(shape));
    offset = offset * size + at;
  }
  return offset;
}

}  // namespace

Array Array::filled(const Shape& shape, double value) {
  return {shape, std::vector<double>(elementCount(shape), value)};
}

Array Array::generate(const Shape& shape, const std::function<double(const Ints&)>& element) {
  Array array{shape, {}};
  forEachIndex(shape, [&](const Ints& index) { array.values.push_back(element(index)); });
  return array;
}

double Array::operator[](const Ints& index) const { return values[offsetOf(shape, index)]; }
double& Array::operator[](const Ints& index) { return values[offsetOf(shape, index)]; }

void forEachIndex(const Shape& shape, const std::function<void(const Ints&)>& visit) {
  Ints index(shape.size(), 0);
  for (int64_t left = elementCount(shape); left > 0; --left) {
    visit(index);
    for (size_t axis = shape.size(); axis > 0 && ++index[axis - 1] == shape[axis - 1]; --axis)
      index[axis - 1] = 0;
  }
}

Ints withPosition(Ints index, int64_t axis, int64_t position) {
  index[axis < 0 ? axis + std::ssize(index) : axis] = position;
  return index;
}

Input reals(Shape shape, double low, double high, DType dtype) {
  return {std::move(shape), low, high, dtype};
}
Input integers(Shape shape, double low, double high, DType dtype) {
  return {std::move(shape), low, high, dtype};
}
Input bools(Shape shape) { return {std::move(shape), 0, 2, DType::Bool}; }

Input given(Shape shape, std::vector<double> values, DType dtype) {
  return {.shape = std::move(shape), .dtype = dtype, .values = std::move(values)};
}

Input withoutGradient(Input input) {
  input.differentiable = false;
  return input;
}

const OpCases& allCases() {
  static const OpCases kCases = [] {
    OpCases all;
    const auto append = [&all](const OpCases& cases) { all.insert(all.end(), cases.begin(), cases.end()); };
#define LZ_CASE_FILE(cases) append(cases());
#include "case_files.inc"
#undef LZ_CASE_FILE
    return all;
  }();
  return kCases;
}

}  // namespace lz::test
