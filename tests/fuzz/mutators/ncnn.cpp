// Changes an ncnn model's parameters, layer types and wiring, so that its text still parses.

#include <iterator>
#include <random>
#include <set>
#include <sstream>
#include <vector>

#include "tests/fuzz/mutators/mutators.hpp"

namespace lz::fuzz {
namespace {

struct NcnnLayer {
  std::string type;
  std::string name;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  /// Each as in "0=16".
  std::vector<std::string> settings;
};

/// Empty if a line is no layer.
std::vector<NcnnLayer> ncnnLayersIn(const std::string& param) {
  std::istringstream lines(param);
  std::string line;
  std::getline(std::getline(lines, line), line);
  std::vector<NcnnLayer> layers;
  while (std::getline(lines, line)) {
    std::istringstream words(line);
    NcnnLayer& layer = layers.emplace_back();
    size_t inputs = 0;
    size_t outputs = 0;
    if (!(words >> layer.type >> layer.name >> inputs >> outputs)) return {};
    for (std::string word; words >> word;) {
      (layer.inputs.size() < inputs     ? layer.inputs
       : layer.outputs.size() < outputs ? layer.outputs
                                        : layer.settings)
          .push_back(word);
    }
  }
  return layers;
}

std::string paramOf(const std::vector<NcnnLayer>& layers) {
  std::ostringstream text;
  text << "7767517\n" << layers.size() << ' ' << layers.size() << '\n';
  for (const NcnnLayer& layer : layers) {
    text << layer.type << ' ' << layer.name << ' ' << layer.inputs.size() << ' ' << layer.outputs.size();
    for (const auto* words : {&layer.inputs, &layer.outputs, &layer.settings}) {
      for (const std::string& word : *words) text << ' ' << word;
    }
    text << '\n';
  }
  return text.str();
}

class NcnnMutation {
 public:
  NcnnMutation(std::vector<NcnnLayer>& layers, unsigned seed) : layers_(layers), random_(seed) {}

  /// `known` are layers of other inputs.
  void apply(const std::vector<NcnnLayer>& known) {
    const size_t at = below(layers_.size());
    NcnnLayer& layer = layers_[at];
    const size_t choice = below(16);
    if (choice < 3) return append(oneOf(known));
    if (choice == 3) {
      layer.type = oneOf(known).type;
    } else if (choice == 4) {
      layer.inputs.resize(below(layer.inputs.size() + 1));
      layer.inputs.push_back(blobOf(layers_[below(at + 1)]));
    } else if (choice == 5) {
      layer.outputs.push_back(newName());
    } else if (choice < 9 || layer.settings.empty()) {
      layer.settings.push_back(std::to_string(below(2) == 0 ? below(8) : below(29)) + "=" + value());
    } else if (choice == 9) {
      layer.settings.erase(layer.settings.begin() + static_cast<ptrdiff_t>(below(layer.settings.size())));
    } else {
      std::string& setting = layer.settings[below(layer.settings.size())];
      // In "-23303=", the last two digits are the id.
      const size_t first = setting.starts_with("-233") ? 4 : 0;
      setting = setting.substr(first, setting.find('=') - first) + "=" + value();
    }
  }

 private:
  size_t below(size_t limit) { return random_() % limit; }
  template <typename List>
  auto oneOf(const List& list) -> std::remove_cvref_t<decltype(list[0])> {
    return list[below(std::size(list))];
  }

  std::string newName() { return "b" + std::to_string(below(100000)); }
  std::string blobOf(const NcnnLayer& layer) { return layer.outputs.empty() ? "lost" : oneOf(layer.outputs); }

  std::string number() {
    static constexpr std::string_view kOdd[] = {
        "-233",        "-234", "233",  "101",   "1000", "65536", "1073741824", "2147483647",
        "-2147483648", "0.5",  "-0.5", "1e-30", "3e38", "1e300", "-inf",       "-nan"};
    return below(4) == 0 ? std::string(oneOf(kOdd)) : std::to_string(static_cast<int>(below(11)) - 2);
  }

  std::string size() {
    static constexpr std::string_view kCalls[] = {"+", "-", "*", "/", "//", "pow", "fmod", "remainder"};
    const std::string own = std::to_string(below(2)) + "whdcn"[below(5)];
    return below(2) == 0 ? own : std::string(oneOf(kCalls)) + "(" + own + "," + number() + ")";
  }

  std::string value() {
    const size_t choice = below(12);
    std::string text = choice == 0 ? size() : number();
    for (size_t more = choice < 3 ? below(4) : 0; more > 0; --more)
      text += "," + (choice == 0 ? size() : number());
    return choice == 0 ? '"' + text + '"' : text;
  }

  void append(NcnnLayer layer) {
    layer.name = newName();
    for (std::string& blob : layer.inputs) blob = blobOf(below(3) == 0 ? oneOf(layers_) : layers_.back());
    for (std::string& blob : layer.outputs) blob = newName();
    layers_.push_back(std::move(layer));
  }

  std::vector<NcnnLayer>& layers_;
  std::minstd_rand random_;
};

}  // namespace

std::string mutateNcnn(Bytes input, unsigned seed) {
  constexpr size_t kMostKnown = 2000;
  static std::vector<NcnnLayer> known;
  static std::set<std::pair<std::string, std::vector<std::string>>> seen;
  const std::string file(reinterpret_cast<const char*>(input.data()), input.size());
  const size_t end = std::min(file.find('\0'), file.size());
  std::vector<NcnnLayer> layers = ncnnLayersIn(file.substr(0, end));
  if (layers.empty() || seed % 8 == 0) return {};
  for (const NcnnLayer& layer : layers) {
    if (known.size() < kMostKnown && seen.emplace(layer.type, layer.settings).second) known.push_back(layer);
  }
  NcnnMutation(layers, seed).apply(known);
  return paramOf(layers) + file.substr(end);
}

}  // namespace lz::fuzz
