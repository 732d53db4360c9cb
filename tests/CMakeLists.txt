include(${PROJECT_SOURCE_DIR}/lib/older_packages/Catch2.cmake)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)

include(${PROJECT_SOURCE_DIR}/lib/older_packages/skipped_cases.cmake)

# Defines one test program from the sources in FOLDERS, linked to LINK and nothing else of Tenon's.
function(tenon_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;LINK")
  tenon_sources(sources ${arg_FOLDERS})
  if(NOT sources)
    return()
  endif()
  add_executable(${name} ${sources})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${arg_LINK} Catch2::Catch2WithMain)
  tenon_unite(${name})
  tenon_precompile(${name} <catch2/catch_test_macros.hpp> <catch2/matchers/catch_matchers_string.hpp>)
  tenon_compile_options(${name})
  # Tests spend their time in the libraries, so optimizing them only slows the build.
  target_compile_options(${name} PRIVATE -O0)
  list(TRANSFORM skipped_${name} REPLACE "(.+)" "~\\1*" OUTPUT_VARIABLE filters)
  add_test(NAME ${name} COMMAND ${name} ${filters} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  if(filters)
    list(JOIN skipped_${name} " | " cases)
    add_test(NAME ${name}_that_need_newer_onnx_or_runtime
      COMMAND ${CMAKE_COMMAND} -E echo "SKIPPED: ${cases}")
    set_tests_properties(${name}_that_need_newer_onnx_or_runtime PROPERTIES
      SKIP_REGULAR_EXPRESSION SKIPPED)
  endif()
endfunction()

tenon_test(core_tests
  FOLDERS tests/core/** tests/passes/generic
  LINK tenon::core tenon::passes)
tenon_test(dialect_tests
  FOLDERS tests/onnx/** tests/passes/onnx tests/torch/** tests/debug/** tests/unzip tests/manual
          tests/driver tests/compatibility
  LINK tenon::tenon tenon::onnx_proto)
if(NOT TENON_ONNXRUNTIME_INCLUDE_DIR)
  target_compile_definitions(dialect_tests PRIVATE TENON_WITHOUT_ONNX_RUNTIME)
endif()
set_source_files_properties(onnx/io/round_trip_test.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_DEFINITIONS TENON_ONNX_TEST_DATA="${Python_SITELIB}/onnx/backend/test/data")

if(ONNX_VERSION VERSION_LESS 1.22)
  add_test(NAME pass_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMAND Python::Interpreter lib/older_packages/older_onnx_pass_tests.py
            $<TARGET_FILE:tenon> tests/tir)
else()
  add_test(NAME pass_tests COMMAND tenon test tests/tir WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endif()

# Tests of the command, and numeric ones: one CTest entry a file, so that they run in parallel.
file(GLOB python_tests CONFIGURE_DEPENDS python/test_*.py)
foreach(file IN LISTS python_tests)
  cmake_path(GET file STEM name)
  add_test(NAME ${name} COMMAND Python::Interpreter -m pytest -q -rfEs ${file}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT TENON_BUILD_DIR=${PROJECT_BINARY_DIR})
  if(NOT TENON_ONNXRUNTIME_INCLUDE_DIR)
    # No test passed or failed.
    set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped(, [0-9]+ warnings?)? in ")
  endif()
endforeach()

# A plugin needs the shared libraries that the command uses.
if(BUILD_SHARED_LIBS)
  tenon_sources(sources tests/plugin)
  add_library(mistakes MODULE ${sources})
  target_include_directories(mistakes PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(mistakes PRIVATE tenon::onnx)
  set_target_properties(mistakes PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  tenon_compile_options(mistakes)
  # An optimizer would remove some of its faults, and a sanitizer would report them first.
  target_compile_options(mistakes PRIVATE -O0 -fno-sanitize=all)
endif()

add_subdirectory(fuzz)
add_subdirectory(threads)

# Only other builds use these files. This gives the lint their compile commands.
add_library(built_elsewhere OBJECT EXCLUDE_FROM_ALL
  package/core_user/core_user.cc ${PROJECT_SOURCE_DIR}/lib/debug/no_onnx_runtime.cc)
target_link_libraries(built_elsewhere PRIVATE tenon::debug)
tenon_compile_options(built_elsewhere)
