// Shares out work so that a thread which is done helps the others: tasks differ in length, and cores in
// speed.
#pragma once

#include "backend/team.hpp"

namespace lz {

/// Each thread takes an even share of `count` tasks in order, and then the last that remain of the others'
/// shares. So no result may depend on which thread does a task.
void parallelTasks(int threads, int64_t count, FunctionRef<void(int thread, int64_t task)> work);

/// Where every cut costs something, a thread's share is one large piece and two small ones for others to
/// take.
inline constexpr int kPieces = 3;

/// Piece number `piece` of `share`, cut at multiples of `unit`. It may be empty.
Range pieceOf(Range share, int piece, int64_t unit = 1);

/// As `parallelFor`, but with `inPieces` each share is cut as `pieceOf` does, and its pieces are such tasks.
/// `part` numbers the ranges in order, empty ones included.
void parallelPieces(int threads, int64_t count, bool inPieces,
                    FunctionRef<void(int thread, int part, Range)> work);

}  // namespace lz
