add_executable(npu_converter
  buffers.cc dialect.cc layout.cc lowering.cc main.cc program.cc to_onnx.cc)
target_link_libraries(npu_converter PRIVATE tenon::onnx)
set_target_properties(npu_converter PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
tenon_precompile(npu_converter)
tenon_compile_options(npu_converter)
add_dependencies(examples npu_converter)
