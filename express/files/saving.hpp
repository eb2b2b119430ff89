// Puts the path into the errors of a writer.
#pragma once

#include "core/message.hpp"
#include "express/files/atomic_write.hpp"
#include "lazulite/error.hpp"

namespace lz {

template <typename Write>
void whileSaving(const std::filesystem::path& path, const Write& write) {
  try {
    write();
  } catch (const Error&) {
    rethrowWithContext(message("cannot save \"", path.string(), "\": "));
  }
}

/// `writeAtomically`, with the path in its errors.
inline void saveFile(const std::filesystem::path& path, const std::function<void(const ByteSink&)>& produce) {
  whileSaving(path, [&] { writeAtomically(path, produce); });
}

}  // namespace lz
