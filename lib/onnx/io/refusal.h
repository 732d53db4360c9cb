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
#include "tenon/support/refusal.h"

namespace tenon::onnx {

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
