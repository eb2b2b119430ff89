# lazulite::mpi, apart from the other libraries so that only its users need MPI. It implements an interface and
# calls nothing of theirs, so it serves lazulite::runtime and lazulite::lazulite alike.

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)

add_library(mpi_library world.cpp)
add_library(lazulite::mpi ALIAS mpi_library)
lazulite_compile_options(mpi_library)
target_link_libraries(mpi_library PRIVATE MPI::MPI_CXX)
target_include_directories(mpi_library PUBLIC
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
set_target_properties(mpi_library PROPERTIES
  EXPORT_NAME mpi
  OUTPUT_NAME lazulite_mpi
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  INSTALL_RPATH_USE_LINK_PATH ON)
get_target_property(dependency_path lazulite_library INSTALL_RPATH)
if(dependency_path)
  set_property(TARGET mpi_library APPEND PROPERTY INSTALL_RPATH "${dependency_path}")
endif()
install(TARGETS mpi_library EXPORT lazulite COMPONENT library)

if(LAZULITE_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  Python_add_library(mpi_extension MODULE WITH_SOABI python_module.cpp)
  lazulite_compile_options(mpi_extension)
  target_link_libraries(mpi_extension PRIVATE lazulite::mpi)
  set_target_properties(mpi_extension PROPERTIES
    OUTPUT_NAME _mpi
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/python/lazulite"
    INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS mpi_extension DESTINATION lazulite COMPONENT python EXCLUDE_FROM_ALL)
endif()
