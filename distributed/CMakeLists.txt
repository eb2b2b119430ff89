# lazulite::mpi, apart from the other libraries so that only its users need MPI. It implements an interface and
# calls nothing of theirs, so it serves lazulite::runtime and lazulite::lazulite alike.

add_library(mpi_library world.cpp)
lazulite_compile_options(mpi_library)
lazulite_export(mpi_library mpi lazulite_mpi)
target_link_libraries(mpi_library PRIVATE MPI::MPI_CXX)

if(LAZULITE_PYTHON)
  lazulite_extension_module(mpi_extension _mpi python_module.cpp)
  target_link_libraries(mpi_extension PRIVATE lazulite::mpi)
endif()
