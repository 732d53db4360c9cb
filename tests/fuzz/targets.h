#pragma once

#include <string_view>

#include "tests/fuzz/mutate.h"

namespace tenon::fuzz {

// One reader, and all that follows it.
struct Target {
  std::string_view name;
  // Refusing the input is fine. A finding is a crash, a sanitizer's report, or any exception.
  void (*run)(std::string_view input);
  // Null where changing bytes is enough.
  Mutator mutate;
};

// Throws if there is none of that name.
const Target& FindTarget(std::string_view name);

}  // namespace tenon::fuzz
