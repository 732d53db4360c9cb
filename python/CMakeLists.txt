# A wheel must have the extension. Any other build goes on without it.
if(SKBUILD)
  set(required REQUIRED)
else()
  set(required QUIET)
endif()
find_package(Python 3.11 ${required} COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind 2 ${required} CONFIG HINTS ${nanobind_folder})
endif()
find_program(TENON_PATCHELF patchelf)
set(flags "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_RELEASE}")
string(REGEX MATCH fsanitize is_sanitized "${flags}")
set(reason "")
if(NOT nanobind_FOUND OR NOT TENON_PATCHELF)
  set(reason "it needs nanobind, patchelf, and the headers of Python 3.11 or newer")
elseif(is_sanitized AND NOT flags MATCHES "-fsanitize=address.*-shared-libsan")
  set(reason "of the sanitizers, Python can load only clang's shared AddressSanitizer")
endif()
if(reason AND SKBUILD)
  message(FATAL_ERROR "The Python package cannot be built: ${reason}")
elseif(reason)
  set(reason "the Python package is skipped: ${reason}")
  message(STATUS "Tenon: ${reason}")
  add_test(NAME python_package COMMAND ${CMAKE_COMMAND} -E echo ${reason})
  set_tests_properties(python_package PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()

tenon_sources(extension_sources python/src)
if(is_sanitized)
  set(keep_symbols NOSTRIP NOMINSIZE)
endif()
nanobind_add_module(tenon_python NB_DOMAIN tenon NB_SUPPRESS_WARNINGS ${keep_symbols}
  ${extension_sources})
tenon_unite(tenon_python)
target_include_directories(tenon_python PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(tenon_python PRIVATE tenon::driver)
tenon_compile_options(tenon_python)
set_target_properties(tenon_python PROPERTIES OUTPUT_NAME _native
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/unbundled)

if(SKBUILD)
  list(TRANSFORM tenon_loaded_zip REPLACE "(.+)" "[[\\1]]" OUTPUT_VARIABLE quoted_zip)
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
    [[${Python_EXECUTABLE}]] [[${CMAKE_CURRENT_SOURCE_DIR}/bundle.py]]
    [[$<TARGET_FILE:tenon_python>]] \"\${CMAKE_INSTALL_PREFIX}/tenon\"
    --patchelf [[${TENON_PATCHELF}]] --nm [[${CMAKE_NM}]] --strip [[${CMAKE_STRIP}]]
    --on-demand ${quoted_zip})"
    COMPONENT python)
  return()
endif()

# With its libraries bundled and links to the sources, this build folder can stand on PYTHONPATH,
# in any environment.
set(package ${CMAKE_CURRENT_BINARY_DIR}/tenon)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tenon tenon/*)
file(MAKE_DIRECTORY ${package})
foreach(name IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tenon/${name} ${package}/${name} SYMBOLIC)
endforeach()

if(is_sanitized)
  # Bundling would strip the libraries and rename the sanitizer's. Without it, a process cannot also
  # import onnx, which the tests named test_ir_* do not. Their conftest.py asks for the leaks.
  set_target_properties(tenon_python PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  add_custom_target(tenon_package ALL DEPENDS tenon_python)
  execute_process(OUTPUT_VARIABLE sanitizer OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND
    ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so)
  set(test_files test_ir_*.py)
  set(test_settings LD_PRELOAD=set:${sanitizer} PYTHONMALLOC=set:malloc
    ASAN_OPTIONS=path_list_append:leak_check_at_exit=0)
else()
  list(TRANSFORM tenon_components PREPEND tenon_ OUTPUT_VARIABLE libraries)
  add_custom_command(OUTPUT bundled.stamp
    COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/bundle.py $<TARGET_FILE:tenon_python>
            ${package} --patchelf ${TENON_PATCHELF} --nm ${CMAKE_NM} --strip ${CMAKE_STRIP}
            --on-demand ${tenon_loaded_zip}
    COMMAND ${CMAKE_COMMAND} -E touch bundled.stamp
    DEPENDS bundle.py tenon_python ${libraries}
    COMMENT "Bundling the Python package")
  add_custom_target(tenon_package ALL DEPENDS bundled.stamp)
  set(test_files test_*.py)
endif()

file(GLOB tests CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/python_package/${test_files})
foreach(file IN LISTS tests)
  cmake_path(GET file STEM name)
  string(REPLACE test_ python_ name ${name})
  add_test(NAME ${name} COMMAND Python::Interpreter -m pytest -q -rs ${file}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # 5 is pytest's status when it skipped a whole file.
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 5
    ENVIRONMENT "TENON_BUILD_DIR=${PROJECT_BINARY_DIR};PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR}"
    ENVIRONMENT_MODIFICATION "${test_settings}")
endforeach()
