#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <source_location>
#include <stdexcept>
#include <string>

namespace tenon {

/// Nothing in this namespace is public, though headers must mention it.
namespace detail {
struct Access;
}

/// The C++ line that asked for an edit. A helper takes one as its last, defaulted parameter and
/// passes it on, so that blame lands on the helper's caller.
using Caller = std::source_location;

/// Misuse of the IR: touching an erased node, an index out of range, the wrong kind of attribute.
/// Thrown in release builds too. Inside a pass it becomes a diagnostic that names the pass.
class IrError : public std::logic_error {
 public:
  /// `where` is the line to blame.
  explicit IrError(const std::string& message, Caller where = Caller::current())
      : std::logic_error(message), where_(where) {}
  /// The line that misused the IR.
  Caller where() const { return where_; }

 private:
  Caller where_;
};

/// Any integer, with the line that supplied it.
class Index {
 public:
  /// Implicit, so that `node.input(2)` records its own line.
  template <std::integral Integer>
  Index(Integer value, Caller where = Caller::current())
      : value_(static_cast<int64_t>(value)), where_(where) {}

  /// The index if it is in [0, size), otherwise IrError. `what` names the things counted.
  size_t Below(size_t size, const char* what) const {
    if (static_cast<uint64_t>(value_) >= size) [[unlikely]] {
      ThrowOutOfRange(size, what);
    }
    return static_cast<size_t>(value_);
  }
  /// The line that supplied it.
  Caller where() const { return where_; }

 private:
  [[noreturn]] void ThrowOutOfRange(size_t size, const char* what) const;

  int64_t value_;
  Caller where_;
};

}  // namespace tenon
