// A FlatBuffers table, read without a schema. Every access is verified against the file's bounds first.
#pragma once

#include <string>
#include <vector>

#include "express/files/file_contents.hpp"

namespace lz::mnn_reader {

/// A file, and how much more may be taken from it. Entries can share their bytes, so a small file can claim
/// much.
class Source {
 public:
  explicit Source(FileContents contents) : contents_(std::move(contents)) {}

  const FileContents& contents() const { return contents_; }
  /// Throws once the total is far above the file's size.
  void spend(size_t bytes);

 private:
  FileContents contents_;
  size_t spent_ = 0;
};

/// Bytes that are known to lie within a file.
struct Region {
  Source* file = nullptr;
  size_t offset = 0;
  size_t size = 0;

  /// As a vector. Throws unless the bytes are a whole number of elements.
  Tensor as(DType dtype) const;
  /// Takes the first `count` bytes off, or throws.
  Region take(uint64_t count);
};

/// Fields are numbered from 0. A table that the file leaves out has every field's default.
class Table {
 public:
  Table() = default;
  static Table rootOf(Source& file);

  explicit operator bool() const { return file_ != nullptr; }
  bool has(int field) const;

  int64_t integer(int field, int32_t fallback = 0) const;
  /// A field of one byte: a small enumeration, or a bool.
  int64_t code(int field, uint8_t fallback = 0) const;
  bool flag(int field, bool fallback = false) const { return code(field, fallback ? 1 : 0) != 0; }
  double real(int field, float fallback = 0) const;

  Region bytes(int field, size_t elementSize = 1) const;
  Tensor array(int field, DType dtype) const { return bytes(field, byteSize(dtype)).as(dtype); }
  /// A list of int32.
  Ints ints(int field) const { return array(field, DType::Int32).toVector<int64_t>(); }
  std::string text(int field) const;
  std::vector<std::string> texts(int field) const;
  Table table(int field) const;
  std::vector<Table> tables(int field) const;
  /// The length of a list of tables or texts.
  int64_t count(int field) const;

 private:
  Table(Source& file, size_t position);

  template <typename T>
  T scalar(int field, T fallback) const;
  /// The position of a field, or 0.
  size_t find(int field) const;
  /// Where each offset of a list points.
  std::vector<size_t> targets(int field) const;

  Source* file_ = nullptr;
  size_t position_ = 0;
};

}  // namespace lz::mnn_reader
