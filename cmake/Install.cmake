# Installs the headers, both libraries, and the files that find_package(lazulite) reads.

include(CMakePackageConfigHelpers)
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/lazulite")

# Dependencies from a prefix of their own, such as a conda environment, are off the loader's path. CMake leaves
# that folder out when the compiler lives there too. They may also need that prefix's newer C++ runtime, which
# a program built by an older compiler must then use in place of its own.
get_target_property(dnnl_library DNNL::dnnl LOCATION)
cmake_path(GET dnnl_library PARENT_PATH dependency_folder)
if(NOT dependency_folder MATCHES "^/(usr/)?lib" AND NOT CMAKE_CROSSCOMPILING)
  foreach(target IN ITEMS runtime_library lazulite_library)
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "${dependency_folder}")
    target_link_options(${target} INTERFACE "LINKER:-rpath-link,${dependency_folder}")
    if(EXISTS "${dependency_folder}/libstdc++.so.6")
      target_link_libraries(${target} INTERFACE "$<INSTALL_INTERFACE:${dependency_folder}/libstdc++.so.6>")
    endif()
  endforeach()
endif()

install(TARGETS runtime_library lazulite_library EXPORT lazulite COMPONENT library)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT library)
install(EXPORT lazulite NAMESPACE lazulite:: FILE lazuliteTargets.cmake
  DESTINATION "${package_folder}" COMPONENT library)

configure_package_config_file(cmake/lazuliteConfig.cmake.in lazuliteConfig.cmake
  INSTALL_DESTINATION "${package_folder}")
write_basic_package_version_file(lazuliteConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/lazuliteConfig.cmake" "${PROJECT_BINARY_DIR}/lazuliteConfigVersion.cmake"
  DESTINATION "${package_folder}" COMPONENT library)
