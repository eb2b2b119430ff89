cmake_minimum_required(VERSION 3.25)
project(lazulite VERSION 0.1.0 LANGUAGES C CXX)

option(LAZULITE_WARNINGS_AS_ERRORS "Stop at a compiler warning" OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

include(cmake/Layers.cmake)

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(dnnl CONFIG REQUIRED)
find_package(OpenBLAS CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

lazulite_layer(core)
target_include_directories(lazulite_core SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})

lazulite_layer(backend USES core LINKS DNNL::dnnl ${OpenBLAS_LIBRARIES} hwy::hwy OpenMP::OpenMP_CXX)
target_include_directories(lazulite_backend SYSTEM PRIVATE ${OpenBLAS_INCLUDE_DIRS})
# Highway builds each kernel for the baseline, AVX2 and AVX-512; the targets between them only add build time.
target_compile_definitions(lazulite_backend PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2)")
target_compile_options(lazulite_backend PRIVATE -fno-math-errno)

lazulite_layer(express USES core backend)
