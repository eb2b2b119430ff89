// The processes that `mpirun` started. Link `lazulite::mpi` beside either of the other libraries.
#pragma once

#include "lazulite/communicator.hpp"

namespace lz {

/// Starts MPI unless the program has, and then ends it at exit. Without `mpirun` there is one process.
Communicator& mpiWorld();

}  // namespace lz
