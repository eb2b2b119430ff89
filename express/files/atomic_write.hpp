// Writes a file so that its path holds either the old contents or all of the new ones.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>

namespace lz {

/// Takes the next bytes of a file.
using ByteSink = std::function<void(std::span<const std::byte>)>;

/// What `produce` hands to its sink goes to a temporary file beside `path`, which is synced and renamed.
/// Throws a `FileError` with the cause alone; the caller adds the path.
void writeAtomically(const std::filesystem::path& path, const std::function<void(const ByteSink&)>& produce);

}  // namespace lz
