#pragma once

// The reader and the writer unwind with a Refusal, and Guard turns it into a status where the
// public API begins.

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/strings/str_cat.h>

#include <new>
#include <stdexcept>
#include <string>
#include <string_view>

#include "lib/core/support/strings.h"

namespace tenon::onnx {

class Refusal : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

template <class... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  throw Refusal(absl::StrCat(parts...));
}

// A name from the model, as messages show it.
inline std::string Named(std::string_view name) { return absl::StrCat("'", Printable(name), "'"); }

// Runs `work`, and puts `place()` before the message of a refusal.
template <class Place, class Work>
auto Within(const Place& place, const Work& work) {
  try {
    return work();
  } catch (const Refusal& refusal) {
    Refuse(place(), ": ", refusal.what());
  }
}

// `prefix` starts the message of a failure.
inline absl::Status Guard(std::string_view prefix, absl::FunctionRef<void()> work) {
  try {
    work();
    return absl::OkStatus();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(absl::StrCat(prefix, "out of memory"));
  } catch (const std::exception& error) {
    return absl::InvalidArgumentError(absl::StrCat(prefix, error.what()));
  }
}

}  // namespace tenon::onnx
