find_package(benchmark CONFIG REQUIRED)

add_library(tenon_bench_graphs OBJECT graphs.cc)
target_include_directories(tenon_bench_graphs PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(tenon_bench_graphs PUBLIC tenon::torch)
tenon_compile_options(tenon_bench_graphs)

add_executable(tenon_bench throughput.cc)
target_link_libraries(tenon_bench PRIVATE tenon_bench_graphs benchmark::benchmark)
tenon_compile_options(tenon_bench)

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_executable(tenon_scaling_probe meter.cc scaling_probe.cc torch_graphs.cc)
  target_link_libraries(tenon_scaling_probe PRIVATE tenon_bench_graphs)
  tenon_compile_options(tenon_scaling_probe)
endif()

# Here, since no other test needs Google Benchmark.
if(TENON_BUILD_TESTS)
  include(${PROJECT_SOURCE_DIR}/lib/older_packages/Catch2.cmake)
  tenon_test(benchmark_tests FOLDERS tests/benchmark LINK tenon::onnx benchmark::benchmark)
endif()

add_subdirectory(mlir)
