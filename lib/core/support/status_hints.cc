#include "tenon/support/status_hints.h"

#include <absl/strings/cord.h>
#include <absl/strings/str_cat.h>

namespace tenon {
namespace {

// The payload that holds one field of one hint.
std::string HintPayloadKey(size_t hint, const char* field) {
  return absl::StrCat("tenon/hint/", hint, "/", field);
}

constexpr std::pair<const char*, std::string Hint::*> kHintFields[] = {{"before", &Hint::before},
                                                                       {"option", &Hint::option},
                                                                       {"value", &Hint::value},
                                                                       {"after", &Hint::after}};

}  // namespace

absl::Status WithHint(absl::Status error, const Hint& hint) {
  const size_t index = HintsOf(error).size();
  for (const auto& [name, field] : kHintFields) {
    error.SetPayload(HintPayloadKey(index, name), absl::Cord(hint.*field));
  }
  return error;
}

std::vector<Hint> HintsOf(const absl::Status& error) {
  std::vector<Hint> hints;
  while (error.GetPayload(HintPayloadKey(hints.size(), "option"))) {
    Hint hint;
    for (const auto& [name, field] : kHintFields) {
      hint.*field =
          std::string(error.GetPayload(HintPayloadKey(hints.size(), name)).value_or(absl::Cord()));
    }
    hints.push_back(std::move(hint));
  }
  return hints;
}

}  // namespace tenon
