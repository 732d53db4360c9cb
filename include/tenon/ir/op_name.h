#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tenon {

/// Names an operator or a function. It borrows its text, and is hashed at compile time:
///
///     constexpr OpName kRelu("Relu"), kAtenAdd("aten::add"), kGelu("com.microsoft", "Gelu");
class OpName {
 public:
  /// Empty.
  constexpr OpName() : OpName("", "") {}
  /// "name" in the default domain, or "domain::name".
  constexpr OpName(std::string_view qualified)
      : OpName(qualified.substr(0, NameStart(qualified) == 0 ? 0 : NameStart(qualified) - 2),
               qualified.substr(NameStart(qualified))) {}
  constexpr OpName(const char* qualified) : OpName(std::string_view(qualified)) {}
  /// From the parts, any of which may then hold "::".
  constexpr OpName(std::string_view domain, std::string_view name, std::string_view overload = "")
      : domain_(domain), name_(name), overload_(overload) {
    for (const std::string_view part : {domain, name, overload}) {
      for (const char c : part) hash_ = (hash_ ^ static_cast<uint8_t>(c)) * kPrime;
      hash_ = (hash_ + 1) * kPrime;
    }
  }

  /// Empty for the default domain.
  constexpr std::string_view domain() const { return domain_; }
  /// Without the domain.
  constexpr std::string_view name() const { return name_; }
  /// Tells apart functions of one name.
  constexpr std::string_view overload() const { return overload_; }
  /// The same in every run.
  constexpr uint64_t hash() const { return hash_; }
  /// Whether it names nothing.
  constexpr bool empty() const { return name_.empty(); }

  /// By their text.
  friend constexpr bool operator==(const OpName& a, const OpName& b) {
    return a.hash_ == b.hash_ && a.name_ == b.name_ && a.domain_ == b.domain_ &&
           a.overload_ == b.overload_;
  }

 private:
  static constexpr uint64_t kPrime = 0x100000001b3;  // FNV-1a
  static constexpr size_t NameStart(std::string_view qualified) {
    const size_t colons = qualified.find("::");
    return colons == std::string_view::npos ? 0 : colons + 2;
  }

  uint64_t hash_ = 0xcbf29ce484222325;
  std::string_view domain_;
  std::string_view name_;
  std::string_view overload_;
};

/// "Relu", "aten::add", "local::f:overload".
std::string ToString(const OpName& name);

}  // namespace tenon
