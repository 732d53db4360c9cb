#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "tests/fuzz/mutate.h"

namespace tenon::fuzz {
namespace {

// Tokens of one kind are likely to fit each other's places, in all of our text formats.
enum class Kind { kNumber, kValue, kString, kOperator, kType, kWord, kBrackets, kLine, kItem };

struct Piece {
  std::string_view text;
  Kind kind;
};

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '-'; }

Kind KindOfWord(std::string_view word, std::string_view rest) {
  if (word[0] == '%') return Kind::kValue;
  if (absl::ascii_isdigit(word[0]) || word[0] == '-') return Kind::kNumber;
  if (rest.starts_with('(') || rest.starts_with(" (") || rest.starts_with(" <")) {
    return Kind::kOperator;
  }
  return rest.starts_with('[') ? Kind::kType : Kind::kWord;
}

// Pieces overlap: a line holds brackets, which hold items, which hold tokens.
std::vector<Piece> Split(std::string_view text) {
  std::vector<Piece> pieces;
  std::vector<size_t> open;
  size_t line = 0;
  for (size_t start = 0, end = 1; start < text.size(); start = end++) {
    const char c = text[start];
    const auto add = [&](size_t from, Kind kind) {
      pieces.push_back({text.substr(from, end - from), kind});
    };
    if (c == '%' || IsWordCharacter(c)) {
      while (end < text.size() && IsWordCharacter(text[end])) ++end;
      add(start, KindOfWord(text.substr(start, end - start), text.substr(end)));
    } else if (c == '"') {
      end = std::min(text.find('"', end), text.size() - 1) + 1;
      add(start, Kind::kString);
    } else if (c == '(' || c == '[' || c == '{') {
      open.push_back(start);
    } else if ((c == ')' || c == ']' || c == '}') && !open.empty()) {
      add(open.back(), Kind::kBrackets);
      open.pop_back();
    } else if (c == ',') {
      const size_t stop = text.find_first_of(",()[]{}\n", end);
      pieces.push_back({text.substr(start, stop - start), Kind::kItem});
    } else if (c == '\n') {
      add(std::exchange(line, end), Kind::kLine);
    }
  }
  return pieces;
}

std::string Replacement(const Piece& piece, std::string_view donor, Random& random) {
  constexpr std::string_view kFloats[] = {"0.0", "-0.0", "0.5", "1e38", "1e-45", "inf", "nan"};
  if (piece.kind == Kind::kNumber) {
    return random() % 12 == 0 ? std::string(Pick(kFloats, random))
                              : absl::StrCat(OddInteger(random));
  }
  if (piece.kind == Kind::kValue && random() % 12 == 0) return "_";
  if (piece.kind == Kind::kBrackets && random() % 4 == 0) {
    return {piece.text.front(), piece.text.back()};
  }
  const bool is_optional = piece.kind == Kind::kLine || piece.kind == Kind::kItem;
  if (is_optional && random() % 2 == 0) return "";
  std::vector<Piece> others = Split(donor);
  std::erase_if(others, [&](const Piece& other) {
    return other.kind != piece.kind ||
           (piece.kind == Kind::kBrackets && other.text[0] != piece.text[0]);
  });
  if (others.empty()) return "";
  return absl::StrCat(is_optional ? piece.text : "", Pick(others, random).text);
}

std::string_view Header(std::string_view safetensors) {
  uint64_t length = 0;
  if (safetensors.size() < sizeof length) return "";
  safetensors.copy(reinterpret_cast<char*>(&length), sizeof length);
  return safetensors.substr(sizeof length, length);
}

}  // namespace

std::string MutateText(std::string_view input, std::string_view donor, Random& random) {
  const std::vector<Piece> pieces = Split(input.substr(0, input.find('\0')));
  if (pieces.empty()) return std::string(donor);
  const Piece& piece = Pick(pieces, random);
  // Another file's values are not defined here.
  if (piece.kind == Kind::kValue) donor = input;
  return std::string(input).replace(piece.text.data() - input.data(), piece.text.size(),
                                    Replacement(piece, donor.substr(0, donor.find('\0')), random));
}

std::string MutateSafetensors(std::string_view input, std::string_view donor, Random& random) {
  const std::string_view old_header = Header(input);
  if (old_header.empty()) return std::string(donor);
  std::string header = MutateText(old_header, Header(donor), random);
  // Metadata are Python literals inside strings.
  if (const size_t quote = header.find('"', random() % (header.size() + 1));
      quote != std::string::npos && random() % 2 == 0) {
    const std::string text = header.substr(quote + 1, header.find('"', quote + 1) - quote - 1);
    header.replace(quote + 1, text.size(), MutateText(text, text, random));
  }
  const uint64_t length = header.size();
  return absl::StrCat(std::string_view(reinterpret_cast<const char*>(&length), sizeof length),
                      header, input.substr(sizeof length + old_header.size()));
}

}  // namespace tenon::fuzz
