// declaration = ["pure" | "random"] [domain "::"] name "(" inputs ["..."] ")" ["{" attributes "}"]
//               "->" (output | "(" outputs ")")
// input       = "%" name [":" tensor] ["=" "[" entries "]"]
// attribute   = name ["=" integer] | name "[" entries "]" ["=" "[" integers "]"]
// output      = "%" name | tensor | "?"
// tensor      = (element type | name) "[" ("*" | entries) "]"
// entry       = size | [name] "..." | "broadcast(" [name] "...", ... ")"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <set>
#include <utility>

#include "lib/core/text/tir_scanner.h"
#include "lib/onnx/declarations/declaration.h"
#include "tenon/support/refusal.h"
#include "tenon/support/wording.h"

namespace tenon::onnx::declarations {
namespace {

constexpr std::string_view kDots = "...";

// Whether a pattern gives names their values, or uses them.
enum class Side : uint8_t { kGiven, kResult };

// Reads one declaration.
class DeclarationParser {
 public:
  DeclarationParser(Context& context, text::TirScanner& in) : context_(context), in_(in) {}

  Declaration Read() {
    ReadHead();
    in_.Expect('(');
    in_.ReadList(')', [&] { ReadInput(); });
    if (in_.Consume('{')) in_.ReadList('}', [&] { ReadAttribute(); });
    if (!in_.Consume("->")) in_.FailExpecting("'->' and the outputs");
    if (in_.Consume('(')) {
      in_.ReadList(')', [&] { ReadOutput(); });
    } else {
      ReadOutput();
    }
    for (const auto& [name, where] : used_sizes_) RequireGiven(sizes_, "the size", name, where);
    return std::move(result_);
  }

 private:
  using Names = std::set<std::string, std::less<>>;

  static void RequireGiven(const Names& given, std::string_view what, std::string_view name,
                           std::string_view where) {
    if (given.contains(name)) return;
    const std::vector<std::string> known(given.begin(), given.end());
    throw SyntaxError(
        absl::StrCat("no input or attribute gives ", what, " ", Named(name), Suggest(name, known)),
        where);
  }

  void ReadHead() {
    std::string_view where = in_.rest();
    std::string_view name = in_.ReadName("an operator's name");
    if (!in_.starts_line() && (in_.Peek() == '"' || !in_.PeekWord().empty())) {
      if (name != "pure" && name != "random") {
        throw SyntaxError("only 'pure' or 'random' may come before an operator's name", where);
      }
      result_.effects = name == "pure" ? Effects::kNone : Effects::kRandom;
      where = in_.rest();
      name = in_.ReadName("an operator's name");
    }
    if (in_.Consume("::")) {
      result_.domain = name == "ai.onnx" ? "" : name;
      name = in_.ReadName("an operator's name");
    } else if (!where.starts_with('"') && absl::StrContains(name, '.')) {
      throw SyntaxError("put '::' between the domain and the name", where);
    }
    result_.name = name;
  }

  std::optional<size_t> FindInput(std::string_view name) const {
    const auto found = std::ranges::find(result_.inputs, name, &DeclaredInput::name);
    if (found == result_.inputs.end()) return std::nullopt;
    return found - result_.inputs.begin();
  }

  std::string ReadInputName() {
    if (!in_.Consume('%')) in_.FailExpecting("an input, such as %x");
    const std::string_view name =
        in_.TakeWhile([](char c) { return absl::ascii_isalnum(c) || c == '_'; });
    if (name.empty()) in_.FailExpecting("an input's name");
    return std::string(name);
  }

  void ReadInput() {
    if (result_.takes_more_inputs) in_.Fail("no input can follow '...'");
    if (in_.Consume(kDots)) {
      result_.takes_more_inputs = true;
      return;
    }
    const std::string_view where = in_.rest();
    DeclaredInput input{.name = ReadInputName()};
    if (FindInput(input.name)) throw SyntaxError("two inputs are called %" + input.name, where);
    if (in_.Consume(':')) input.type = ReadTensor(Side::kGiven);
    if (in_.Consume('=')) input.contents = ReadBracketed(Side::kGiven);
    input.text =
        absl::StripTrailingAsciiWhitespace(where.substr(0, where.size() - in_.rest().size()));
    result_.inputs.push_back(std::move(input));
  }

  void ReadAttribute() {
    const std::string_view where = in_.rest();
    DeclaredAttribute attribute{.name = std::string(in_.ReadName("an attribute's name"))};
    if (std::ranges::count(result_.attributes, attribute.name, &DeclaredAttribute::name) > 0) {
      throw SyntaxError("two attributes are called " + Named(attribute.name), where);
    }
    if (in_.Peek() == '[') {
      attribute.entries = ReadBracketed(Side::kGiven);
      if (in_.Consume('=')) {
        std::vector<int64_t> values;
        in_.Expect('[');
        in_.ReadList(']', [&] { values.push_back(in_.ReadInt()); });
        attribute.fallback = std::move(values);
      }
    } else {
      sizes_.insert(attribute.name);
      elements_.insert(attribute.name);
      if (in_.Consume('=')) attribute.fallback = in_.ReadInt();
    }
    result_.attributes.push_back(std::move(attribute));
  }

