#include "lib/core/support/strings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <vector>

#include "lib/core/support/text_encoding.h"

namespace tenon {
namespace {

// The length of the printable character at the front of `text`; 0 for a control character or
// malformed UTF-8.
size_t PrintableLength(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const std::optional<Character> first = FirstCharacter(text);
  if (!first) return 0;
  const char32_t code = first->code;
  const bool is_control = code < 0xa0;
  const bool reorders_text = code == 0x061c || code == 0x200e || code == 0x200f ||
                             (code >= 0x2028 && code <= 0x202e) ||
                             (code >= 0x2066 && code <= 0x2069);
  return is_control || reorders_text ? 0 : first->length;
}

// Appends the first character of `text`, escaped if it must be, and advances past it.
void AppendCharacter(std::string& out, std::string_view& text) {
  const size_t length = PrintableLength(text);
  if (length == 0) {
    absl::StrAppend(&out, "\\x", absl::Hex(static_cast<uint8_t>(text[0]), absl::kZeroPad2));
  } else {
    out += text.substr(0, length);
  }
  text.remove_prefix(std::max<size_t>(length, 1));
}

// Insertions, deletions, substitutions and swaps of neighbours, ignoring case.
size_t EditDistance(std::string_view a, std::string_view b) {
  const size_t width = b.size() + 1;
  std::vector<size_t> cost((a.size() + 1) * width);
  const auto at = [&](size_t i, size_t j) -> size_t& { return cost[i * width + j]; };
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        at(i, j) = i + j;
        continue;
      }
      const bool differs = absl::ascii_tolower(a[i - 1]) != absl::ascii_tolower(b[j - 1]);
      at(i, j) = std::min({at(i - 1, j) + 1, at(i, j - 1) + 1, at(i - 1, j - 1) + differs});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        at(i, j) = std::min(at(i, j), at(i - 2, j - 2) + 1);
      }
    }
  }
  return cost.back();
}

}  // namespace

std::string Plural(size_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::string Printable(std::string_view text, bool keep_newlines) {
  std::string out;
  while (!text.empty()) {
    if (keep_newlines && text[0] == '\n') {
      out += '\n';
      text.remove_prefix(1);
    } else {
      AppendCharacter(out, text);
    }
  }
  return out;
}

std::string Quote(std::string_view text) {
  std::string out = "\"";
  out.reserve(text.size() + 2);
  while (!text.empty()) {
    const char c = text[0];
    if (c == '"' || c == '\\' || c == '\n' || c == '\t') {
      out += '\\';
      out += c == '\n' ? 'n' : c == '\t' ? 't' : c;
      text.remove_prefix(1);
    } else {
      AppendCharacter(out, text);
    }
  }
  out += '"';
  return out;
}

std::optional<std::string> ConsumeQuoted(std::string_view& text) {
  if (!text.starts_with('"')) return std::nullopt;
  std::string out;
  for (size_t i = 1; i < text.size() && text[i] != '\n'; ++i) {
    if (text[i] == '"') {
      text.remove_prefix(i + 1);
      return out;
    }
    if (text[i] != '\\') {
      out += text[i];
      continue;
    }
    const char escape = ++i < text.size() ? text[i] : '\0';
    if (escape == 'x' && i + 2 < text.size()) {
      uint8_t byte = 0;
      const char* end = text.data() + i + 3;
      if (std::from_chars(end - 2, end, byte, 16).ptr != end) return std::nullopt;
      out += static_cast<char>(byte);
      i += 2;
    } else if (escape == 'n' || escape == 't' || escape == '"' || escape == '\\') {
      out += escape == 'n' ? '\n' : escape == 't' ? '\t' : escape;
    } else {
      return std::nullopt;
    }
  }
  return std::nullopt;
}

std::string Suggest(std::string_view word, std::span<const std::string> candidates) {
  constexpr size_t kLongestWord = 200;
  if (word.empty() || word.size() > kLongestWord) return "";
  const std::string* best = nullptr;
  size_t best_distance = std::max<size_t>(2, word.size() / 3 + 1);
  for (const std::string& candidate : candidates) {
    if (candidate.size() > kLongestWord) continue;
    const bool is_abbreviation = word.size() >= 4 && candidate.find(word) != std::string::npos;
    const size_t distance = is_abbreviation ? 1 : EditDistance(word, candidate);
    if (distance < best_distance) {
      best = &candidate;
      best_distance = distance;
    }
  }
  return best == nullptr ? "" : absl::StrCat("; did you mean '", *best, "'?");
}

}  // namespace tenon
