# A host with targets like those of ONNX's own build, in another namespace. It is only configured.
cmake_minimum_required(VERSION 3.25)
project(OwnOnnx LANGUAGES CXX)

add_library(onnx_proto INTERFACE)
target_compile_definitions(onnx_proto INTERFACE ONNX_NAMESPACE=onnx_of_host)
add_library(onnx INTERFACE)
target_link_libraries(onnx INTERFACE onnx_proto)

add_subdirectory(../../.. tenon)

if(DEFINED CACHE{ONNX_DIR})
  message(FATAL_ERROR "Tenon looked for another ONNX")
endif()
get_target_property(definitions tenon::onnx INTERFACE_COMPILE_DEFINITIONS)
if(NOT "ONNX_NAMESPACE=onnx_of_host" IN_LIST definitions)
  message(FATAL_ERROR "tenon::onnx does not pass the host's namespace on: ${definitions}")
endif()
