# What is installed: the headers, the libraries, and the files that find_package(lazulite) reads.

include(CMakePackageConfigHelpers)
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/lazulite")

# Dependencies from a prefix of their own, such as a conda environment, are off the loader's path. CMake leaves
# that folder out when the compiler lives there too.
get_target_property(dnnl_library DNNL::dnnl LOCATION)
cmake_path(GET dnnl_library PARENT_PATH dependency_folder)
if(dependency_folder MATCHES "^/(usr/)?lib" OR CMAKE_CROSSCOMPILING)
  set(dependency_folder "")
endif()
cmake_path(GET dependency_folder PARENT_PATH dependency_prefix)

# Everything that `cmake --install` needs to have been built.
add_custom_target(lazulite_installable)

# Once installed in `folder` of the prefix, the target finds our libraries and their dependencies.
function(lazulite_runs_from target folder)
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
  file(RELATIVE_PATH to_libraries "${folder}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${to_libraries}" ${dependency_folder})
  set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()

# The Python package is a prefix of its own, with the libraries and the command that it uses.
function(lazulite_install_with_python target)
  install(TARGETS ${target}
    RUNTIME DESTINATION lazulite/bin COMPONENT python EXCLUDE_FROM_ALL
    LIBRARY DESTINATION "lazulite/${CMAKE_INSTALL_LIBDIR}" COMPONENT python EXCLUDE_FROM_ALL NAMELINK_SKIP)
endfunction()

# Makes a library lazulite::NAME, both here and once installed.
function(lazulite_export target name file_name)
  add_library(lazulite::${name} ALIAS ${target})
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name}
    OUTPUT_NAME ${file_name}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  lazulite_runs_from(${target} "${CMAKE_INSTALL_LIBDIR}")
  if(dependency_folder)
    target_link_options(${target} INTERFACE "LINKER:-rpath-link,${dependency_folder}")
    # The dependencies may need their prefix's newer C++ runtime, which a program built by an older compiler must
    # then use in place of its own.
    if(EXISTS "${dependency_folder}/libstdc++.so.6")
      target_link_libraries(${target} INTERFACE "$<INSTALL_INTERFACE:${dependency_folder}/libstdc++.so.6>")
    endif()
  endif()
  add_dependencies(lazulite_installable ${target})
  install(TARGETS ${target} EXPORT lazulite COMPONENT library)
  if(LAZULITE_PYTHON AND BUILD_SHARED_LIBS AND NOT name STREQUAL "runtime")
    lazulite_install_with_python(${target})
  endif()
endfunction()

install(DIRECTORY include/ TYPE INCLUDE COMPONENT library)
install(EXPORT lazulite NAMESPACE lazulite:: FILE lazuliteTargets.cmake
  DESTINATION "${package_folder}" COMPONENT library)

configure_package_config_file(cmake/lazuliteConfig.cmake.in lazuliteConfig.cmake
  INSTALL_DESTINATION "${package_folder}")
write_basic_package_version_file(lazuliteConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/lazuliteConfig.cmake" "${PROJECT_BINARY_DIR}/lazuliteConfigVersion.cmake"
  DESTINATION "${package_folder}" COMPONENT library)
