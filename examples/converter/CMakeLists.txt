cmake_minimum_required(VERSION 3.25)
project(NpuConverter LANGUAGES CXX)

find_package(Tenon 0.1 REQUIRED COMPONENTS onnx)

add_executable(npu_converter
  buffers.cc dialect.cc layout.cc lowering.cc main.cc program.cc to_onnx.cc)
target_link_libraries(npu_converter PRIVATE tenon::onnx)
