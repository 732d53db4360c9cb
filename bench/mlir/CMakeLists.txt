add_library(bench_side OBJECT main.cc workload.cc)
add_executable(tenon_side tenon_side.cc)
target_link_libraries(tenon_side PRIVATE bench_side tenon::passes)
set(targets bench_side tenon_side)

# MLIR's CMake package would add the system's headers and libraries to the environment's, so this
# names what it needs. MLIR is linked statically, which is faster.
set(TENON_MLIR_PREFIX "" CACHE PATH "Where MLIR 22 is, to benchmark beside it: /usr/lib/llvm-22")
if(TENON_MLIR_PREFIX)
  file(GLOB mlir_libraries ${TENON_MLIR_PREFIX}/lib/libMLIR*.a)
  if(NOT mlir_libraries)
    message(FATAL_ERROR "${TENON_MLIR_PREFIX} holds no MLIR; on Debian, install libmlir-22-dev and llvm-22-dev")
  endif()
  add_executable(mlir_side mlir_side.cc)
  target_include_directories(mlir_side SYSTEM PRIVATE ${TENON_MLIR_PREFIX}/include)
  target_link_libraries(mlir_side PRIVATE bench_side
    "$<LINK_GROUP:RESCAN,${mlir_libraries}>" ${TENON_MLIR_PREFIX}/lib/libLLVM.so)
  target_link_options(mlir_side PRIVATE LINKER:--allow-shlib-undefined)
  list(APPEND targets mlir_side)
endif()

foreach(target IN LISTS targets)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  tenon_compile_options(${target})
endforeach()
