// Changes an MNN model's op types, wiring and settings, so that its offsets stay valid.
//
// A file leaves out the fields that have their default. So a field is set by appending its value, with a copy
// of its table's list of fields that points there.

#include <bit>
#include <cmath>
#include <cstring>
#include <iterator>
#include <random>
#include <vector>

#include "tests/fuzz/mutators/mutators.hpp"

namespace lz::fuzz {
namespace {

class MnnMutation {
 public:
  MnnMutation(std::string& file, unsigned seed) : file_(file), random_(seed) {}

  void apply() {
    enum : uint8_t { Ops = 3, SubgraphOps = 4, Subgraphs = 10 };
    enum : uint8_t { Inputs = 0, Settings = 2, Outputs = 4, Type = 5 };
    const size_t net = follow(0);
    const size_t subgraph = entryOf(child(net, Subgraphs));
    const size_t ops = subgraph != 0 && below(2) == 0 ? child(subgraph, SubgraphOps) : child(net, Ops);
    const size_t op = entryOf(ops);
    if (op == 0) return;
    const size_t choice = below(16);
    if (choice == 0)
      return set(op, Type, {static_cast<int32_t>(below(8) == 0 ? 600 + below(5) : below(153))});
    if (choice < 3)
      return setList(op, below(4) == 0 ? Outputs : Inputs,
                     [&] { return static_cast<int32_t>(below(at<uint32_t>(ops))); });
    size_t table = child(op, Settings);
    // A convolution has its geometry in field 0, and its compressed weights in field 3.
    if (const size_t inner = child(table, below(4) == 0 ? 3 : 0); isTable(inner) && below(4) != 0)
      table = inner;
    if (isTable(table)) change(table, below(2) == 0 ? below(6) : below(17));
  }

 private:
  static constexpr size_t kMostFields = 20;

  size_t below(size_t limit) { return random_() % std::max<size_t>(limit, 1); }

  /// 0 outside the file.
  template <typename T>
  T at(size_t position) const {
    T value = 0;
    if (position < file_.size() && sizeof(T) <= file_.size() - position)
      std::memcpy(&value, file_.data() + position, sizeof(T));
    return value;
  }

  template <typename T>
  void put(size_t position, T value) {
    file_.replace(position, sizeof(T), reinterpret_cast<const char*>(&value), sizeof(T));
  }

  size_t follow(size_t position) const { return position + at<uint32_t>(position); }
  size_t fieldsOf(size_t table) const { return table - at<int32_t>(table); }

  bool isTable(size_t position) const {
    const size_t bytes = at<uint16_t>(fieldsOf(position));
    return position != 0 && position + 4 <= file_.size() && bytes >= 4 && bytes <= 4 + 2 * kMostFields;
  }

  uint16_t offsetOf(size_t table, size_t field) const {
    const size_t entry = 4 + 2 * field;
    return isTable(table) && entry < at<uint16_t>(fieldsOf(table)) ? at<uint16_t>(fieldsOf(table) + entry)
                                                                   : 0;
  }

  /// Where a field points, or 0.
  size_t child(size_t table, size_t field) const {
    return offsetOf(table, field) == 0 ? 0 : follow(table + offsetOf(table, field));
  }

  /// Any table of a list, or 0.
  size_t entryOf(size_t list) {
    const size_t table = list == 0 ? 0 : follow(list + 4 + 4 * below(at<uint32_t>(list)));
    return isTable(table) ? table : 0;
  }

  void set(size_t table, size_t field, const std::vector<int32_t>& words) {
    std::vector<uint16_t> fields = {4 + 2 * kMostFields, 0};
    for (size_t i = 0; i < kMostFields; ++i) fields.push_back(offsetOf(table, i));
    file_.resize((file_.size() + 3) / 4 * 4);
    fields[2 + field] = static_cast<uint16_t>(file_.size() - table);
    for (const int32_t word : words) put(file_.size(), word);
    put(table, static_cast<int32_t>(table - file_.size()));
    for (const uint16_t offset : fields) put(file_.size(), offset);
  }

  template <typename Draw>
  void setList(size_t table, size_t field, Draw draw) {
    std::vector<int32_t> words = {4, static_cast<int32_t>(below(6))};
    for (int32_t i = 0; i < words[1]; ++i) words.push_back(draw());
    set(table, field, words);
  }

  int32_t number() {
    static constexpr int32_t kIntegers[] = {INT32_MIN, INT32_MAX, 1 << 30, 1 << 16, 1000, 255, 17, 29};
    static constexpr float kReals[] = {0.5, -1, 2, 1e-30F, 3e38F, INFINITY, NAN};
    const size_t choice = below(8);
    if (choice == 0) return kIntegers[below(std::size(kIntegers))];
    if (choice == 1) return std::bit_cast<int32_t>(kReals[below(std::size(kReals))]);
    return static_cast<int32_t>(below(11)) - 2;
  }

  void change(size_t table, size_t field) {
    const size_t list = child(table, field);
    const size_t length = list == 0 || list % 4 != 0 ? 0 : at<uint32_t>(list);
    const bool mayBeList = length > 0 && list + 4 + 4 * length <= file_.size();
    if (mayBeList && below(4) != 0) return put(list + 4 + 4 * below(length), number());
    if (below(mayBeList ? 2 : 6) == 0) return setList(table, field, [&] { return number(); });
    set(table, field, {number()});
  }

  std::string& file_;
  std::minstd_rand random_;
};

}  // namespace

std::string mutateMnn(Bytes input, unsigned seed) {
  const std::string original(reinterpret_cast<const char*>(input.data()), input.size());
  std::string file = original;
  if (seed % 8 != 0) MnnMutation(file, seed).apply();
  return file == original ? "" : file;
}

}  // namespace lz::fuzz
