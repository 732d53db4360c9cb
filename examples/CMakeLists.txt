add_custom_target(examples)

# A plugin needs the shared libraries that the command uses.
if(BUILD_SHARED_LIBS)
  foreach(plugin faulty_passes custom_pass)
    add_library(${plugin} MODULE ${plugin}/${plugin}.cc)
    target_link_libraries(${plugin} PRIVATE tenon::onnx)
    set_target_properties(${plugin} PROPERTIES
      PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
    tenon_compile_options(${plugin})
    add_dependencies(examples ${plugin})
  endforeach()
endif()

add_subdirectory(converter)
