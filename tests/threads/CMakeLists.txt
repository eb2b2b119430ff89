# The test of many callers, on the runtime library alone so that a build under ThreadSanitizer is short.

option(LAZULITE_ARCHER "Tell ThreadSanitizer how LLVM's OpenMP runtime orders its threads" OFF)

lazulite_test(threads_tests many_callers_test.cpp)
set_target_properties(threads_tests PROPERTIES LINK_LIBRARIES "lazulite::runtime;GTest::gmock;GTest::gtest_main")

if(LAZULITE_ARCHER)
  find_library(ARCHER_LIBRARY archer_static REQUIRED)
  target_link_libraries(threads_tests PRIVATE ${ARCHER_LIBRARY})
  # The OpenMP runtime looks for this function in the process.
  target_link_options(threads_tests PRIVATE
    LINKER:--undefined=ompt_start_tool LINKER:--export-dynamic-symbol=ompt_start_tool)
endif()
