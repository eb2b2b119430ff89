// The types in a generated class's interface.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace lz::portable {

enum class Status : std::uint8_t {
  Ok,
  CannotRead,
  CannotWrite,
  NotParams,
  OtherVersion,
  OtherModel,
  Damaged,
  Misaligned,
  NoParams,
  IndexOutOfRange,
  LossNotFinite,
};

inline const char* describe(Status status) {
  constexpr const char* kTexts[] = {
      "no error",
      "the file cannot be read",
      "the file cannot be written",
      "this is not a .params file",
      "the .params file is of another version of the format",
      "the .params file was written for other code",
      "the .params file is damaged",
      "the parameters must lie at a multiple of 64 bytes",
      "no parameters have been loaded",
      "an index or a label is out of range",
      "the loss is not finite; nothing was updated",
  };
  return kTexts[static_cast<int>(status)];
}

struct TensorInfo {
  /// As in the model.
  const char* name;
  /// Such as "float32[1, 10]".
  const char* type;
  /// Where it lies in its struct.
  std::size_t offset;
  std::size_t bytes;
};

}  // namespace lz::portable
