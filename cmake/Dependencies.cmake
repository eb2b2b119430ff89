# Finds the libraries that the options call for, and names all the missing ones in one error.

set(missing_dependencies "")

# lazulite_note(FOUND-VARIABLE NAME CONDA-PACKAGE [OPTION-THAT-ASKS-FOR-IT])
function(lazulite_note found name package)
  if(NOT ${found})
    set(row "  ${name}: conda-forge's ${package}")
    if(ARGN)
      string(APPEND row ", or do without by -D${ARGN}=OFF")
    endif()
    set(missing_dependencies "${missing_dependencies}${row}\n" PARENT_SCOPE)
  endif()
endfunction()

# lazulite_find(NAME CONDA-PACKAGE OPTION-OR-"" find_package's arguments...)
macro(lazulite_find name package option cmake_package)
  find_package(${cmake_package} ${ARGN} QUIET)
  lazulite_note(${cmake_package}_FOUND "${name}" ${package} ${option})
endmacro()

find_package(Threads REQUIRED)
lazulite_find("OpenMP" llvm-openmp "" OpenMP COMPONENTS CXX)
lazulite_find("oneDNN 3" onednn "" dnnl 3 CONFIG)
lazulite_find("OpenBLAS" openblas "" OpenBLAS CONFIG)
lazulite_find("Highway 1.3 or later" libhwy "" hwy 1.3 CONFIG)
lazulite_find("FlatBuffers" flatbuffers "" flatbuffers CONFIG)
lazulite_find("nlohmann/json" nlohmann_json "" nlohmann_json CONFIG)
lazulite_find("zlib" zlib "" ZLIB)
lazulite_find("libzip" libzip "" libzip CONFIG)
lazulite_find("indicators" indicators "" indicators CONFIG)
find_path(XXHASH_INCLUDE_DIR xxhash.h)
lazulite_note(XXHASH_INCLUDE_DIR "xxHash" xxhash)
# A cross-build needs the host's compiler, which is not the one in the target's package.
find_program(LAZULITE_FLATC flatc)
lazulite_note(LAZULITE_FLATC "flatc" flatbuffers)

if(LAZULITE_IMAGES)
  lazulite_find("libjpeg-turbo" libjpeg-turbo LAZULITE_IMAGES libjpeg-turbo CONFIG)
  lazulite_find("libpng" libpng LAZULITE_IMAGES PNG)
  find_library(EXIF_LIBRARY exif)
  lazulite_note(EXIF_LIBRARY "libexif" libexif LAZULITE_IMAGES)
endif()
if(LAZULITE_FORMATS)
  lazulite_find("Protocol Buffers" libprotobuf LAZULITE_FORMATS Protobuf CONFIG)
  # Without protobuf, ONNX's own package file would stop the search here.
  if(Protobuf_FOUND)
    find_package(ONNX CONFIG QUIET)
  endif()
  lazulite_note(ONNX_FOUND "ONNX" libonnx LAZULITE_FORMATS)
  lazulite_find("ICU" icu LAZULITE_FORMATS ICU COMPONENTS uc i18n)
endif()
if(LAZULITE_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  lazulite_find("MPI" openmpi LAZULITE_MPI MPI COMPONENTS CXX)
endif()
if(LAZULITE_CLI)
  lazulite_find("CLI11" cli11 LAZULITE_CLI CLI11 CONFIG)
endif()
if(LAZULITE_PYTHON)
  lazulite_find("Python 3.11 or later, with its headers" python LAZULITE_PYTHON
    Python 3.11 COMPONENTS Interpreter Development.Module)
  # Likewise pybind11's without Python.
  if(Python_FOUND)
    find_package(pybind11 3 CONFIG QUIET)
  endif()
  lazulite_note(pybind11_FOUND "pybind11 3" pybind11 LAZULITE_PYTHON)
  lazulite_find("DLPack" dlpack LAZULITE_PYTHON dlpack CONFIG)
endif()
if(LAZULITE_TESTS)
  lazulite_find("GoogleTest" gmock LAZULITE_TESTS GTest CONFIG)
endif()

if(missing_dependencies)
  message(FATAL_ERROR
    "Lazulite needs these, which are missing or too old:\n${missing_dependencies}"
    "environment.yml, in Lazulite's source, has them all. Build inside that environment:\n"
    "  micromamba create --name lazulite --file environment.yml\n"
    "  micromamba activate lazulite\n"
    "In a checkout, ./run makes it for you. To use libraries of your own, name their prefix in CMAKE_PREFIX_PATH. "
    "docs/installing.md has more.")
endif()
