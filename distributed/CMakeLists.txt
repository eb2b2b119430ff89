# lazulite::mpi, apart from the other libraries so that only its users need MPI.
