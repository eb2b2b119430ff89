# Everything that the build, the tests and the benchmarks need. `./run` creates it.
name: lazulite
channels:
  - conda-forge
dependencies:
  # Build tools
  - gxx_linux-64=14
  - cmake>=3.25
  - ninja
  - ccache
  - clang-tools=22
  - clang-format=22
  - clangxx=22  # for the sanitizers and libFuzzer
  - compiler-rt=22
  # Libraries. LLVM's OpenMP runtime is the one that survives fork.
  - _openmp_mutex=*=*llvm
  - onednn=3.13.*=omp*
  - openblas=*=openmp*
  - libhwy>=1.3
  - flatbuffers
  - nlohmann_json
  - xxhash
  - zlib
  - indicators
  - libonnx=1.22
  - libprotobuf
  - libzip
  - cli11
  - libjpeg-turbo
  - libpng
  - libexif
  - icu
  - openmpi
  # Python package
  - python=3.11
  - numpy
  - pybind11=3.0
  - scikit-build-core
  - dlpack
  - auditwheel
  - patchelf
  - huggingface_hub
  # Tests and benchmarks
  - gtest
  - gmock
  - pytest
  - ruff=0.16
  - mypy=2.3
  - pytorch=2.13.*=cpu_generic*
  - torchvision=*=cpu*
  - transformers=5
  - safetensors
  - mlxtend
  - onnx=1.22
  - onnxruntime=*=*cpu*
  - peft
  - timm
  - matplotlib-base
  - pip
  - pip:
      # conda-forge's builds of this pair crash PyTorch's ONNX exporter
      - onnxscript
      - onnx-ir
      # Peers, and the converters that write their formats
      - openvino
      - ncnn
      - pnnx
      - mnn
      - mmdeploy-runtime
      - gguf
