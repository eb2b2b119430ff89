# Installs the headers, both libraries, and the files that find_package(lazulite) reads.

include(CMakePackageConfigHelpers)
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/lazulite")

install(TARGETS runtime_library lazulite_library EXPORT lazulite COMPONENT library)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT library)
install(EXPORT lazulite NAMESPACE lazulite:: FILE lazuliteTargets.cmake
  DESTINATION "${package_folder}" COMPONENT library)

configure_package_config_file(cmake/lazuliteConfig.cmake.in lazuliteConfig.cmake
  INSTALL_DESTINATION "${package_folder}")
write_basic_package_version_file(lazuliteConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/lazuliteConfig.cmake" "${PROJECT_BINARY_DIR}/lazuliteConfigVersion.cmake"
  DESTINATION "${package_folder}" COMPONENT library)
