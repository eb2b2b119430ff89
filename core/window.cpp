// Checks a sliding window's attributes and counts its positions.
#include "core/window.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

// Keeps every product of two settings far from overflow, and that of what they add to all the axes.
constexpr int64_t kLargestSetting = int64_t{1} << 30;

void check(const Ints& values, size_t count, int64_t least, std::string_view role) {
  if (values.size() != count)
    fail<ShapeError>("the ", role, " ", listText(values), " must have ", count, " values");
  for (const int64_t value : values) {
    if (value < least || value > kLargestSetting) {
      fail<ShapeError>("the ", role, " ", listText(values), " must lie between ", least, " and ",
                       kLargestSetting);
    }
  }
}

}  // namespace

int64_t WindowAxis::windowCount(bool ceilMode) const {
  if (input == kFree) return kFree;
  const int64_t room = input + before + after - extent();
  int64_t count = room + (ceilMode ? stride - 1 : 0);
  if (count < 0) {
    fail<ShapeError>("the window spans ", extent(), " elements, but the input has only ",
                     input + before + after,
                     " with its padding; use a larger input, a smaller kernel or more padding");
  }
  count = count / stride + 1;
  return ceilMode && (count - 1) * stride >= input + before ? count - 1 : count;
}

std::vector<WindowAxis> windowAxes(const Attributes& attributes, const Ints& kernel) {
  const size_t count = kernel.size();
  if (count < 1 || count > kMaxWindowAxes) {
    fail<ShapeError>("the kernel must have 1, 2 or 3 axes, but has ", count);
  }
  check(kernel, count, 1, "kernel size");
  const Ints& stride = attributes.ints("stride");
  check(stride, count, 1, "stride");
  const Ints& dilation = attributes.ints("dilation");
  check(dilation, count, 1, "dilation");
  const Ints& padding = attributes.ints("padding");
  check(padding, 2 * count, 0, "padding");
  std::vector<WindowAxis> axes(count);
  int64_t reach = 1;
  for (size_t i = 0; i < count; ++i) {
    axes[i] = {.kernel = kernel[i],
               .stride = stride[i],
               .dilation = dilation[i],
               .before = padding[i],
               .after = padding[count + i]};
    const int64_t length = std::max(axes[i].extent() + axes[i].before + axes[i].after, stride[i]);
    if (length > kLargestSetting / reach) {
      fail<ShapeError>("the kernel ", listText(kernel),
                       " with its dilation, padding and stride reaches past the limit of ", kLargestSetting,
                       " elements");
    }
    reach *= length;
  }
  return axes;
}

Window::Window(const Attributes& attributes, const Ints& kernel, const Shape& input, const Shape& output)
    : images(input[0]), rank(static_cast<int>(input.size()) - 2) {
  const std::vector<WindowAxis> given =
      kernel.empty() ? std::vector<WindowAxis>(rank, {.adaptive = true}) : windowAxes(attributes, kernel);
  for (int i = 0; i < rank; ++i) {
    WindowAxis& axis = axes[kMaxWindowAxes - rank + i];
    axis = given[i];
    axis.input = input[i + 1];
    axis.output = output[i + 1];
  }
}

Ints perAxis(const Ints& values, size_t count, std::string_view role) {
  if (values.size() == count) return values;
  if (values.size() != 1) {
    fail<ShapeError>("the ", role, " ", listText(values), " must have one value, or one for each of the ",
                     count, " spatial axes");
  }
  Ints repeated(count, values[0]);
  return repeated;
}

std::vector<Attribute> windowAttributes(size_t count, const Ints& stride, const Ints& padding,
                                        const Ints& dilation) {
  Ints bothSides = padding;
  if (padding.size() != 2 * count) {
    bothSides = perAxis(padding, count, "padding");
    for (size_t i = 0; i < count; ++i) bothSides.push_back(bothSides[i]);
  }
  return {{"stride", perAxis(stride, count, "stride")},
          {"padding", std::move(bothSides)},
          {"dilation", perAxis(dilation, count, "dilation")}};
}

}  // namespace lz
