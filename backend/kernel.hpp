// What a kernel is: one instruction, prepared for fixed shapes and a thread count.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "backend/function_ref.hpp"
#include "core/op_table.hpp"

namespace lz {

struct KernelRequest {
  Op op = Op::Count;
  Attributes attributes;
  /// As they lie in memory, after the op's `LayoutRule`: dense and row-major. Inputs may be empty;
  /// an instruction whose outputs are all empty gets no kernel.
  Types inputs;
  Types outputs;
  /// For each input, whether it rarely changes between runs, so that packing it once pays.
  std::vector<bool> stable;
  /// For each output, whether anything reads it. An unread one has memory, but need not be written.
  std::vector<bool> used;
  Precision precision = Precision::Float32;
  int threads = 1;
};

/// The memory of one run. Only `scratch` is sure to be aligned, to 64 bytes.
struct Buffers {
  void* const* inputs = nullptr;
  void* const* outputs = nullptr;
  std::byte* scratch = nullptr;

  template <typename T>
  const T* input(int index) const {
    return static_cast<const T*>(inputs[index]);
  }
  template <typename T>
  T* output(int index = 0) const {
    return static_cast<T*>(outputs[index]);
  }
};

/// A kernel's wish to get a stable input in a layout of its own. Plans share the packed copy.
struct Packing {
  int input = 0;
  size_t bytes = 0;
  /// Equal for packings that turn the same tensor into the same bytes.
  uint64_t layout = 0;
  /// `packed` is aligned to 64 bytes.
  std::function<void(const void* plain, void* packed)> pack;
};

/// Part of an output, seen as a matrix whose columns are its last axis.
struct Block {
  int64_t firstRow = 0;
  int64_t rows = 0;
  int64_t firstColumn = 0;
  int64_t columns = 0;
};

struct BlockDone : FunctionRef<void(int thread, const Block&)> {
  template <typename Callable>
    requires(!std::is_same_v<Callable, BlockDone>)
  BlockDone(const Callable& callable, bool takesAnyThread = false)  // NOLINT(google-explicit-constructor)
      : FunctionRef(callable), anyThread(takesAnyThread) {}

  /// Whether no result depends on which thread hands over a block.
  bool anyThread;
};

/// Immutable: any number of threads may run it at once. A run takes no memory but its scratch.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void run(const Buffers& buffers) const = 0;
  virtual size_t scratchBytes() const { return 0; }
  /// Whether the result is right when `output` has the memory of `input`.
  virtual bool canOverwrite(int /*output*/, int /*input*/) const { return false; }
  virtual std::vector<Packing> packings() const { return {}; }
  /// Roughly what it keeps alive, generated code included, for the plan cache's bound.
  virtual size_t footprintBytes() const { return 256; }
};

/// A kernel with one output that hands over each block while it is still in cache, for an epilogue.
class BlockKernel : public Kernel {
 public:
  /// Calls `done` for finished blocks that cover the output once, from the thread that computed them,
  /// and never touches them again. Unless `done` takes any thread, each gets the same blocks in every run.
  virtual void runBlocks(const Buffers& buffers, BlockDone done) const = 0;
  void run(const Buffers& buffers) const final {
    runBlocks(buffers, {[](int, const Block&) {}, true});
  }
};

using KernelPtr = std::unique_ptr<const Kernel>;

struct KernelRow {
  Op op = Op::Count;
  KernelPtr (*make)(const KernelRequest&) = nullptr;
};
using KernelRows = std::vector<KernelRow>;

template <typename K>
KernelPtr makeKernelOf(const KernelRequest& request) {
  return std::make_unique<K>(request);
}

/// Looks the op up in the kernel table.
KernelPtr makeKernel(const KernelRequest& request);

// The rows of the kernel table.
KernelRows tileKernels();
/// Contractions, pooling, resampling and recurrences.
KernelRows networkKernels();
/// Transposition, movement, indexing, ordering and random numbers.
KernelRows arrayKernels();

}  // namespace lz
