#include "tenon/driver/settings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>

#include "lib/core/support/strings.h"
#include "tenon/driver/optimize.h"

namespace tenon {

AxisSize::AxisSize(const std::string& name) {
  const bool is_no_name = name.find_first_not_of("0123456789?+- ") == name.npos;
  const bool is_plain =
      !name.empty() &&
      (is_no_name || (!absl::ascii_isdigit(name[0]) && std::ranges::all_of(name, [](char c) {
         return absl::ascii_isalnum(c) || c == '_';
       })));
  // A setting is split at its last '=' and then at commas, whatever quotes they are in.
  text = is_plain ? name : absl::StrReplaceAll(Quote(name), {{",", "\\x2c"}, {"=", "\\x3d"}});
}

ShapeSetting::ShapeSetting(std::string_view input, const std::vector<AxisSize>& sizes)
    : text(absl::StrCat(input, "=",
                        absl::StrJoin(sizes, ",", [](std::string* out, const AxisSize& size) {
                          *out += size.text;
                        }))) {}

TypeSetting::TypeSetting(std::string_view input, ElementType type)
    : text(absl::StrCat(input, "=", ToString(type))) {}

AxisSetting::AxisSetting(std::string_view input, int64_t axis, std::string_view size_name)
    : text(absl::StrCat(input, "=", axis,
                        size_name.empty() ? "" : ":" + AxisSize(std::string(size_name)).text)) {}

ValueSetting::ValueSetting(std::string_view input, std::string_view literal)
    : text(absl::StrCat(input, "=", literal)) {}

std::optional<int64_t> ParseByteCount(std::string_view text) {
  std::string number = absl::AsciiStrToLower(std::string(text));
  if (number == "unlimited") return INT64_MAX / 2;
  if (number.ends_with('b')) number.resize(number.size() - (number.ends_with("ib") ? 2 : 1));
  const size_t unit =
      number.empty() ? std::string_view::npos : std::string_view("kmg").find(number.back());
  if (unit != std::string_view::npos) number.pop_back();
  double size = 0;
  if (!absl::SimpleAtod(number, &size)) return std::nullopt;
  if (unit != std::string_view::npos) size = std::ldexp(size, 10 * static_cast<int>(unit + 1));
  if (size >= 0 && size < 0x1p62) return static_cast<int64_t>(size);
  return std::nullopt;
}

}  // namespace tenon
