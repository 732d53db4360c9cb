tenon_library(core
  FOLDERS lib/core/** lib/testing
  PUBLIC tenon::abseil
  PRIVATE $<BUILD_INTERFACE:tenon::xxhash> $<BUILD_INTERFACE:tenon::rapidjson> ${CMAKE_DL_LIBS})

tenon_library(passes FOLDERS passes/generic PUBLIC tenon::core)

if("onnx" IN_LIST tenon_components)
  tenon_library(onnx
    FOLDERS lib/onnx/** lib/older_packages passes/onnx/**
    PUBLIC tenon::passes
    PRIVATE tenon::onnx_proto)
  include(${PROJECT_SOURCE_DIR}/cmake/OnnxSchemas.cmake)
  tenon_list_onnx_schemas(generated/declared_schemas.inc)
  set_source_files_properties(onnx/schemas/catalog.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON
    INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/generated)
  # tenon/onnx/onnx.h declares ModelProto, also for those who do not link ONNX themselves.
  tenon_onnx_namespace(namespace)
  if(NOT namespace STREQUAL "onnx")
    target_compile_definitions(tenon_onnx PUBLIC ONNX_NAMESPACE=${namespace})
  endif()
endif()

if("unzip" IN_LIST tenon_components)
  tenon_library(unzip LIGHT FOLDERS lib/unzip PUBLIC tenon::core PRIVATE ${CMAKE_DL_LIBS})
  if(tenon_loaded_zip)
    cmake_path(GET tenon_loaded_zip FILENAME soname)
    cmake_path(GET tenon_loaded_zip PARENT_PATH zip_folder)
    set_source_files_properties(unzip/zip_archive.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON
      COMPILE_DEFINITIONS TENON_LIBZIP_SONAME="${soname}")
    target_include_directories(tenon_unzip SYSTEM PRIVATE ${TENON_ZIP_INCLUDE_DIR})
    if(NOT zip_folder IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
      set_property(TARGET tenon_unzip APPEND PROPERTY BUILD_RPATH ${zip_folder})
      set_property(TARGET tenon_unzip APPEND PROPERTY INSTALL_RPATH ${zip_folder})
    endif()
  else()
    target_link_libraries(tenon_unzip PRIVATE tenon::zip)
  endif()
endif()

if("torch" IN_LIST tenon_components)
  tenon_library(torch LIGHT
    FOLDERS lib/torch/** passes/torch/**
    PUBLIC tenon::onnx tenon::unzip
    PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
endif()

if("debug" IN_LIST tenon_components)
  if(TENON_ONNXRUNTIME_INCLUDE_DIR)
    set(unused no_onnx_runtime.cc)
  else()
    set(unused onnx_runtime.cc)
  endif()
  tenon_library(debug LIGHT
    FOLDERS lib/debug/** EXCEPT ${CMAKE_CURRENT_SOURCE_DIR}/debug/${unused}
    PUBLIC tenon::onnx tenon::unzip
    PRIVATE tenon::onnx_proto ${CMAKE_DL_LIBS})
  if(TENON_ONNXRUNTIME_INCLUDE_DIR)
    target_include_directories(tenon_debug SYSTEM PRIVATE ${TENON_ONNXRUNTIME_INCLUDE_DIR})
  endif()
endif()

if("tenon" IN_LIST tenon_components)
  tenon_library(tenon FOLDERS lib/driver PUBLIC tenon::torch tenon::debug
    PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
  set_target_properties(tenon_tenon PROPERTIES OUTPUT_NAME tenon_all)
endif()
