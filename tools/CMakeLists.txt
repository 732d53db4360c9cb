tenon_sources(sources tools)
add_executable(tenon ${sources})
target_include_directories(tenon PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(tenon PRIVATE tenon::tenon CLI11::CLI11)
tenon_compile_options(tenon)
tenon_precompile(tenon)
# Optimizing CLI11's templates is slow, and parsing one command line takes no time.
set_source_files_properties(driver.cc PROPERTIES
  COMPILE_DEFINITIONS TENON_VERSION="${PROJECT_VERSION}"
  COMPILE_OPTIONS -O0
  SKIP_PRECOMPILE_HEADERS ON)
