#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <utility>

#include "tenon/support/refusal.h"
#include "tenon/torch/signature.h"

namespace tenon::torch {
namespace {

// PyTorch's largest is 6.
constexpr int64_t kMaxFixedListSize = 64;

Argument::Kind ArgumentKindNamed(std::string_view type) {
  using enum Argument::Kind;
  constexpr std::pair<std::string_view, Argument::Kind> kKinds[] = {
      {"Tensor", kTensor},   {"Scalar", kScalar},
      {"int", kInt},         {"SymInt", kInt},
      {"DeviceIndex", kInt}, {"float", kFloat},
      {"SymFloat", kFloat},  {"bool", kBool},
      {"SymBool", kBool},    {"str", kString},
      {"Dimname", kString},  {"ScalarType", kDtype},
      {"Layout", kLayout},   {"MemoryFormat", kMemoryFormat},
      {"Device", kDevice},   {"Generator", kGenerator},
      {"Any", kAny},         {"complex", kOther}};
  for (const auto& [name, kind] : kKinds) {
    if (name == type) return kind;
  }
  return !type.empty() && absl::ascii_islower(type[0]) ? kAny : kOther;
}

class SignatureParser {
 public:
  explicit SignatureParser(std::string_view text) : rest_(text) {}

  Signature Parse() {
    Signature signature;
    const std::string_view name = Word(":");
    if (OpName(name).empty()) Expected("the operator's name");
    signature.name = absl::StrCat(OpName(name).domain().empty() ? "aten::" : "", name);
    if (Consume(".")) signature.overload = Word();
    if (signature.overload == "default") signature.overload.clear();
    Expect("(");
    Until(")", [&] {
      if (Consume("...")) {
        signature.is_variadic = true;
      } else if (!Consume("*")) {
        signature.arguments.push_back(NamedArgument(signature));
      }
    });
    Expect("->");
    if (Consume("(")) {
      Until(")", [&] { signature.results.push_back(Result()); });
      // A list of tuples.
      if (Consume("[]")) signature.results = {{.kind = Argument::Kind::kOther, .is_list = true}};
    } else if (!Consume("...")) {
      signature.results.push_back(Result());
    }
    if (!absl::StripAsciiWhitespace(rest_).empty()) Expected("the end");
    return signature;
  }

 private:
  [[noreturn]] void Expected(std::string_view what) const {
    Refuse("expected ", what, rest_.empty() ? " at the end" : " at " + Named(rest_.substr(0, 20)));
  }
  bool Consume(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }
  void Expect(std::string_view token) {
    if (!Consume(token)) Expected(Named(token));
  }
  std::string_view Take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string_view Word(std::string_view also = "") {
    Consume("");
    const auto is_letter = [&](char c) {
      return absl::ascii_isalnum(c) || c == '_' || also.find(c) != std::string_view::npos;
    };
    return Take(std::ranges::find_if_not(rest_, is_letter) - rest_.begin());
  }
  // Items with commas between them.
  template <class Read>
  void Until(std::string_view end, const Read& read_item) {
    if (Consume(end)) return;
    do read_item();
    while (Consume(","));
    Expect(end);
  }
  // What stands between a pair of parentheses; empty if none opens here.
  std::string_view Parenthesized() {
    if (!rest_.starts_with('(')) return "";
    for (size_t i = 0, depth = 0; i < rest_.size(); ++i) {
      if (rest_[i] == '(') ++depth;
      if (rest_[i] == ')' && --depth == 0) return Take(i + 1).substr(1, i - 1);
    }
    Expected("a matching ')'");
  }

  // (a), (a!) or (a -> *)
  void ReadAlias(Argument& argument) {
    const std::string_view alias = Parenthesized();
    if (alias.empty()) return;
    argument.alias = alias.substr(0, alias.find_first_of("! "));
    argument.is_written |= alias.find('!') != std::string_view::npos;
  }

