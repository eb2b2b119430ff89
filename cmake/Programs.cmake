# The project's own programs: examples, benchmarks and tests. All land in the build folder's bin/.

# lazulite_program(NAME source...)
function(lazulite_program name)
  add_executable(${name} ${ARGN})
  lazulite_compile_options(${name})
  lazulite_join_folders(${name})
  target_link_libraries(${name} PRIVATE lazulite::lazulite)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
endfunction()

# lazulite_test(NAME source...) makes the GoogleTest program NAME, which may include internal headers.
# ctest lists its cases when it runs, never during the build.
function(lazulite_test name)
  lazulite_program(${name} ${ARGN})
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_definitions(${name} PRIVATE "LAZULITE_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")
  # Optimising test code costs more time in the build than it saves in the run.
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
endfunction()
