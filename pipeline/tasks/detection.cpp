#include "pipeline/tasks/detection.hpp"

#include <cmath>

#include "lazulite/image.hpp"

namespace lz::pipelines {
namespace {

/// In the model's input.
struct Candidate {
  Box box;
  float score;
  float label;
};

/// The rows of one sample's output, which have `width` numbers each.
std::vector<float> rowsIn(const Value& outputs, const std::string& key, int64_t width) {
  const Tensor& output = outputs[key].tensor();
  const Shape& shape = output.shape();
  if (shape.size() < 2 ||
      (output.count() > 0 && (shape.back() != width || shape.end()[-2] * width != output.count())))
    fail<ShapeError>("\"", key, "\" is ", output.type(), ", not [1, boxes, ", width, "]");
  return output.toVector<float>();
}

/// ncnn's detection layers give a label counted from 1, a score, and corners as shares of the input.
std::vector<Candidate> candidatesOfNcnn(const Placement& placement, const Value& outputs) {
  const std::vector<float> rows = rowsIn(outputs, "detection_output", 6);
  const auto width = static_cast<float>(placement.x.resized);
  const auto height = static_cast<float>(placement.y.resized);
  std::vector<Candidate> candidates;
  for (auto row = rows.begin(); row != rows.end(); row += 6)
    candidates.push_back(
        {{row[2] * width, row[3] * height, row[4] * width, row[5] * height}, row[1], row[0] - 1});
  return candidates;
}

std::vector<Candidate> candidatesIn(const Placement& placement, const Value& outputs) {
  if (outputs.find("dets").isNull() && !outputs.find("detection_output").isNull())
    return candidatesOfNcnn(placement, outputs);
  const std::vector<float> rows = rowsIn(outputs, "dets", 5);
  const std::vector<float> labels = outputs["labels"].tensor().toVector<float>();
  if (labels.size() * 5 != rows.size())
    fail<ShapeError>("there are ", rows.size() / 5, " boxes but ", labels.size(), " labels");
  std::vector<Candidate> candidates;
  for (auto row = rows.begin(); row != rows.end(); row += 5)
    candidates.push_back({{row[0], row[1], row[2], row[3]}, row[4], labels[candidates.size()]});
  return candidates;
}

float withinReach(float number) {
  constexpr auto kFar = static_cast<float>(kMaxImagePixels);
  return std::isnan(number) ? 0 : std::clamp(number, -kFar, kFar);
}

}  // namespace

Box boxOf(const Value& detection) {
  const Value& given = detection["bbox"];
  const std::vector<float> sides = given.kind() == Value::Kind::Tensor ? given.tensor().toVector<float>()
                                                                       : Settings(detection).reals("bbox");
  if (sides.size() != 4)
    fail<ShapeError>("\"bbox\" has ", sides.size(), " numbers, not left, top, right and bottom");
  return {withinReach(sides[0]), withinReach(sides[1]), withinReach(sides[2]), withinReach(sides[3])};
}

BoxFinder::BoxFinder(const Settings& params)
    : names_(params),
      leastScore_(static_cast<float>(params.real(params.has("conf_thr") ? "conf_thr" : "score_thr", 0))),
      leastSide_(static_cast<float>(params.real("min_bbox_size", 0))) {}

std::vector<Detection> BoxFinder::find(const Placement& placement, const Value& outputs) const {
  const auto& [x, y] = placement;
  std::vector<Detection> found;
  int64_t row = -1;
  for (const auto& [corners, score, label] : candidatesIn(placement, outputs)) {
    ++row;
    const Box box = {std::max(x.toImage(corners[0]), 0.0F), std::max(y.toImage(corners[1]), 0.0F),
                     std::min(x.toImage(corners[2]), static_cast<float>(x.size - 1)),
                     std::min(y.toImage(corners[3]), static_cast<float>(y.size - 1))};
    const bool isKept = score > leastScore_ && box[2] - box[0] >= leastSide_ && box[3] - box[1] >= leastSide_;
    if (!isKept) continue;
    found.push_back({row, box, names_.scored(static_cast<int64_t>(withinReach(label)), score)});
    found.back().fields["bbox"] = List(box.begin(), box.end());
  }
  return found;
}

BuiltTask boxesTask(const TaskSetup& setup) {
  setup.requireInputs(2, 2);
  return {mapSamples(setup, [finder = BoxFinder(setup.params())](const List& inputs) {
    List detections;
    for (Detection& each : finder.find(Placement::of(inputs[0]), inputs[1]))
      detections.emplace_back(std::move(each.fields));
    return detections;
  })};
}

}  // namespace lz::pipelines
