#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>

#include "tenon/ir/builder.h"
#include "tenon/ir/context.h"

namespace tenon::torch {

// Ends a read; the public functions turn it into a status.
class SyntaxError : public std::runtime_error {
 public:
  SyntaxError(const std::string& message, std::string_view where)
      : std::runtime_error(message), where_(where) {}
  // Points into the text that was scanned.
  const char* where() const { return where_.data(); }

 private:
  std::string_view where_;
};

// A position in the text. Each function first skips spaces, but not line ends.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  std::string_view rest();
  // '\0' at the end.
  char Peek() { return rest().empty() ? '\0' : rest_.front(); }
  bool Consume(std::string_view token);
  void Expect(std::string_view token);
  // Letters, digits, '_', bytes outside ASCII, and the characters in `also`. May be empty.
  std::string_view Word(std::string_view also = "");
  std::string_view Take(size_t count);
  // Up to the first of `stops` that is outside brackets and quotes, or the end of the line.
  std::string_view Balanced(std::string_view stops);
  std::string Quoted();
  // The rest of the line, without its end.
  std::string_view Line();
  // Skips line ends too, and lines that hold only a comment.
  void SkipLines();

  [[noreturn]] void Fail(const std::string& message);
  // "expected `what`, but found ..."
  [[noreturn]] void FailPast(std::string_view what, size_t limit);
  [[noreturn]] void Expected(std::string_view what);

 private:
  std::string_view rest_;
};

// `is_contiguous`, if given, is set for a tensor type that states its strides.
Type ScanType(Scanner& scanner, Context& context, std::optional<bool>* is_contiguous = nullptr);

// The attribute of a node that is no constant. Text of no known form becomes a string.
Attribute ToAttribute(std::string_view text);

// Builds `prim::Constant[value=text]`. A container is built from its items.
Value& BuildConstant(Builder& builder, std::string_view text, Type type, std::string_view name);

struct PrintedTensor {
  // Null if the text does not tell the elements.
  Tensor tensor;
  bool is_rounded = false;
};
// Reads `{0.5}` or ` 1  2 [ CPUFloatType{2} ]`.
PrintedTensor ReadTensor(Context& context, std::string_view text, Type type);

}  // namespace tenon::torch
