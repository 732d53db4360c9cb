# Each example is a project of its own that finds the installed package. Here they find this build.
file(CONFIGURE OUTPUT ${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/tenon-config.cmake
  CONTENT "set(Tenon_SHARED ${BUILD_SHARED_LIBS})\n")
file(CONFIGURE OUTPUT ${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/tenon-config-version.cmake
  CONTENT "set(PACKAGE_VERSION ${TENON_VERSION})\nset(PACKAGE_VERSION_COMPATIBLE TRUE)\n")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# Like any user's code, they see Abseil as it is.
set(tenon_abseil_bridge "")

foreach(example converter custom_pass host in_memory)
  add_subdirectory(${example})
  get_directory_property(targets DIRECTORY ${example} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    tenon_compile_options(${target})
  endforeach()
endforeach()
tenon_precompile(npu_converter)

# What the manual's commands run.
add_custom_target(examples)
add_dependencies(examples deploy npu_converter my_opt)

# A plugin needs the shared libraries that the command uses.
if(BUILD_SHARED_LIBS)
  add_library(faulty_passes MODULE faulty_passes/faulty_passes.cc)
  target_link_libraries(faulty_passes PRIVATE tenon::onnx)
  set_target_properties(faulty_passes PROPERTIES PREFIX "")
  tenon_compile_options(faulty_passes)
  add_dependencies(examples custom_pass faulty_passes)
  foreach(plugin custom_lowering quantizer)
    add_subdirectory(${plugin})
    tenon_compile_options(${plugin})
    add_dependencies(examples ${plugin})
  endforeach()
endif()
