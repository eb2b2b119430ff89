// The JSON files of a Hugging Face folder.
#pragma once

#include "lazulite/hugging_face.hpp"
#include "lazulite/image_classifier.hpp"

namespace lz::hugging_face {

struct Config {
  Architecture architecture;
  /// As many as the architecture has.
  std::vector<std::string> labels;
};

/// From the text of config.json. Throws for an option that would change the result and is not implemented.
Config readConfig(std::string_view text, std::optional<Task> task = {});
/// The text of config.json: `original`, which may be empty, with what `config` says.
std::string writeConfig(const Config& config, std::string_view original);
/// What comes before the names of the body's parameters in a model with a head, such as "bert.".
std::string bodyPrefixOf(const Architecture& architecture);
/// "LABEL_0", "LABEL_1" and so on.
std::vector<std::string> numberedLabels(int64_t count);

/// From the metadata entry "class_names". Empty unless it is a list of texts.
std::vector<std::string> readClassNames(std::string_view text);

/// From the text of preprocessor_config.json.
ImagePreprocessing readPreprocessing(std::string_view text, int64_t channels);

}  // namespace lz::hugging_face
