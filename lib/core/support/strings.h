#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tenon/support/wording.h"

namespace tenon {

// The text in double quotes, with quotes, backslashes and all that Printable escapes escaped.
std::string Quote(std::string_view text);
// Reads what Quote wrote from the front of `text`, and advances past it.
std::optional<std::string> ConsumeQuoted(std::string_view& text);

}  // namespace tenon
