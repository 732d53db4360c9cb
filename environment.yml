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
  - catch2
  - benchmark
  - onnxruntime-cpp=*=*cpu
  - python=3.11
  - onnx=1.22
  - onnxruntime=*=*cpu
  - pytest
  - clang-tools=22
  - clang=22  # holds the builtin headers that clang-tidy needs
  - ruff
  - mypy
