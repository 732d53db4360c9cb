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
set(reason "")
if(NOT nanobind_FOUND OR NOT TENON_PATCHELF)
  set(reason "it needs nanobind, patchelf, and the headers of Python 3.11 or newer")
elseif("${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_RELEASE}" MATCHES -fsanitize)
  set(reason "an ordinary Python cannot load code that is built with a sanitizer")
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

nanobind_add_module(tenon_python NB_DOMAIN tenon NB_SUPPRESS_WARNINGS src/module.cc src/call.cc)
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
list(TRANSFORM tenon_components PREPEND tenon_ OUTPUT_VARIABLE libraries)
add_custom_command(OUTPUT bundled.stamp
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/bundle.py $<TARGET_FILE:tenon_python>
          ${package} --patchelf ${TENON_PATCHELF} --nm ${CMAKE_NM} --strip ${CMAKE_STRIP}
          --on-demand ${tenon_loaded_zip}
  COMMAND ${CMAKE_COMMAND} -E touch bundled.stamp
  DEPENDS bundle.py tenon_python ${libraries}
  COMMENT "Bundling the Python package")
add_custom_target(tenon_package ALL DEPENDS bundled.stamp)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tenon tenon/*)
file(MAKE_DIRECTORY ${package})
foreach(name IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tenon/${name} ${package}/${name} SYMBOLIC)
endforeach()

file(GLOB tests CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/python_package/test_*.py)
foreach(file IN LISTS tests)
  cmake_path(GET file STEM name)
  string(REPLACE test_ python_ name ${name})
  add_test(NAME ${name} COMMAND Python::Interpreter -m pytest -q -rs ${file}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # 5 is pytest's status when it skipped a whole file.
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 5
    ENVIRONMENT "TENON_BUILD_DIR=${PROJECT_BINARY_DIR};PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR}")
endforeach()
