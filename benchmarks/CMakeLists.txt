# Each source file here is a program of the same name.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  lazulite_program(${name} "${source}")
endforeach()

target_link_libraries(train_step PRIVATE hwy::hwy)
target_link_libraries(fma_peak PRIVATE hwy::hwy)
target_include_directories(fma_peak PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
# ./run bench builds the step, and needs both.
add_dependencies(train_step fma_peak)
