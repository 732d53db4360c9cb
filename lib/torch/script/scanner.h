#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "lib/core/support/scanner.h"
#include "tenon/ir/builder.h"
#include "tenon/ir/context.h"

namespace tenon::torch {

// The tokens of TorchScript's text. The end of a line is one.
class ScriptScanner : public Scanner {
 public:
  explicit ScriptScanner(std::string_view text) : Scanner(text, Spacing::kWithinLine) {}

  void Expect(std::string_view token);
  // Letters, digits, '_', bytes outside ASCII, and the characters in `also`. May be empty.
  std::string_view Word(std::string_view also = "");
  // Up to the first of `stops` that is outside brackets and quotes, or the end of the line.
  std::string_view Balanced(std::string_view stops);
  std::string Quoted();
  // The rest of the line, without its end.
  std::string_view Line();
  // Skips line ends too, and lines that hold only a comment.
  void SkipLines();

  [[noreturn]] void FailPast(std::string_view what, size_t limit) const;
  // "expected `what`, but found ..."
  [[noreturn]] void Expected(std::string_view what) const;
};

// `is_contiguous`, if given, is set for a tensor type that states its strides.
Type ScanType(ScriptScanner& scanner, Context& context,
              std::optional<bool>* is_contiguous = nullptr);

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
