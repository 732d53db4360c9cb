# These hold in Tenon's folders only, so none reaches a project that adds Tenon.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

include(${PROJECT_SOURCE_DIR}/lib/older_packages/AbseilBridge.cmake)
tenon_bridge_abseil()

# Warnings and code generation for Tenon's own targets; nothing here reaches a user's.
function(tenon_compile_options target)
  file(RELATIVE_PATH relative_root ${CMAKE_BINARY_DIR} ${PROJECT_SOURCE_DIR}/)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition
    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>  # misreads Abseil's inlined containers
    $<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=1000000>  # in KB; collecting is 15% of its time
    $<$<BOOL:${TENON_WARNINGS_AS_ERRORS}>:-Werror>
    # Diagnostics name C++ lines; this keeps them short, and the same on every machine.
    # The second form is the path as ccache passes it on.
    -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/= -fmacro-prefix-map=${relative_root}=)
  target_include_directories(${target} SYSTEM BEFORE PRIVATE ${tenon_abseil_bridge})
endfunction()

# Parsing the standard library and Abseil is half of a typical file's compile time.
set(TENON_COMMON_HEADERS
  <algorithm> <cmath> <deque> <functional> <map> <memory> <numeric> <optional> <source_location>
  <span> <unordered_map> <vector> <absl/container/flat_hash_map.h>
  <absl/container/flat_hash_set.h> <absl/container/inlined_vector.h> <absl/status/statusor.h>
  <absl/strings/str_cat.h> <absl/strings/str_format.h> <absl/strings/str_join.h>)

list(JOIN TENON_COMMON_HEADERS "\n#include " includes)
file(CONFIGURE OUTPUT common_headers.h CONTENT "#include ${includes}\n")  # for clang-tidy

function(tenon_precompile target)
  target_precompile_headers(${target} PRIVATE ${TENON_COMMON_HEADERS} ${ARGN})
  # Clang's holds absolute paths, so ccache must not hand it to a checkout in another folder.
  string(MD5 folder ${CMAKE_BINARY_DIR})
  target_compile_definitions(${target} PRIVATE $<$<NOT:$<CXX_COMPILER_ID:GNU>>:TENON_BUILT_IN=${folder}>)
  # GCC never writes the same one twice, so ccache is told what went into it instead.
  file(CONFIGURE OUTPUT CMakeFiles/${target}.dir/cmake_pch.hxx.gch.sum CONTENT
    "${TENON_COMMON_HEADERS} ${ARGN} ${CMAKE_CXX_COMPILER_VERSION} ${absl_VERSION} ${Catch2_VERSION}")
endfunction()

# Libraries with the same `optimization` flag share one precompiled header. Only GCC allows that
# where their other flags differ.
function(tenon_share_precompiled target optimization)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:${optimization}>)
  set(owner tenon_headers${optimization})
  if(NOT TARGET ${owner})
    file(CONFIGURE OUTPUT ${owner}.cc CONTENT "")
    add_library(${owner} OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/${owner}.cc)
    target_link_libraries(${owner} PRIVATE tenon::abseil)
    tenon_compile_options(${owner})
    target_compile_options(${owner} PRIVATE $<$<CONFIG:Release>:${optimization}>)
    tenon_precompile(${owner})
  endif()
  target_precompile_headers(${target} REUSE_FROM ${owner})
endfunction()

# Sets `variable` to the sources in some folders, given from the project's root. "folder/**" takes in
# subfolders.
function(tenon_sources variable)
  set(all)
  foreach(pattern IN LISTS ARGN)
    if(pattern MATCHES "^(.*)/\\*\\*$")
      file(GLOB_RECURSE found CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${CMAKE_MATCH_1}/*.cc)
    else()
      file(GLOB found CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${pattern}/*.cc)
    endif()
    list(APPEND all ${found})
  endforeach()
  set(${variable} ${all} PARENT_SCOPE)
endfunction()

# With TENON_UNITY_BUILD, the target's sources in each folder compile as one. The templates that they
# share are most of the work.
function(tenon_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TENON_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE path)
    cmake_path(GET path PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER "${folder}" group)
    if(NOT path IN_LIST TENON_COMPILE_ALONE)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

# Defines tenon::NAME from the sources in FOLDERS, but for those in EXCEPT. A LIGHT one spends its
# time in the libraries below it, so optimizing it fully would only slow the build.
function(tenon_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "LIGHT" "" "FOLDERS;EXCEPT;PUBLIC;PRIVATE")
  tenon_sources(sources ${arg_FOLDERS})
  list(REMOVE_ITEM sources ${arg_EXCEPT})
  add_library(tenon_${name} ${sources})
  add_library(tenon::${name} ALIAS tenon_${name})
  set_target_properties(tenon_${name} PROPERTIES
    EXPORT_NAME ${name} VERSION ${TENON_VERSION} SOVERSION ${TENON_ABI_VERSION})
  # Plugins and the layers above call into the library, whatever a host hides by default.
  set_property(TARGET tenon_${name} PROPERTY CXX_VISIBILITY_PRESET)
  target_compile_features(tenon_${name} PUBLIC cxx_std_20)
  target_include_directories(tenon_${name}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(tenon_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  # A layer that reaches into one above it fails to link. A sanitizer's runtime comes later.
  if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    target_link_options(tenon_${name} PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--no-undefined>)
  endif()
  # A library's calls to itself need no lookup when the program starts.
  target_link_options(tenon_${name} PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-Bsymbolic-functions>)
  tenon_unite(tenon_${name})
  tenon_compile_options(tenon_${name})
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU" OR CMAKE_DISABLE_PRECOMPILE_HEADERS)
    tenon_precompile(tenon_${name})
  elseif(arg_LIGHT)
    tenon_share_precompiled(tenon_${name} -O1)
  else()
    tenon_share_precompiled(tenon_${name} "")
  endif()
endfunction()
