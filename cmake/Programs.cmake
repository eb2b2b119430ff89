# What is built on the libraries: programs, which land in the build folder's bin/, and Python's extension modules.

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

# lazulite_extension_module(TARGET NAME source...) makes the module lazulite.NAME.
function(lazulite_extension_module target name)
  Python_add_library(${target} MODULE WITH_SOABI ${ARGN})
  lazulite_compile_options(${target})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name}
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/python/lazulite")
  lazulite_runs_from(${target} .)
  install(TARGETS ${target} DESTINATION lazulite COMPONENT python EXCLUDE_FROM_ALL)
endfunction()
