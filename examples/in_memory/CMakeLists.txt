cmake_minimum_required(VERSION 3.25)
project(InMemory LANGUAGES CXX)

find_package(Tenon 0.1 REQUIRED COMPONENTS onnx onnx_proto)

add_executable(optimize_proto optimize_proto.cc)
target_link_libraries(optimize_proto PRIVATE tenon::onnx tenon::onnx_proto)
