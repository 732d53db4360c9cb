# Debian and Ubuntu build Abseil with a string_view class of its own, which neither takes nor gives
# a std::string_view. Tenon's sources pass one for the other throughout. So they see those headers
# with inline conversions added, which change no layout and no symbol. A user's code does not.

# Copies `header` into the bridge, with `members` added to its class `name` and `rest` at its end.
function(tenon_extend_abseil header name members rest)
  file(READ ${abseil_folder}/${header} text)
  set(opening "class ${name} {\n public:\n")
  string(REPLACE "${opening}" "${opening}${members}\n" text "${text}")
  set(text "#pragma once\n#include <concepts>\n#include <string_view>\n${text}\n${rest}")
  file(CONFIGURE OUTPUT ${tenon_abseil_bridge}/${header} CONTENT "@text@" @ONLY)
endfunction()

# Sets `tenon_abseil_bridge` to a folder of headers that go before Abseil's, if one is needed.
function(tenon_bridge_abseil)
  set(tenon_abseil_bridge "" PARENT_SCOPE)
  get_target_property(abseil_folder absl::strings INTERFACE_INCLUDE_DIRECTORIES)
  string(REGEX REPLACE "^\\$<BUILD_INTERFACE:([^>]*)>.*|;.*" "\\1" abseil_folder "${abseil_folder}")
  if(NOT EXISTS "${abseil_folder}/absl/base/options.h")
    return()
  endif()
  file(STRINGS ${abseil_folder}/absl/base/options.h has_own
    REGEX "^#define ABSL_OPTION_USE_STD_STRING_VIEW 0")
  if(NOT has_own)
    return()
  endif()
  set(tenon_abseil_bridge ${PROJECT_BINARY_DIR}/abseil_bridge)
  set(tenon_abseil_bridge ${tenon_abseil_bridge} PARENT_SCOPE)

  set(if_standard "template <std::same_as<std::string_view> Standard>")
  tenon_extend_abseil(absl/strings/string_view.h string_view "
    ${if_standard} constexpr string_view(Standard text) : string_view(text.data(), text.size()) {}
    constexpr operator std::string_view() const { return {data(), size()}; }
    ${if_standard} friend constexpr bool operator==(string_view a, Standard b) {
      return std::string_view(a.data(), a.size()) == b;
    }" "")
  tenon_extend_abseil(absl/strings/str_cat.h AlphaNum
    "${if_standard} AlphaNum(Standard text) : piece_(text) {}" "")
  tenon_extend_abseil(absl/strings/internal/str_split_internal.h ConvertibleToStringView
    "${if_standard} ConvertibleToStringView(Standard text) : value_(text) {}" "")
  tenon_extend_abseil(absl/strings/strip.h "" "" "namespace absl {
    inline bool ConsumePrefix(std::string_view* text, string_view prefix) {
      return text->starts_with(prefix) && (text->remove_prefix(prefix.size()), true);
    }
    inline bool ConsumeSuffix(std::string_view* text, string_view suffix) {
      return text->ends_with(suffix) && (text->remove_suffix(suffix.size()), true);
    }
  }\n")
endfunction()
