// What a loaded model keeps of its folder besides the weights, and what of that goes back with them.
#pragma once

#include <filesystem>

#include "formats/hugging_face/carried_files.hpp"
#include "formats/hugging_face/config.hpp"

namespace lz::hugging_face {

using Metadata = std::map<std::string, std::string>;

inline constexpr std::string_view kCompanionFiles[] = {kGenerationFile, kPreprocessorFile};
inline constexpr std::string_view kTokenizerFiles[] = {kTokenizerFile, kTokenizerConfigFile,
                                                       kChatTemplateFile};

bool classifies(Task task);

/// `stored`, which came with the weights, and what the other files give.
Metadata metadataOf(const std::filesystem::path& folder, const Config& config, std::string_view configText,
                    Metadata stored);
/// What goes with the weights: the entries that the folder's other files do not give back.
Metadata metadataToStore(Metadata metadata, const Config& config);

}  // namespace lz::hugging_face
