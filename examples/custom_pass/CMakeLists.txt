cmake_minimum_required(VERSION 3.25)
project(CustomPass LANGUAGES CXX)

find_package(Tenon 0.1 REQUIRED COMPONENTS driver)
find_package(benchmark CONFIG QUIET)
enable_testing()

add_library(my_passes OBJECT custom_pass.cc)
set_target_properties(my_passes PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(my_passes PUBLIC tenon::onnx)

# Linked in: a command of our own, with all the flags of `tenon`.
add_executable(my_opt my_opt.cc)
target_link_libraries(my_opt PRIVATE my_passes tenon::driver)
add_test(NAME custom_pass_linked COMMAND my_opt test ${PROJECT_SOURCE_DIR}/tests)
# Varies those cases, and compares the results before and after the rule.
add_test(NAME custom_pass_explored
  COMMAND my_opt test --explore --variants 200 ${PROJECT_SOURCE_DIR}/tests)
set_tests_properties(custom_pass_explored PROPERTIES
  SKIP_REGULAR_EXPRESSION "ONNX Runtime cannot be loaded")

# As a plugin of the stock command.
if(Tenon_SHARED)
  add_library(custom_pass MODULE)
  set_target_properties(custom_pass PROPERTIES PREFIX "")
  target_link_libraries(custom_pass PRIVATE my_passes)
  add_test(NAME custom_pass_plugin
    COMMAND tenon::command test --load-plugin $<TARGET_FILE:custom_pass> ${PROJECT_SOURCE_DIR}/tests)
endif()

add_executable(random_graphs_test tests/random_graphs_test.cc)
target_link_libraries(random_graphs_test PRIVATE my_passes)
add_test(NAME custom_pass_random_graphs COMMAND random_graphs_test)

if(benchmark_FOUND)
  add_executable(custom_pass_bench benchmark.cc)
  target_link_libraries(custom_pass_bench PRIVATE my_passes benchmark::benchmark)
endif()
