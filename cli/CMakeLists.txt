# The `lazulite` command.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
lazulite_program(lazulite_command ${sources})
target_link_libraries(lazulite_command PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(lazulite_command PRIVATE "LAZULITE_VERSION=\"${PROJECT_VERSION}\"")
# It only parses arguments and prints, and CLI11 takes long to optimise.
target_compile_options(lazulite_command PRIVATE -O0)
set_target_properties(lazulite_command PROPERTIES OUTPUT_NAME lazulite UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

lazulite_runs_from(lazulite_command "${CMAKE_INSTALL_BINDIR}")
add_dependencies(lazulite_installable lazulite_command)
install(TARGETS lazulite_command COMPONENT command)
if(LAZULITE_PYTHON)
  lazulite_install_with_python(lazulite_command)
endif()
