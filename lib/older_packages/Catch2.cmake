# Finds Catch2. Version 2 gets the headers of version 3.
find_package(Catch2 CONFIG REQUIRED)
if(Catch2_VERSION VERSION_LESS 3)
  foreach(header catch_test_macros catch_approx generators/catch_generators
      matchers/catch_matchers_predicate matchers/catch_matchers_string)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/catch2_v3/catch2/${header}.hpp
      CONTENT "#include \"lib/older_packages/catch2_v2.h\"\n")
  endforeach()
  target_include_directories(Catch2::Catch2 INTERFACE ${PROJECT_BINARY_DIR}/catch2_v3)
endif()
