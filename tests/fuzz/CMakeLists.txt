# What drives each reader, shared by the replay of the corpus and by the fuzzer.

file(GLOB sources CONFIGURE_DEPENDS "*.cpp")
list(FILTER sources EXCLUDE REGEX "/(main|replay_test).cpp$")
add_library(fuzz_readers OBJECT ${sources})
lazulite_compile_options(fuzz_readers)
lazulite_join_folders(fuzz_readers)
target_compile_options(fuzz_readers PRIVATE -O0)
target_include_directories(fuzz_readers PUBLIC "${PROJECT_SOURCE_DIR}")
# Repairing the checksums of an .lz file takes its schema.
target_include_directories(fuzz_readers SYSTEM PRIVATE "$<TARGET_PROPERTY:lazulite_express,INCLUDE_DIRECTORIES>")
add_dependencies(fuzz_readers model_schema)
target_compile_definitions(fuzz_readers PRIVATE "LAZULITE_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")
target_link_libraries(fuzz_readers PUBLIC lazulite::lazulite)

lazulite_test(corpus_tests replay_test.cpp)
target_link_libraries(corpus_tests PRIVATE fuzz_readers)

if(LAZULITE_LIBFUZZER)
  file(GLOB mutators CONFIGURE_DEPENDS "mutators/*.cpp")
  lazulite_program(fuzz main.cpp ${mutators})
  # Protobuf's inline code would mark its lists for AddressSanitizer, and its library does not.
  target_compile_options(fuzz PRIVATE -O0 -fno-sanitize=all)
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-runtime-dir OUTPUT_VARIABLE runtimes OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_library(LIBFUZZER_LIBRARY NAMES clang_rt.fuzzer_no_main clang_rt.fuzzer_no_main-${CMAKE_SYSTEM_PROCESSOR}
    HINTS "${runtimes}" REQUIRED)
  target_link_libraries(fuzz PRIVATE fuzz_readers ONNX::onnx protobuf::libprotobuf
    "$<LINK_LIBRARY:WHOLE_ARCHIVE,${LIBFUZZER_LIBRARY}>")
endif()
