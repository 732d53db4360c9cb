tenon_library(driver LIGHT
  FOLDERS tools EXCEPT ${CMAKE_CURRENT_SOURCE_DIR}/main.cc
  PUBLIC tenon::tenon
  PRIVATE $<BUILD_INTERFACE:CLI11::CLI11>)
# Optimizing CLI11's templates is slow, and parsing one command line takes no time.
set_source_files_properties(driver.cc PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

add_executable(tenon main.cc)
add_executable(tenon::command ALIAS tenon)
set_target_properties(tenon PROPERTIES EXPORT_NAME command)
target_link_libraries(tenon PRIVATE tenon::driver)
tenon_compile_options(tenon)
