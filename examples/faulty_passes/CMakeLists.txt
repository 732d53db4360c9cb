# A plugin needs the shared libraries that the command uses.
if(BUILD_SHARED_LIBS)
  add_library(faulty_passes MODULE faulty_passes.cc)
  target_link_libraries(faulty_passes PRIVATE tenon::onnx)
  set_target_properties(faulty_passes PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
  tenon_compile_options(faulty_passes)
  add_dependencies(examples faulty_passes)
endif()
