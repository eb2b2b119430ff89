// The kernel of every op that is a list of strided copies.
#include "backend/arrays/rows.hpp"
#include "backend/arrays/strided_copy.hpp"
#include "core/moves.hpp"
#include "lazulite/tensor.hpp"

namespace lz {
namespace {

class CopyKernel : public Kernel {
 public:
  explicit CopyKernel(const KernelRequest& request) {
    const Moves moves = movesOf(request.op, request.attributes, request.inputs, request.outputs);
    filler_ = Tensor::scalar(moves.filler, request.outputs[0].dtype);
    startsFromInput_ = moves.startsFromInput;
    for (const std::vector<Move>& list : moves.phases) {
      Phase& phase = phases_.emplace_back();
      int64_t elements = 0;
      for (const Move& move : list) {
        if (request.op == Op::Split && !request.used[move.output]) continue;
        phase.moves.push_back(
            {StridedCopy(move.shape, move.from, move.to, filler_.bytes()), move.source, move.output});
        elements += elementCount(move.shape);
        phase.threads = threadsFor(2 * elements, request.threads);
      }
    }
  }

  bool canOverwrite(int /*output*/, int input) const override { return startsFromInput_ && input == 0; }
  size_t footprintBytes() const override {
    size_t moves = 1;
    for (const Phase& phase : phases_) moves += phase.moves.size();
    return moves * 2 * sizeof(Task);
  }

  void run(const Buffers& buffers) const override {
    const bool inPlace = startsFromInput_ && buffers.inputs[0] == buffers.outputs[0];
    for (const Phase& phase : std::span(phases_).subspan(inPlace ? 1 : 0)) {
      parallelRun(phase.threads, [&](int thread) {
        // Rotating the shares spreads moves of a single piece over the threads.
        int share = thread;
        for (const Task& move : phase.moves) {
          const void* from = move.source == Move::kFiller   ? filler_.data()
                             : move.source == Move::kOutput ? buffers.outputs[0]
                                                            : buffers.inputs[move.source];
          move.copy.run(from, buffers.outputs[move.output],
                        shareOf(move.copy.pieces(), phase.threads, share));
          if (move.copy.pieces() < phase.threads) share = (share + 1) % phase.threads;
        }
      });
    }
  }

 private:
  struct Task {
    StridedCopy copy;
    int source;
    int output;
  };
  struct Phase {
    std::vector<Task> moves;
    int threads = 1;
  };

  Tensor filler_;
  std::vector<Phase> phases_;
  bool startsFromInput_ = false;
};

}  // namespace

KernelRows movementKernels() {
  KernelRows rows;
  for (const Op op : opsThatMove()) rows.push_back({op, makeKernelOf<CopyKernel>});
  return rows;
}

}  // namespace lz
