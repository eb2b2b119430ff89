#include "formats/hugging_face/json_keys.hpp"

#include "formats/hugging_face/folder_files.hpp"
#include "train/data/bounded_json.hpp"

namespace lz::hugging_face {

Json parseObject(std::string_view text, std::string_view file) try {
  // A configuration lists each of up to 2^20 labels twice.
  Json json = parseJson(text, {.bytes = kMostFileBytes, .values = size_t{1} << 22});
  if (!json.is_object()) fail<FileError>("it does not hold a JSON object");
  return json;
} catch (const Error&) {
  rethrowWithContext(message(file, ": "));
}

std::string textOf(const Json& json) try {
  return json.dump(2) + "\n";
} catch (const Json::exception& error) {
  fail("labels and names must be UTF-8: ", error.what());
}

}  // namespace lz::hugging_face
