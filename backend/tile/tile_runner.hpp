// Runs a tile program over blocks of its index space, from any number of threads.
#pragma once

#include "backend/kernel.hpp"
#include "backend/tile/tile_program.hpp"

namespace lz {

class TileRunner {
 public:
  /// With `sharedTotals`, no two threads' blocks add to the same element of a reduction.
  TileRunner(TileProgram program, int threads, bool sharedTotals);

  TileRunner(const TileRunner&) = delete;
  TileRunner& operator=(const TileRunner&) = delete;

  const TileProgram& program() const { return program_; }
  size_t scratchBytes() const { return threadBytes_ * threads_; }
  size_t footprintBytes() const;

  void begin(const Buffers& buffers) const;
  void runBlock(const Buffers& buffers, int thread, const Block& block) const;
  void end(const Buffers& buffers) const;

 private:
  struct Tile;
  /// Where a thread's state for one reduction lies in its scratch.
  struct Totals {
    size_t partial = 0;
    size_t wide = 0;
    size_t pending = 0;
  };

  void runTile(const Buffers& buffers, std::byte* scratch, const Tile& tile) const;
  void accumulate(const Buffers& buffers, std::byte* scratch, const Tile& tile, int index,
                  const std::byte* values) const;
  void runChain(const Buffers& buffers, std::byte* scratch, const Tile& tile, const TileStep& step) const;
  void cascade(const Buffers& buffers, std::byte* scratch, const Tile& tile, int index) const;
  std::byte* partialOf(const Buffers& buffers, std::byte* scratch, int index) const;

  TileProgram program_;
  /// The tensors that are read or written where they lie, one tile after another.
  std::vector<const TileTransfer*> streams_;
  int threads_;
  bool sharedTotals_;
  size_t slotsOffset_ = 0;
  size_t filledOffset_ = 0;
  std::vector<Totals> totals_;
  size_t threadBytes_ = 0;
};

}  // namespace lz
