// The ResizeMask task: a segmenter's classes or scores at the size of the image as it was given.
#include "lazulite/ops/resample.hpp"
#include "pipeline/tasks/placement.hpp"
#include "pipeline/tasks/tasks.hpp"
#include "train/data/images/resize.hpp"

namespace lz::pipelines {
namespace {

Tensor resizedClasses(const Tensor& output, int64_t height, int64_t width) {
  const int64_t rows = output.shape().end()[-2];
  const int64_t columns = output.shape().back();
  if (rows * columns != output.count())
    fail<ShapeError>("\"output\" is ", output.type(),
                     ", not one class for each pixel; for scores, set \"with_argmax\" to false");
  const Tensor classes = output.to(DType::Int64);
  Ints sources(width);
  for (int64_t x = 0; x < width; ++x) sources[x] = nearestInOpenCv(x, columns, width);
  Tensor mask(DType::Int32, {height, width});
  int32_t* to = mask.mutableValues<int32_t>().data();
  for (int64_t y = 0; y < height; ++y) {
    const int64_t* row = classes.values<int64_t>().data() + nearestInOpenCv(y, rows, height) * columns;
    for (const int64_t source : sources) *to++ = static_cast<int32_t>(row[source]);
  }
  return mask;
}

Tensor resizedScores(const Tensor& output, int64_t height, int64_t width) {
  const int64_t rows = output.shape().end()[-2];
  const int64_t columns = output.shape().back();
  const Tensor scores =
      output.to(DType::Float32).reshaped({1, output.count() / (rows * columns), rows, columns});
  return resize(constant(scores), {height, width}, {.mode = Interpolation::Linear})
      .read()
      .reshaped({scores.shape()[1], height, width});
}

}  // namespace

BuiltTask segmentationTask(const TaskSetup& setup) {
  setup.requireInputs(2, 2);
  return {mapSamples(setup, [hasClasses = setup.params().flag("with_argmax", true)](const List& inputs) {
    const auto [x, y] = Placement::of(inputs[0]);
    const Tensor& output = inputs[1]["output"].tensor();
    if (output.type().rank() < 2 || output.count() == 0)
      fail<ShapeError>("\"output\" is ", output.type(), ", which has no pixels");
    return hasClasses ? Fields{{"mask", resizedClasses(output, y.size, x.size)}}
                      : Fields{{"scores", resizedScores(output, y.size, x.size)}};
  })};
}

}  // namespace lz::pipelines
