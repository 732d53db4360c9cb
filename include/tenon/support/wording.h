#pragma once

// For messages that read like Tenon's own.

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace tenon {

/// "1 output", "2 outputs".
std::string Plural(size_t count, std::string_view noun);

/// The text with control characters and malformed UTF-8 written as \xNN, so a terminal shows it.
std::string Printable(std::string_view text, bool keep_newlines = false);

/// "; did you mean 'dce'?" if a candidate is close to `word`, otherwise empty.
std::string Suggest(std::string_view word, std::span<const std::string> candidates);

}  // namespace tenon
