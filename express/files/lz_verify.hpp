// The checks that come before an .lz file's graph is read: its size, its checksums, its limits and its
// offsets.
#pragma once

#include "core/message.hpp"
#include "express/files/lz_layout.hpp"
#include "model_generated.h"

namespace lz {

template <typename... Parts>
[[noreturn]] void failAsDamaged(const Parts&... parts) {
  fail<FileError>("the file is damaged: ", parts...);
}

template <typename... Parts>
[[noreturn]] void failAsTooNew(const Parts&... parts) {
  fail<FileError>(parts..., ", which this version of Lazulite does not know; a newer one may");
}

/// A flatbuffer can refer to one list any number of times, and ours never do.
[[noreturn]] inline void failAsRepetitive() {
  failAsDamaged("its graph refers to the same parts again and again");
}

LzHeader checkedHeader(std::span<const std::byte> file);
/// Every offset in the result can be followed.
const stored::Model& verifiedGraph(std::span<const std::byte> file, const LzHeader& header);

}  // namespace lz
