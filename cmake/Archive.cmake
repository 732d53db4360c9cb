# `cpack` makes an archive of the installed package and the install component `bundle`, which holds
# the dependencies that are not the operating system's.

# The shared libraries and the headers of a dependency's targets.
function(tenon_describe_dependency name)
  set(files "")
  set(folders "")
  set(definitions "")
  foreach(target IN LISTS ARGN)
    if(TARGET ${target})
      get_target_property(type ${target} TYPE)
      if(type MATCHES "SHARED|UNKNOWN")
        list(APPEND files $<TARGET_FILE:${target}>)
      endif()
      list(APPEND folders $<TARGET_PROPERTY:${target},INTERFACE_INCLUDE_DIRECTORIES>)
      list(APPEND definitions $<TARGET_PROPERTY:${target},INTERFACE_COMPILE_DEFINITIONS>)
    endif()
  endforeach()
  set(${name}_files "${files}" PARENT_SCOPE)
  set(${name}_folders "${folders}" PARENT_SCOPE)
  set(${name}_definitions "${definitions}" PARENT_SCOPE)
endfunction()

tenon_describe_dependency(abseil absl::status)
if(TARGET tenon_onnx)
  tenon_describe_dependency(onnx ${tenon_onnx_targets} protobuf::libprotobuf)
endif()
if(TARGET tenon_debug AND TENON_ONNXRUNTIME_INCLUDE_DIR)
  find_file(onnx_runtime libonnxruntime.so.1 PATH_SUFFIXES lib lib64 NO_CACHE)
endif()
set(command_file "")
set(library_files "")
if(TARGET tenon)
  set(command_file $<TARGET_FILE:tenon>)
endif()
if(BUILD_SHARED_LIBS)
  list(TRANSFORM libraries REPLACE "(.+)" "$<TARGET_FILE:\\1>" OUTPUT_VARIABLE library_files)
endif()

configure_file(cmake/Bundle.cmake.in package/Bundle.cmake.in @ONLY)
file(GENERATE OUTPUT package/Bundle-$<CONFIG>.cmake
  INPUT ${PROJECT_BINARY_DIR}/package/Bundle.cmake.in)
install(SCRIPT ${PROJECT_BINARY_DIR}/package/Bundle-$<CONFIG>.cmake
  COMPONENT bundle EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_VERSION ${TENON_VERSION})
string(TOLOWER tenon-${TENON_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}
  CPACK_PACKAGE_FILE_NAME)
set(CPACK_INSTALL_CMAKE_PROJECTS
  ${PROJECT_BINARY_DIR} Tenon ALL / ${PROJECT_BINARY_DIR} Tenon bundle /)
set(CPACK_SOURCE_GENERATOR "")
include(CPack)
