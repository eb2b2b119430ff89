# The op tests. Each NAME_cases.cpp defines NAMECases(), and joins the table by being here.

file(GLOB sources CONFIGURE_DEPENDS "*.cpp")
file(GLOB case_files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" "*_cases.cpp")
list(TRANSFORM case_files REPLACE "(.*)_cases.cpp" "LZ_CASE_FILE(\\1Cases)")
list(JOIN case_files "\n" case_list)
file(CONFIGURE OUTPUT case_files.inc CONTENT "${case_list}\n")

lazulite_test(ops_tests ${sources})
target_include_directories(ops_tests PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(ops_tests PRIVATE hwy::hwy)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_test(NAME ops_tests_on_avx2 COMMAND ops_tests --avx2 --gtest_brief=1)
endif()
