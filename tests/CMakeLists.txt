# One GoogleTest program for each source folder, named FOLDER_tests.

include(GoogleTest)

foreach(folder IN ITEMS core backend express train formats memory)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${folder}/*.cpp")
  if(sources)
    lazulite_test(${folder}_tests ${sources})
  endif()
endforeach()

# The one part of the tests whose own loops take more time than compiling them.
set_source_files_properties(backend/naive_interpreter.cpp PROPERTIES COMPILE_OPTIONS -O2)

file(GLOB op_tests CONFIGURE_DEPENDS ops/CMakeLists.txt)
if(op_tests)
  add_subdirectory(ops)
endif()

add_subdirectory(fuzz)
add_subdirectory(threads)

# Python tests run this one.
lazulite_program(follow_pytorch programs/follow_pytorch.cpp)
target_include_directories(follow_pytorch PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_options(follow_pytorch PRIVATE -O0)
