// The text of NAME.h, NAME.cpp and main.cpp.
#pragma once

#include "formats/cpp/placement.hpp"

namespace lz::cpp {

/// A model's inputs or outputs as the members of a struct.
struct Members {
  explicit Members(const std::vector<Named<Type>>& named);
  /// To the members of the struct `object`.
  Texts pointers(const std::string& object) const;

  std::vector<Named<Type>> tensors;
  Texts identifiers;
};

struct GeneratedClass {
  const CompileOptions& options;
  const Members& inputs;
  const Members& outputs;
  const Declarations& declarations;
  const ParamsImage& params;
  uint64_t fingerprint;
  size_t arenaBytes;
  Texts run;
  Texts step;

  std::string header() const;
  std::string source() const;
  std::string program() const;
};

}  // namespace lz::cpp
