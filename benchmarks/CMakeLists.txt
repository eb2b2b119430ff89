# Each source file here is a program of the same name.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  lazulite_program(${name} "${source}")
endforeach()
