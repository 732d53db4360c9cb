find_package(benchmark CONFIG REQUIRED)

add_executable(tenon_bench graphs.cc throughput.cc)
target_include_directories(tenon_bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(tenon_bench PRIVATE tenon::onnx benchmark::benchmark)
tenon_compile_options(tenon_bench)
