// The accuracy of a fine-tune by class, as a table.
#include "core/message.hpp"
#include "lazulite/finetune.hpp"

namespace lz {
namespace {

std::string alignedRight(const std::string& text, size_t width) {
  return std::string(width - std::min(width, text.size()), ' ') + text;
}

std::string percentOf(const ClassResult& result) {
  if (result.validationImages == 0) return "-";
  const int64_t tenths = (1000 * result.right + result.validationImages / 2) / result.validationImages;
  return message(tenths / 10, ".", tenths % 10, "%");
}

}  // namespace

ClassResult FinetuneResult::total() const {
  ClassResult all{"all"};
  for (const ClassResult& each : classes) {
    all.trainingImages += each.trainingImages;
    all.validationImages += each.validationImages;
    all.right += each.right;
  }
  return all;
}

std::string FinetuneResult::table() const {
  // Names come last, where their width does not matter.
  std::string text = "accuracy   right  held out  trained on  class\n";
  std::vector<ClassResult> rows = classes;
  rows.push_back(total());
  for (ClassResult& row : rows) {
    // A folder's name must not steer the terminal.
    std::ranges::replace_if(row.name, [](unsigned char each) { return each < ' ' || each == 127; }, ' ');
    text += message(alignedRight(percentOf(row), 8), alignedRight(message(row.right), 8),
                    alignedRight(message(row.validationImages), 10),
                    alignedRight(message(row.trainingImages), 12), "  ", row.name, "\n");
  }
  return text;
}

}  // namespace lz
