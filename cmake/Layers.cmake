# Each source folder is an object library that sees only the headers of the folders it may use.

function(lazulite_compile_options target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    COMPILE_WARNING_AS_ERROR ${LAZULITE_WARNINGS_AS_ERRORS})
endfunction()

# Parsing the standard library is a third of the time of most source files. Further headers may follow.
function(lazulite_precompile target)
  target_precompile_headers(${target} PRIVATE <algorithm> <array> <cmath> <filesystem> <functional> <map> <memory>
    <numeric> <optional> <set> <span> <string> <unordered_map> <unordered_set> <variant> <vector> ${ARGN})
endfunction()

# Under CMAKE_UNITY_BUILD each folder is one unit, so that templates are compiled once for all its sources. A Highway
# source includes itself, so it stands alone.
function(lazulite_join_folders target)
  if(NOT CMAKE_UNITY_BUILD)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  # GCC takes a private type in an included source for one in a header.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    file(STRINGS "${source}" includes_itself REGEX HWY_TARGET_INCLUDE)
    if(NOT includes_itself)
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(RELATIVE_PATH folder BASE_DIRECTORY "${PROJECT_SOURCE_DIR}")
      string(MAKE_C_IDENTIFIER "${folder}" group)
      set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

# lazulite_layer(NAME [USES layer...] [LINKS library...] [HEADERS header-only-library...])
function(lazulite_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;LINKS;HEADERS")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${name}/*.cpp")
  add_library(lazulite_${name} OBJECT ${sources})
  lazulite_compile_options(lazulite_${name})
  lazulite_join_folders(lazulite_${name})
  list(LENGTH sources count)
  if(count GREATER 2)
    lazulite_precompile(lazulite_${name})
  endif()
  target_compile_options(lazulite_${name} PRIVATE -fno-semantic-interposition)
  # Counting a kernel's branches would only slow the fuzzer down.
  if(LAZULITE_LIBFUZZER AND NOT name STREQUAL "backend")
    target_compile_options(lazulite_${name} PRIVATE -fsanitize=fuzzer-no-link)
  endif()
  target_link_libraries(lazulite_${name} PRIVATE ${layer_LINKS} ${layer_HEADERS})
  set_target_properties(lazulite_${name} PROPERTIES LAZULITE_LINKS "${layer_LINKS}")

  # A folder that holds nothing but a link to this layer, so that an include against the layering fails.
  file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/layers/${name}")
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${name}" "${PROJECT_BINARY_DIR}/layers/${name}/${name}" SYMBOLIC)
  target_include_directories(lazulite_${name} PRIVATE "${PROJECT_SOURCE_DIR}/include")
  foreach(visible IN LISTS name layer_USES)
    target_include_directories(lazulite_${name} PRIVATE "${PROJECT_BINARY_DIR}/layers/${visible}")
  endforeach()
endfunction()

# lazulite_library(NAME OUTPUT file-name LAYERS layer...) makes the exported target lazulite::NAME.
function(lazulite_library name)
  cmake_parse_arguments(PARSE_ARGV 1 library "" "OUTPUT" "LAYERS")
  set(target ${name}_library)
  add_library(${target})
  lazulite_export(${target} ${name} ${library_OUTPUT})
  foreach(layer IN LISTS library_LAYERS)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:lazulite_${layer}>)
    get_target_property(links lazulite_${layer} LAZULITE_LINKS)
    target_link_libraries(${target} PRIVATE ${links})
  endforeach()
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    # Calls inside the library go straight to their target, not through the procedure linkage table.
    target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions)
  endif()
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
endfunction()
