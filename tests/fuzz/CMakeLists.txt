option(TENON_LIBFUZZER "Build the program 'fuzzer', which needs clang's libFuzzer" OFF)

add_library(fuzz_targets OBJECT checks.cc mutate_message.cc mutate_text.cc targets.cc)
target_include_directories(fuzz_targets PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(fuzz_targets PUBLIC tenon::tenon PRIVATE protobuf::libprotobuf)
# Coverage of the harness would only reward inputs for exercising the harness.
target_compile_options(fuzz_targets PRIVATE $<$<BOOL:${TENON_LIBFUZZER}>:-fno-sanitize=fuzzer-no-link>)

add_executable(fuzz_replay replay_main.cc)
add_test(NAME fuzz_findings COMMAND fuzz_replay ${CMAKE_CURRENT_SOURCE_DIR}/findings)

if(TENON_LIBFUZZER)
  add_executable(fuzzer libfuzzer_main.cc)
  # Clang would put the C++ library before AddressSanitizer's, which has to come first.
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer -nostdlib++)
  target_link_libraries(fuzzer PRIVATE stdc++)
else()
  add_library(fuzzer OBJECT EXCLUDE_FROM_ALL libfuzzer_main.cc)  # for the lint
endif()

target_link_libraries(fuzz_replay PRIVATE fuzz_targets)
target_link_libraries(fuzzer PRIVATE fuzz_targets)
foreach(target fuzz_targets fuzz_replay fuzzer)
  tenon_compile_options(${target})
endforeach()
