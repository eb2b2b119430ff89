# Generates C++ headers from the FlatBuffers schemas of a layer.

# Everything that clang-tidy needs to have been built.
add_custom_target(lazulite_generated)

function(lazulite_flatbuffers_headers layer)
  if(TARGET flatbuffers::flatbuffers)
    set(flatbuffers flatbuffers::flatbuffers)
  else()
    set(flatbuffers flatbuffers::flatbuffers_shared)
  endif()
  target_include_directories(lazulite_${layer} SYSTEM PRIVATE
    "$<TARGET_PROPERTY:${flatbuffers},INTERFACE_INCLUDE_DIRECTORIES>")
endfunction()

function(lazulite_schemas layer)
  set(folder "${PROJECT_BINARY_DIR}/generated/${layer}")
  file(MAKE_DIRECTORY "${folder}")
  file(GLOB_RECURSE schemas CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${layer}/*.fbs")
  foreach(schema IN LISTS schemas)
    cmake_path(GET schema STEM stem)
    add_custom_command(OUTPUT "${folder}/${stem}_generated.h" DEPENDS "${schema}" VERBATIM
      COMMAND "${LAZULITE_FLATC}" --cpp --scoped-enums -o "${folder}" "${schema}")
    add_custom_target(${stem}_schema DEPENDS "${folder}/${stem}_generated.h")
    add_dependencies(lazulite_${layer} ${stem}_schema)
    add_dependencies(lazulite_generated ${stem}_schema)
  endforeach()
  target_include_directories(lazulite_${layer} SYSTEM PRIVATE "${folder}")
  lazulite_flatbuffers_headers(${layer})
endfunction()
