# The `lazulite` command.

find_package(CLI11 CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
lazulite_program(lazulite_command ${sources})
target_link_libraries(lazulite_command PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(lazulite_command PRIVATE "LAZULITE_VERSION=\"${PROJECT_VERSION}\"")
# It only parses arguments and prints, and CLI11 takes long to optimise.
target_compile_options(lazulite_command PRIVATE -O0)
set_target_properties(lazulite_command PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

file(RELATIVE_PATH to_libraries "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
get_target_property(dependency_path lazulite_library INSTALL_RPATH)
set_target_properties(lazulite_command PROPERTIES OUTPUT_NAME lazulite INSTALL_RPATH "$ORIGIN/${to_libraries}")
if(dependency_path)
  set_property(TARGET lazulite_command APPEND PROPERTY INSTALL_RPATH ${dependency_path})
endif()
install(TARGETS lazulite_command COMPONENT command)
