# The Python package: the extension module, its type stubs, and an importable copy in the build folder.

set(package "${CMAKE_CURRENT_BINARY_DIR}/lazulite")

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
lazulite_extension_module(lazulite_extension _core ${bindings})
lazulite_join_folders(lazulite_extension)
target_link_libraries(lazulite_extension PRIVATE lazulite::lazulite pybind11::headers dlpack::dlpack)
set_target_properties(lazulite_extension PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
set_source_files_properties(bindings/package.cpp PROPERTIES COMPILE_DEFINITIONS "LAZULITE_VERSION=\"${PROJECT_VERSION}\"")
# Most of this code runs once, at import, and takes long to optimise. Operators are the exception.
target_compile_options(lazulite_extension PRIVATE -O1)
set_source_files_properties(bindings/variable_object.cpp PROPERTIES COMPILE_OPTIONS -O2)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/lazulite" lazulite/*.py lazulite/py.typed)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  file(MAKE_DIRECTORY "${package}/${folder}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/lazulite/${source}" "${package}/${source}" SYMBOLIC)
endforeach()

add_custom_command(OUTPUT "${package}/_core/__init__.pyi"
  COMMAND "${CMAKE_COMMAND}" -E env "PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR}"
          "${Python_EXECUTABLE}" -P "${CMAKE_CURRENT_SOURCE_DIR}/generate_stubs.py" "${package}/_core"
  DEPENDS lazulite_extension generate_stubs.py
  COMMENT "Generating the type stubs")
add_custom_target(lazulite_python ALL DEPENDS "${package}/_core/__init__.pyi")
if(LAZULITE_MPI)
  add_dependencies(lazulite_python mpi_extension)
endif()

# A wheel takes the Python sources from the source tree, and the stubs from the build.
install(DIRECTORY "${package}/_core" DESTINATION lazulite COMPONENT python EXCLUDE_FROM_ALL)
