tenon_library(driver LIGHT
  FOLDERS tools EXCEPT ${CMAKE_CURRENT_SOURCE_DIR}/main.cc
  PUBLIC tenon::tenon
  PRIVATE $<BUILD_INTERFACE:CLI11::CLI11>)
# Optimizing CLI11's templates is slow, and parsing one command line takes no time.
set_source_files_properties(driver.cc PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

add_executable(tenon main.cc)
add_executable(tenon::command ALIAS tenon)
set_target_properties(tenon PROPERTIES EXPORT_NAME command)
# ONNX and protobuf look up thousands of their own symbols as they load, through each library that
# comes before them.
if(BUILD_SHARED_LIBS AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  get_target_property(loaded_first tenon::onnx_proto INTERFACE_LINK_LIBRARIES)
  list(GET loaded_first 0 onnx)
  # A bare --pop-state is in Debian's Abseil too, and CMake would drop that one as a repeat.
  target_link_libraries(tenon PRIVATE -Wl,--push-state,--no-as-needed
    $<TARGET_LINKER_FILE:protobuf::libprotobuf> $<TARGET_LINKER_FILE:${onnx}>
    -Wl,--as-needed,--pop-state)
endif()
target_link_libraries(tenon PRIVATE tenon::driver)
tenon_compile_options(tenon)
