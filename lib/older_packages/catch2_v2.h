#pragma once

// What the tests use of Catch2 3, for the Catch2 2 that Debian 12 has.

#include <catch2/catch.hpp>

#include <iostream>

namespace Catch {

using Detail::Approx;

namespace Matchers {
inline auto ContainsSubstring(const std::string& part) { return Contains(part); }
}  // namespace Matchers

// This exception ends a test case and records nothing.
[[noreturn]] inline void Skip(const std::string& reason) {
  std::cout << "SKIPPED: " << getResultCapture().getCurrentTestName() << ": " << reason << '\n';
  throw TestFailureException();
}

}  // namespace Catch

#define SKIP(reason) ::Catch::Skip(reason)
