# The installed package: headers, libraries, the command and find_package(Tenon).

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Tenon)
list(TRANSFORM tenon_components PREPEND tenon_ OUTPUT_VARIABLE libraries)
set(binaries ${libraries})
if(TARGET tenon)
  list(APPEND binaries tenon)
endif()

# Each binary finds the libraries from where it is itself, and bundled ones beside them.
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR}
  OUTPUT_VARIABLE to_libraries)
set(library_rpath $ORIGIN $ORIGIN/tenon $ORIGIN/tenon/runtime)
list(TRANSFORM library_rpath REPLACE "ORIGIN" "ORIGIN/${to_libraries}" OUTPUT_VARIABLE command_rpath)
set_property(TARGET ${libraries} APPEND PROPERTY INSTALL_RPATH ${library_rpath})
if(TARGET tenon)
  set_property(TARGET tenon APPEND PROPERTY INSTALL_RPATH ${command_rpath})
endif()
set_target_properties(${binaries} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
if(PROJECT_IS_TOP_LEVEL AND to_libraries STREQUAL "../lib")
  # The build has the same layout. This spares it CMake's padding, which names the current folder.
  set_target_properties(${binaries} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
endif()

install(TARGETS ${binaries} EXPORT Tenon INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT Tenon NAMESPACE tenon:: FILE TenonTargets.cmake DESTINATION ${package_folder})
install(DIRECTORY include/tenon TYPE INCLUDE)
install(FILES README.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE PATTERN build EXCLUDE)

set(onnx_namespace "")
if(TARGET tenon_onnx)
  tenon_onnx_namespace(onnx_namespace)
endif()
get_target_property(library_type tenon_core TYPE)
configure_file(cmake/TenonConfig.cmake.in package/TenonConfig.cmake @ONLY)
# Before 1.0, a minor version may break the ABI.
write_basic_package_version_file(package/TenonConfigVersion.cmake
  VERSION ${TENON_VERSION} COMPATIBILITY SameMinorVersion)
install(FILES cmake/Dependencies.cmake ${PROJECT_BINARY_DIR}/package/TenonConfig.cmake
  ${PROJECT_BINARY_DIR}/package/TenonConfigVersion.cmake DESTINATION ${package_folder})

if(PROJECT_IS_TOP_LEVEL)
  include(${CMAKE_CURRENT_LIST_DIR}/Archive.cmake)
endif()
