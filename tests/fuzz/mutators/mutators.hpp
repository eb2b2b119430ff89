// Mutations that know a format's structure. Only the fuzzer is built with them.
#pragma once

#include <string>

#include "tests/fuzz/readers.hpp"

namespace lz::fuzz {

/// Gives a changed copy of the input, or nothing to leave it to libFuzzer's changes of bytes.
using Mutator = std::string (*)(Bytes input, unsigned seed);

std::string mutateLz(Bytes input, unsigned seed);
std::string mutateSafetensors(Bytes input, unsigned seed);
std::string mutateNpy(Bytes input, unsigned seed);
std::string mutateMnn(Bytes input, unsigned seed);
std::string mutateNcnn(Bytes input, unsigned seed);
std::string mutateOnnx(Bytes input, unsigned seed);
/// For the inputs of `zipListedBy`.
std::string mutateListedJson(Bytes input, unsigned seed);

}  // namespace lz::fuzz
