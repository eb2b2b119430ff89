cmake_minimum_required(VERSION 3.25)
project(lazulite VERSION 0.1.0 LANGUAGES C CXX)

include(CMakeDependentOption)
# Inside another project, this choice is that project's.
if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_SHARED_LIBS "Build shared libraries rather than static ones" ON)
endif()
option(LAZULITE_WARNINGS_AS_ERRORS "Stop at a compiler warning" OFF)
option(LAZULITE_FORMATS "Build lazulite::lazulite, with the foreign formats, and not only lazulite::runtime" ON)
cmake_dependent_option(LAZULITE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL} LAZULITE_FORMATS OFF)
cmake_dependent_option(LAZULITE_EXAMPLES "Build the examples and the benchmarks" ${PROJECT_IS_TOP_LEVEL}
  LAZULITE_FORMATS OFF)
cmake_dependent_option(LAZULITE_PYTHON "Build the Python package" ${PROJECT_IS_TOP_LEVEL} LAZULITE_FORMATS OFF)
cmake_dependent_option(LAZULITE_CLI "Build the lazulite command" ${PROJECT_IS_TOP_LEVEL} LAZULITE_FORMATS OFF)
option(LAZULITE_IMAGES "Decode JPEG and PNG files" ON)
option(LAZULITE_MPI "Build lazulite::mpi, for training on several machines" OFF)
option(LAZULITE_LIBFUZZER "Build the fuzz program, and trace coverage for it; needs Clang" OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# A program that uses a shared library need not be linked again when the library changes.
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
# Unoptimised kernels are too slow to use, so they have to be asked for.
if(NOT CMAKE_CXX_FLAGS MATCHES "(^| )-O")
  add_compile_options($<$<CONFIG:>:-O2>)
  add_compile_definitions($<$<CONFIG:>:NDEBUG>)
endif()

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/Install.cmake)
include(cmake/Layers.cmake)
include(cmake/Programs.cmake)
include(cmake/Schemas.cmake)

lazulite_layer(core)
target_include_directories(lazulite_core SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})

lazulite_layer(backend USES core
  LINKS DNNL::dnnl ${OpenBLAS_LIBRARIES} hwy::hwy hwy::hwy_contrib OpenMP::OpenMP_CXX)
target_include_directories(lazulite_backend SYSTEM PRIVATE ${OpenBLAS_INCLUDE_DIRS})
# Highway builds each kernel for the baseline, AVX2 and AVX-512; the targets between them only add build time.
# Kernels keep vectors in arrays, which SVE and RVV do not allow, so Arm runs NEON.
target_compile_definitions(lazulite_backend PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE|HWY_RVV)")
# The kernels stay fast in a build for size.
target_compile_options(lazulite_backend PRIVATE -fno-math-errno $<$<CONFIG:MinSizeRel>:-O2>)

lazulite_layer(express USES core backend)
target_include_directories(lazulite_express SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
lazulite_schemas(express)

if(LAZULITE_IMAGES)
  set(image_codecs libjpeg-turbo::turbojpeg PNG::PNG ${EXIF_LIBRARY})
endif()
lazulite_layer(train USES core express LINKS Threads::Threads ZLIB::ZLIB libzip::zip ${image_codecs}
  HEADERS indicators::indicators nlohmann_json::nlohmann_json)
target_compile_definitions(lazulite_train PRIVATE LAZULITE_IMAGES=$<BOOL:${LAZULITE_IMAGES}>)

# Each library supplies its own table of formats to the express layer: runtime/ and formats/ hold them.
lazulite_layer(runtime USES core express)
lazulite_library(runtime OUTPUT lazulite_runtime LAYERS core backend express train runtime)
if(BUILD_SHARED_LIBS AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  target_link_options(runtime_library PRIVATE
    "LINKER:--gc-sections,--hash-style=gnu,--version-script=${PROJECT_SOURCE_DIR}/cmake/runtime_symbols.map")
endif()

if(LAZULITE_FORMATS)
  lazulite_layer(formats USES core express train LINKS ONNX::onnx ICU::uc ICU::i18n
    HEADERS nlohmann_json::nlohmann_json)
  lazulite_flatbuffers_headers(formats)
  include(cmake/PortableKernels.cmake)

  lazulite_layer(pipeline USES core express train formats LINKS Threads::Threads HEADERS nlohmann_json::nlohmann_json)
  lazulite_library(lazulite OUTPUT lazulite LAYERS core backend express train formats pipeline)
  # ONNX's target keeps protobuf to itself, though its headers call it. A program's linker must see it.
  if(NOT BUILD_SHARED_LIBS)
    target_link_libraries(lazulite_library PRIVATE protobuf::libprotobuf)
  endif()
endif()

if(LAZULITE_MPI)
  add_subdirectory(distributed)
endif()
if(LAZULITE_CLI)
  add_subdirectory(cli)
endif()
if(LAZULITE_PYTHON)
  add_subdirectory(python)
endif()
if(LAZULITE_EXAMPLES)
  add_subdirectory(examples)
  add_subdirectory(benchmarks)
endif()
if(LAZULITE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
