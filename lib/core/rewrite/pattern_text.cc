// Patterns as messages show them.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "lib/core/rewrite/pattern_node.h"

namespace tenon {
namespace {

using detail::PatternNode;

std::string SpellOperator(const PatternNode& op) {
  return op.traits == Trait::kNone ? ToString(op.op) : absl::StrCat("<", ToString(op.traits), ">");
}

std::string SpellAlternatives(const PatternNode& any_of,
                              const std::function<std::string(const PatternNode&)>& spell) {
  constexpr size_t kMostShown = 5;
  std::vector<std::string> words;
  for (const Pattern& alternative : any_of.children) {
    words.push_back(words.size() < kMostShown ? spell(PartOf(alternative)) : "...");
    if (words.size() > kMostShown) break;
  }
  return absl::StrJoin(words, " | ");
}

std::string SpellToDepth(const PatternNode& pattern, int depth) {
  using enum PatternNode::Kind;
  const auto inner = [&](int left) {
    return absl::StrJoin(pattern.children, ", ", [left](std::string* out, const Pattern& child) {
      *out += SpellToDepth(PartOf(child), left);
    });
  };
  switch (pattern.kind) {
    case kAny:
      return pattern.variables.front();
    case kConstant:
      return absl::StrCat("Const(", pattern.variables.front(), ")");
    case kRest:
      return "...";
    case kMaybe:
      return absl::StrCat("Maybe(", inner(depth), ")");
    case kAllOf:
      return absl::StrCat("AllOf(", inner(depth), ")");
    case kAnyOf:
      return SpellAlternatives(
          pattern, [depth](const PatternNode& one) { return SpellToDepth(one, depth); });
    case kOp:
      break;
  }
  std::string text =
      absl::StrCat(SpellOperator(pattern), "(", depth > 0 ? inner(depth - 1) : "...", ")");
  if (pattern.output == PatternNode::kAnyOutput) return text + ".AnyOutput()";
  return pattern.output == 0 ? text : absl::StrCat(text, ".Output(", pattern.output, ")");
}

}  // namespace

std::string SpellPattern(const PatternNode& pattern) { return SpellToDepth(pattern, 2); }

std::string SpellRoot(const PatternNode& pattern) {
  if (pattern.kind == PatternNode::Kind::kOp) return SpellOperator(pattern);
  if (pattern.kind == PatternNode::Kind::kAllOf) return SpellRoot(PartOf(pattern.children.front()));
  return SpellAlternatives(pattern, SpellRoot);
}

}  // namespace tenon
