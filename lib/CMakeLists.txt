tenon_library(core
  FOLDERS lib/support lib/ir lib/verify lib/pass lib/rewrite lib/text lib/shape lib/eval
  PUBLIC absl::status absl::statusor absl::strings absl::str_format absl::flat_hash_map
         absl::flat_hash_set absl::inlined_vector
  PRIVATE ${CMAKE_DL_LIBS})

tenon_library(passes FOLDERS passes PUBLIC tenon::core)

tenon_library(onnx
  FOLDERS lib/onnx/** passes/onnx/**
  PUBLIC tenon::passes
  PRIVATE ONNX::onnx protobuf::libprotobuf ${CMAKE_DL_LIBS})

tenon_library(torch
  FOLDERS lib/torch/** passes/torch/**
  PUBLIC tenon::onnx
  PRIVATE nlohmann_json::nlohmann_json)

tenon_library(debug
  FOLDERS lib/debug/**
  PUBLIC tenon::onnx
  PRIVATE ONNX::onnx protobuf::libprotobuf ${CMAKE_DL_LIBS})
target_include_directories(tenon_debug SYSTEM PRIVATE ${TENON_ONNXRUNTIME_INCLUDE_DIR})

add_library(tenon_all INTERFACE)
add_library(tenon::tenon ALIAS tenon_all)
target_link_libraries(tenon_all INTERFACE tenon::torch tenon::debug)
