// The names of the numbers by which a file gives each op's type.
#pragma once

#include <string>

namespace lz::mnn_reader {

/// "type 123" for a number that has no name here.
std::string nameOfOpType(int64_t type);

}  // namespace lz::mnn_reader
