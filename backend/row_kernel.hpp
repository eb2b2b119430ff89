// A kernel whose result need never exist as a whole, if only its epilogue reads it.
#pragma once

#include "backend/kernel.hpp"

namespace lz {

class RowKernel : public BlockKernel {
 public:
  /// Gets a block of whole rows and where they lie. It must not write there.
  using RowsDone = FunctionRef<void(int thread, const Block&, void* rows)>;

  /// Computes into `output`, or into scratch memory if that is null.
  virtual void runRows(const Buffers& buffers, void* output, RowsDone done) const = 0;

  void runBlocks(const Buffers& buffers, BlockDone done) const final {
    runRows(buffers, buffers.outputs[0], [&](int thread, const Block& block, void*) { done(thread, block); });
  }
};

}  // namespace lz
