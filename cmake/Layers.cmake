# Each source folder is an object library that sees only the headers of the folders it may use.

function(lazulite_compile_options target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    COMPILE_WARNING_AS_ERROR ${LAZULITE_WARNINGS_AS_ERRORS})
endfunction()

# lazulite_layer(NAME [USES layer...] [LINKS library...])
function(lazulite_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;LINKS")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${name}/*.cpp")
  add_library(lazulite_${name} OBJECT ${sources})
  lazulite_compile_options(lazulite_${name})
  target_compile_options(lazulite_${name} PRIVATE -fno-semantic-interposition)
  target_link_libraries(lazulite_${name} PRIVATE ${layer_LINKS})

  # A folder that holds nothing but a link to this layer, so that an include against the layering fails.
  file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/layers/${name}")
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${name}" "${PROJECT_BINARY_DIR}/layers/${name}/${name}" SYMBOLIC)
  target_include_directories(lazulite_${name} PRIVATE "${PROJECT_SOURCE_DIR}/include")
  foreach(visible IN LISTS name layer_USES)
    target_include_directories(lazulite_${name} PRIVATE "${PROJECT_BINARY_DIR}/layers/${visible}")
  endforeach()
endfunction()
