#pragma once

// For a reader or a converter, which may find at any depth that it cannot go on.

#include <absl/strings/str_cat.h>

#include <stdexcept>
#include <string>
#include <string_view>

namespace tenon {

/// Ends the work on one node or one file. Whoever began that work catches it, and tells the user
/// why. It is about the model, where an IrError is about the program.
class Refusal : public std::runtime_error {
 public:
  /// From the reason.
  using runtime_error::runtime_error;
};

/// Throws a Refusal whose reason is the parts, joined.
template <class... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  throw Refusal(absl::StrCat(parts...));
}

/// A name from the model as messages show it: in quotes, with control characters escaped.
std::string Named(std::string_view name);

}  // namespace tenon
