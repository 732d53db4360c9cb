#pragma once

#include <absl/strings/str_replace.h>

#include <string>
#include <string_view>

#include "lib/core/support/strings.h"

namespace tenon::debug {

// Text for an element or a quoted attribute. All that comes from a model goes through this.
inline std::string EscapeHtml(std::string_view text, bool keep_newlines = false) {
  return absl::StrReplaceAll(
      Printable(text, keep_newlines),
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

}  // namespace tenon::debug
