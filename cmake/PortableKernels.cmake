# Embeds the text of the portable kernels, which generated C++ is made of, in the library.

block()
  file(GLOB kernels CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/formats/cpp/kernels/*.hpp")
  foreach(path IN LISTS kernels ITEMS core/scalar_math.hpp)
    file(READ "${PROJECT_SOURCE_DIR}/${path}" text)
    string(APPEND rows "{\"${path}\", R\"source(${text})source\"},\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${path}")
  endforeach()
  set(folder "${PROJECT_BINARY_DIR}/generated/formats")
  file(WRITE "${folder}/portable_sources.new" "${rows}")
  file(COPY_FILE "${folder}/portable_sources.new" "${folder}/portable_sources.inc" ONLY_IF_DIFFERENT)
  target_include_directories(lazulite_formats SYSTEM PRIVATE "${folder}")
endblock()
