// Temporary file, sync, rename.
#include "express/files/atomic_write.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <optional>

#include "core/hash.hpp"
#include "express/files/file_descriptor.hpp"

namespace lz {
namespace {

void writeAll(const FileDescriptor& file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) failWithSystemError();
    bytes = bytes.subspan(static_cast<size_t>(written));
  }
}

/// Makes the rename last through a power cut. The file is whole by now, so a folder that cannot be synced
/// is no failure of the save.
void syncFolder(const std::filesystem::path& folder) {
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor >= 0) ::fsync(FileDescriptor(descriptor).get());
}

/// Waits for the file's lock, and returns whether `path` still names that file. Its writer may have renamed
/// it.
bool lockIfStillAt(const FileDescriptor& file, const std::filesystem::path& path) {
  while (::flock(file.get(), LOCK_EX) != 0 && errno == EINTR) continue;
  struct stat held{};
  struct stat named{};
  if (::fstat(file.get(), &held) != 0) failWithSystemError();
  return ::lstat(path.c_str(), &named) == 0 && named.st_ino == held.st_ino;
}

/// Writers of one target share one temporary name and take turns by its lock. So what a killed writer left
/// is removed by the next, and a disk does not fill up however often the power fails.
void createLocked(const std::filesystem::path& path, std::optional<FileDescriptor>& file) {
  while (true) {
    int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    const bool created = descriptor >= 0 || errno != EEXIST;
    if (!created) descriptor = ::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (!created && descriptor < 0 && errno == ENOENT) continue;
    if (!lockIfStillAt(file.emplace(descriptor), path)) continue;
    if (created) return;
    if (::unlink(path.c_str()) != 0) failWithSystemError();
  }
}

}  // namespace

void writeAtomically(const std::filesystem::path& path, const std::function<void(const ByteSink&)>& produce) {
  // Through a symbolic link, it is the file behind the link that is replaced.
  std::error_code error;
  const std::filesystem::path target = std::filesystem::weakly_canonical("." / path, error);
  if (error) fail<FileError>(error.message());
  struct stat existing{};
  const bool exists = ::stat(target.c_str(), &existing) == 0;
  if (exists && !S_ISREG(existing.st_mode)) fail<FileError>("it exists and is not a regular file");

  const std::string name = target.filename().string();
  const std::filesystem::path temporary =
      target.parent_path() / message(".saving-", ::geteuid(), "-", hashBytes(name.data(), name.size()));
  std::optional<FileDescriptor> locked;
  createLocked(temporary, locked);
  const FileDescriptor& file = *locked;
  try {
    if (exists && ::fchmod(file.get(), existing.st_mode & 0777) != 0) failWithSystemError();
    produce([&](std::span<const std::byte> bytes) { writeAll(file, bytes); });
    if (::fsync(file.get()) != 0 || ::rename(temporary.c_str(), target.c_str()) != 0) failWithSystemError();
  } catch (...) {
    ::unlink(temporary.c_str());
    throw;
  }
  syncFolder(target.parent_path());
}

}  // namespace lz
