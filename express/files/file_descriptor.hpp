// An open file that closes itself.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/message.hpp"

namespace lz {

/// Throws a `FileError` with the text of `errno`.
[[noreturn]] inline void failWithSystemError() { fail<FileError>(std::generic_category().message(errno)); }

class FileDescriptor {
 public:
  /// Takes what `open` returned, and throws if that is a failure.
  explicit FileDescriptor(int descriptor) : descriptor_(descriptor) {
    if (descriptor < 0) failWithSystemError();
  }
  ~FileDescriptor() { ::close(descriptor_); }
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;

  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

}  // namespace lz
