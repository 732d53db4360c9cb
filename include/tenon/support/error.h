#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <source_location>
#include <stdexcept>
#include <string>

namespace tenon {

/// Nothing in this namespace is public, though headers must mention it.
namespace detail {
struct Access;
}

/// A line in any language. See Context::CallerAt.
struct SourceLine {
  const char* file = "";
  uint32_t line = 0;
  const char* function = "";
};

/// The line that asked for an edit. A helper takes one as its last, defaulted parameter and passes
/// it on, so that blame lands on the helper's caller. It is one word, and a constant in C++.
class Caller {
 public:
  /// No line.
  Caller() : Caller(std::source_location()) {}
  /// Implicit, since a C++ line is one.
  Caller(std::source_location line) : bits_(std::bit_cast<uintptr_t>(line)) {}
  /// `line` must outlive the Caller and its copies.
  explicit Caller(const SourceLine* line) : bits_(reinterpret_cast<uintptr_t>(line) | kForeign) {}
  /// As a default argument, the line of the call.
  static Caller current(std::source_location line = std::source_location::current()) {
    return line;
  }

  /// Whether the line is one of C++.
  bool is_cpp() const { return (bits_ & kForeign) == 0; }
  /// Empty or 0 if there is no line.
  const char* file_name() const { return is_cpp() ? cpp().file_name() : foreign().file; }
  uint32_t line() const { return is_cpp() ? cpp().line() : foreign().line; }
  const char* function_name() const {
    return is_cpp() ? cpp().function_name() : foreign().function;
  }

 private:
  // A std::source_location is a pointer to an aligned record, so its lowest bit is free.
  static constexpr uintptr_t kForeign = 1;

  std::source_location cpp() const { return std::bit_cast<std::source_location>(bits_); }
  const SourceLine& foreign() const { return *std::bit_cast<const SourceLine*>(bits_ - kForeign); }

  uintptr_t bits_;
};

/// Misuse of the IR: touching an erased node, an index out of range, the wrong kind of attribute.
/// Thrown in release builds too. Inside a pass it becomes a diagnostic that names the pass.
class IrError : public std::logic_error {
 public:
  /// `where` is the line to blame.
  explicit IrError(const std::string& message, Caller where = Caller::current());
  /// The line that misused the IR. It is valid as long as the error.
  Caller where() const { return where_; }

 private:
  // Unwinding may end the Context that holds a line of another language.
  std::shared_ptr<const SourceLine> kept_line_;
  Caller where_;
};

/// Thrown through a pass, by an edit or a walk, when the host has cancelled the run. It is no
/// std::exception, so that handlers of those let it by.
struct Cancelled {};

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