  Argument TypeOfArgument() {
    const std::string_view name = Word(".");
    if (name.empty() && !rest_.starts_with('(')) Expected("a type");
    Argument argument{.kind = ArgumentKindNamed(name)};
    constexpr std::string_view kWithParts[] = {"", "Dict", "Future", "RRef", "Await", "Union"};
    if (std::ranges::count(kWithParts, name) != 0) Parenthesized();
    for (ReadAlias(argument); rest_.starts_with('?') || rest_.starts_with('[');
         ReadAlias(argument)) {
      if (Consume("?")) {
        argument.is_optional = true;
        continue;
      }
      Expect("[");
      if (std::exchange(argument.is_list, true)) argument.kind = Argument::Kind::kOther;
      argument.has_optional_items = std::exchange(argument.is_optional, false);
      const std::string_view size = Word();
      if (!size.empty() && (!absl::SimpleAtoi(size, &argument.list_size) ||
                            argument.list_size > kMaxFixedListSize)) {
        Refuse("the length of a list must be a number up to ", kMaxFixedListSize);
      }
      Expect("]");
    }
    return argument;
  }

  Argument Result() {
    Argument result = TypeOfArgument();
    result.name = Word();
    return result;
  }

  Argument NamedArgument(const Signature& signature) {
    Argument argument = Result();
    if (argument.name.empty()) Expected("the argument's name");
    if (signature.Position(argument.name)) Refuse("two arguments are named ", argument.name);
    if (Consume("=")) argument.default_value = Default(argument);
    return argument;
  }

  Attribute Number(const Argument& argument) {
    const std::string_view word = Word("+-.");
    if (word == "True" || word == "False") return word == "True";
    int64_t whole = 0;
    if (argument.kind != Argument::Kind::kFloat && absl::SimpleAtoi(word, &whole)) return whole;
    if (double real = 0; absl::SimpleAtod(word, &real)) return real;
    Refuse("the default of ", argument.name, " is no number, string, list of numbers or None");
  }

  Attribute Text(char quote) {
    std::string text;
    while (!rest_.empty() && rest_[0] != quote) {
      const bool is_escaped = absl::ConsumePrefix(&rest_, "\\");
      const std::string_view letter = Take(1);
      const size_t control =
          is_escaped ? std::string_view("fnrtv").find(letter) : std::string::npos;
      text +=
          control != std::string::npos ? std::string_view("\f\n\r\t\v").substr(control, 1) : letter;
    }
    Expect(std::string(1, quote));
    return text;
  }

  Attribute Default(const Argument& argument) {
    if (Consume("None")) return Attribute::None();
    if (Consume("\"")) return Text('"');
    if (Consume("'")) return Text('\'');
    std::vector<Attribute> items;
    if (Consume("[")) {
      Until("]", [&] { items.push_back(Number(argument)); });
    } else if (argument.list_size > 0) {
      items.assign(argument.list_size, Number(argument));
    } else {
      return Number(argument);
    }
    std::vector<int64_t> wholes;
    std::vector<double> reals;
    for (const Attribute& item : items) {
      if (item.kind() == AttributeKind::kFloat) {
        reals.push_back(item.AsFloat());
      } else {
        wholes.push_back(item.kind() == AttributeKind::kBool ? int64_t{item.AsBool()}
                                                             : item.AsInt());
      }
    }
    if (!reals.empty() && !wholes.empty()) Refuse("the default of ", argument.name, " mixes types");
    return reals.empty() ? Attribute(wholes) : Attribute(reals);
  }

  std::string_view rest_;
};

}  // namespace

absl::StatusOr<Signature> ParseSignature(std::string_view text) {
  try {
    return SignatureParser(text).Parse();
  } catch (const Refusal& refusal) {
    return absl::InvalidArgumentError(
        absl::StrCat("the signature ", Named(text), " is malformed: ", refusal.what()));
  }
}

}  // namespace tenon::torch
