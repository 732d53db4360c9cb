# The libraries that a user of Tenon links too. The build and the installed package both find them
# here, and take a host's own targets before they search.
#
# Each macro defines one target, or else says in `tenon_missing` what is lacking.

# Refuses a version below `minimum`. A host's target may have none; the compiler checks those.
macro(tenon_check_version name version minimum)
  if(NOT "${version}" STREQUAL "" AND "${version}" VERSION_LESS ${minimum})
    set(tenon_missing "${name} ${minimum} or newer (found ${version})")
  endif()
endmacro()

# Defines tenon::abseil. Arguments go to find_package.
macro(tenon_find_abseil)
  set(tenon_missing "")
  if(NOT TARGET absl::status)
    find_package(absl ${ARGN} CONFIG QUIET)
  endif()
  if(NOT TARGET absl::status)
    set(tenon_missing "Abseil")
  endif()
  tenon_check_version(Abseil "${absl_VERSION}" 20220623)
  if(NOT tenon_missing AND NOT TARGET tenon::abseil)
    add_library(tenon::abseil INTERFACE IMPORTED)
    target_link_libraries(tenon::abseil INTERFACE absl::status absl::statusor absl::strings
      absl::str_format absl::flat_hash_map absl::flat_hash_set absl::inlined_vector)
  endif()
endmacro()

# Defines tenon::onnx_proto: ONNX's library with its generated classes, and protobuf.
macro(tenon_find_onnx)
  set(tenon_missing "")
  if(NOT TARGET protobuf::libprotobuf)
    find_package(Protobuf CONFIG QUIET)
  endif()
  if(NOT TARGET protobuf::libprotobuf)
    find_package(Protobuf MODULE QUIET)  # Debian's has no config file
  endif()
  if(TARGET protobuf::libprotobuf AND NOT TARGET ONNX::onnx AND NOT TARGET onnx)
    find_package(ONNX CONFIG QUIET)
  endif()
  # ONNX's own build, and its older packages, have no namespace.
  if(NOT TARGET protobuf::libprotobuf)
    set(tenon_missing "protobuf")
  elseif(TARGET ONNX::onnx)
    set(tenon_onnx_targets ONNX::onnx ONNX::onnx_proto)
  elseif(TARGET onnx)
    set(tenon_onnx_targets onnx onnx_proto)
  else()
    set(tenon_missing "ONNX")
  endif()
  tenon_check_version(protobuf "${Protobuf_VERSION}" 3.21)
  tenon_check_version(ONNX "${ONNX_VERSION}" 1.12)
  if(NOT tenon_missing AND NOT TARGET tenon::onnx_proto)
    add_library(tenon::onnx_proto INTERFACE IMPORTED)
    foreach(tenon_target IN LISTS tenon_onnx_targets ITEMS protobuf::libprotobuf)
      if(TARGET ${tenon_target})
        target_link_libraries(tenon::onnx_proto INTERFACE ${tenon_target})
      endif()
    endforeach()
  endif()
endmacro()

# Sets `variable` to the C++ namespace of the classes in tenon::onnx_proto.
function(tenon_onnx_namespace variable)
  set(${variable} onnx PARENT_SCOPE)
  if(ONNX_NAMESPACE)
    set(${variable} ${ONNX_NAMESPACE} PARENT_SCOPE)
  endif()
  get_target_property(targets tenon::onnx_proto INTERFACE_LINK_LIBRARIES)
  foreach(target IN LISTS targets ITEMS tenon::onnx_proto)
    if(TARGET ${target})
      get_target_property(definitions ${target} INTERFACE_COMPILE_DEFINITIONS)
      if(definitions MATCHES "ONNX_NAMESPACE=([A-Za-z0-9_]+)")
        set(${variable} ${CMAKE_MATCH_1} PARENT_SCOPE)
      endif()
    endif()
  endforeach()
endfunction()