  void ReadOutput() {
    DeclaredOutput& output = result_.outputs.emplace_back();
    if (in_.Consume('?')) return;
    if (in_.Peek() != '%') {
      output.type = ReadTensor(Side::kResult);
      return;
    }
    const std::string_view where = in_.rest();
    const std::string name = ReadInputName();
    output.like_input = FindInput(name);
    if (!output.like_input) throw SyntaxError("there is no input %" + name, where);
  }

  TensorPattern ReadTensor(Side side) {
    const std::string_view where = in_.rest();
    const std::string_view word = in_.ReadName("a type, such as f32[n,3]");
    TensorPattern pattern;
    if (const std::optional<ElementType> element = ParseElementType(word)) {
      pattern.element = *element;
    } else if (!elements_.contains(word) && (word.empty() || !absl::ascii_isupper(word[0]))) {
      throw SyntaxError(absl::StrCat(Named(word), " is no element type: write one such as f32, ",
                                     "i64 or any, or a variable that starts with a capital"),
                        where);
    } else {
      pattern.element_name = word;
      if (side == Side::kGiven) elements_.emplace(word);
      RequireGiven(elements_, "the element type", word, where);
    }
    if (!in_.Consume('[')) in_.FailExpecting("a shape: [n,3], [] for rank 0, or [*] for any rank");
    if (in_.Consume('*')) {
      in_.Expect(']');
    } else {
      pattern.sizes = ReadEntries(side);
    }
    return pattern;
  }

  Entries ReadBracketed(Side side) {
    in_.Expect('[');
    return ReadEntries(side);
  }

  // Up to and including the ']'.
  Entries ReadEntries(Side side) {
    Entries entries;
    bool has_run = false;
    in_.ReadList(']', [&] {
      const std::string_view where = in_.rest();
      const Entry& entry = entries.emplace_back(ReadEntry(side));
      if (side == Side::kGiven && !entry.runs.empty() && std::exchange(has_run, true)) {
        throw SyntaxError("with two '...' it is open where one ends", where);
      }
    });
    return entries;
  }

  static bool IsAtRun(const text::TirScanner& in) {
    return in.rest().starts_with(kDots) || in.PeekWord().ends_with(kDots);
  }

  bool IsAtBroadcastOfRuns() const {
    text::TirScanner ahead(in_.rest());
    return ahead.ConsumeWord("broadcast") && ahead.Consume('(') && IsAtRun(ahead);
  }

  std::string ReadRun(Side side) {
    if (!IsAtRun(in_)) in_.FailExpecting("axes, such as batch...");
    const std::string_view where = in_.rest();
    const std::string_view name = in_.Take(std::max(in_.PeekWord().size(), kDots.size()));
    if (side == Side::kGiven) runs_.emplace(name);
    RequireGiven(runs_, "the axes", name, where);
    return std::string(name);
  }

  Entry ReadEntry(Side side) {
    if (IsAtRun(in_)) return {.runs = {ReadRun(side)}};
    Entry entry;
    if (side == Side::kResult && IsAtBroadcastOfRuns()) {
      in_.ConsumeWord("broadcast");
      in_.Expect('(');
      in_.ReadList(')', [&] { entry.runs.push_back(ReadRun(side)); });
      return entry;
    }
    const std::string_view where = in_.rest();
    std::string_view rest = where;
    const std::optional<Dim> size = ConsumeDim(context_, rest);
    if (!size) in_.FailExpecting("a size");
    in_.Advance(where.size() - rest.size());
    if (in_.Peek() == '/') in_.Fail("write a division as floordiv(a,b)");
    if (size->upper_bound() < 0)
      throw SyntaxError("a size cannot be negative; ? is unknown", where);
    if (side == Side::kGiven && !size->symbol().empty()) sizes_.emplace(size->symbol());
    for (const Dim symbol : size->Symbols()) used_sizes_.emplace_back(symbol.symbol(), where);
    entry.size = *size;
    return entry;
  }

  Context& context_;
  text::TirScanner& in_;
  Declaration result_;
  Names sizes_;
  Names runs_;
  Names elements_;
  // An input's size may be computed from an attribute, which comes later.
  std::vector<std::pair<std::string_view, std::string_view>> used_sizes_;
};

}  // namespace

absl::StatusOr<std::vector<Declaration>> ParseDeclarations(
    Context& context, std::string_view text, std::string_view file_name,
    const std::function<std::string(const Declaration&)>& objection) {
  text::TirScanner in(text);
  std::vector<Declaration> all;
  try {
    while (!in.at_end()) {
      const std::string_view where = in.rest();
      Declaration& read = all.emplace_back(DeclarationParser(context, in).Read());
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): only a position
      read.place = absl::StrCat(file_name, ":", in.lines().Locate(where.data()).line);
      if (const std::string why = objection(read); !why.empty()) throw SyntaxError(why, where);
    }
  } catch (const SyntaxError& error) {
    return absl::InvalidArgumentError(in.Describe(error, file_name, 1));
  }
  return all;
}

}  // namespace tenon::onnx::declarations
