# Everything that building, testing and linting Tenon needs. ./dev creates it.
name: tenon
channels: [conda-forge, nodefaults]
dependencies:
  - cxx-compiler
  - cmake
  - ninja
  - ccache
  - libonnx=1.22
  - libprotobuf
  - libabseil
  - nlohmann_json
  - cli11
  - libzip
  - xxhash
  - rapidjson
  - catch2
  - benchmark
  - onnxruntime-cpp=1.24.2=*cpu
  - python=3.11
  - onnx=1.22
  - onnxruntime=1.24.2=*cpu  # the same referee in the tests as in --check
  - pytest
  - nanobind
  - scikit-build-core
  - pip
  - patchelf>=0.18
  - clang-tools=22
  - clangxx=22  # builds the fuzz targets, and holds the builtin headers that clang-tidy needs
  - compiler-rt=22
  - ruff
  - mypy
