// `fuzz --READER [libFuzzer's arguments]` feeds one reader with mutations of its corpus. libFuzzer passes
// over a flag with two dashes, and hands it on to the processes that it starts.

#include <algorithm>
#include <cstdint>
#include <iostream>

#include "lazulite/executor.hpp"
#include "tests/fuzz/mutators/mutators.hpp"
#include "tests/fuzz/readers.hpp"

namespace {

constexpr std::pair<std::string_view, lz::fuzz::Mutator> kMutators[] = {
    {"lz", lz::fuzz::mutateLz},
    {"checkpoint", lz::fuzz::mutateLz},
    {"safetensors", lz::fuzz::mutateSafetensors},
    {"npy", lz::fuzz::mutateNpy},
    {"mnn", lz::fuzz::mutateMnn},
    {"ncnn", lz::fuzz::mutateNcnn},
    {"onnx", lz::fuzz::mutateOnnx},
    {"pt2", lz::fuzz::mutateListedJson},
    {"pipeline", lz::fuzz::mutateListedJson},
};

/// Null unless the chosen reader has one.
lz::fuzz::Mutator mutator = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): the runtimes fix these names.
extern "C" int LLVMFuzzerRunDriver(int* argc, char*** argv, int (*test)(const uint8_t*, size_t));
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  const std::string changed = mutator != nullptr ? mutator(std::as_bytes(std::span(data, size)), seed) : "";
  if (changed.empty() || changed.size() > capacity) return LLVMFuzzerMutate(data, size, capacity);
  std::ranges::copy(changed, data);
  return changed.size();
}

/// A tensor past this size is an exception, as on a small device. Any other allocation past it is a finding.
extern "C" const char* __asan_default_options() {
  return "allocator_may_return_null=1:max_allocation_size_mb=64:quarantine_size_mb=32";
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)

int main(int argc, char** argv) {
  using lz::fuzz::Reader;
  const std::span<const Reader> readers = lz::fuzz::readers();
  static const auto reader = std::ranges::find_if(readers, [&](const Reader& each) {
    return std::find(argv, argv + argc, "--" + std::string(each.name)) != argv + argc;
  });
  if (reader == readers.end()) {
    std::cerr << "fuzz: name a reader:";
    for (const Reader& each : readers) std::cerr << " --" << each.name;
    std::cerr << '\n';
    return 2;
  }
  for (const auto& [name, own] : kMutators) {
    if (name == reader->name) mutator = own;
  }
  lz::Executor::global()->setThreads(1);
  return LLVMFuzzerRunDriver(&argc, &argv, [](const uint8_t* data, size_t size) {
    lz::fuzz::accepts(*reader, std::as_bytes(std::span(data, size)));
    return 0;
  });
}
