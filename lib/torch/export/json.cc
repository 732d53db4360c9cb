#include "lib/torch/export/json.h"

#include <nlohmann/json.hpp>

#include <cmath>

#include "tenon/support/limits.h"
#include "tenon/support/refusal.h"

namespace tenon::torch::exported {
namespace {

// A graph inside another lies eight levels deeper.
constexpr size_t kMaxJsonDepth = 16 * kMaxNestingDepth;
constexpr size_t kMaxJsonValues = 20'000'000;

// A value takes far more memory than its text, so they are counted before any is made.
void RequireJsonWithinLimits(std::string_view text, std::string_view name) {
  size_t depth = 0;
  size_t values = 0;
  const char* const end = text.data() + text.size();
  for (const char* at = text.data(); at < end; ++at) {
    const char c = *at;
    if (c == '"') {
      for (++at; at < end && *at != '"'; ++at) at += *at == '\\' && at + 1 < end ? 1 : 0;
      if (at == end) return;
    } else if (c == ']' || c == '}') {
      depth -= depth > 0 ? 1 : 0;
    } else if (c == '[' || c == '{' || c == ',') {
      if (c != ',' && ++depth > kMaxJsonDepth) {
        Refuse(Named(name), " nests deeper than the limit of ", kMaxJsonDepth);
      }
      if (++values > kMaxJsonValues) {
        Refuse(Named(name), " has more values than the limit of ", kMaxJsonValues);
      }
    }
  }
}

}  // namespace

void Field::Expect(bool holds, std::string_view kind) const {
  if (!holds) Refuse("the program is damaged: ", Named(key_), " is not ", kind);
}

std::optional<Field> Field::Find(std::string_view key) const {
  Expect(is_object(), "an object");
  const auto& members = value_->get_ref<const nlohmann::json::object_t&>();
  const auto found = members.find(key);
  if (found == members.end() || found->second.is_null()) return std::nullopt;
  return Field(found->second, found->first);
}

Field Field::operator[](std::string_view key) const {
  const std::optional<Field> member = Find(key);
  if (!member) Refuse("the program is damaged: ", Named(key_), " lacks ", Named(key));
  return *member;
}

Field Field::Choice() const {
  Expect(is_object() && value_->size() == 1, "an object with one member");
  const auto& [key, value] = *value_->get_ref<const nlohmann::json::object_t&>().begin();
  return {value, key};
}

std::vector<Field> Field::Members() const {
  Expect(is_object(), "an object");
  std::vector<Field> members;
  for (const auto& [key, value] : value_->get_ref<const nlohmann::json::object_t&>()) {
    members.emplace_back(value, key);
  }
  return members;
}

std::vector<Field> Field::Items() const {
  Expect(is_list(), "a list");
  std::vector<Field> items;
  items.reserve(value_->size());
  for (const auto& item : value_->get_ref<const nlohmann::json::array_t&>()) {
    items.emplace_back(item, key_);
  }
  return items;
}

bool Field::is_object() const { return value_->is_object(); }
bool Field::is_list() const { return value_->is_array(); }
bool Field::is_text() const { return value_->is_string(); }
bool Field::is_int() const {
  return value_->is_number_integer() &&
         (!value_->is_number_unsigned() || value_->get<int64_t>() >= 0);
}

int64_t Field::Int() const {
  Expect(is_int(), "an integer of 64 bits");
  return value_->get<int64_t>();
}

double Field::Float() const {
  if (is_text() && Text() == "NaN") return NAN;
  if (is_text() && Text() == "Infinity") return HUGE_VAL;
  if (is_text() && Text() == "-Infinity") return -HUGE_VAL;
  Expect(value_->is_number(), "a number");
  return value_->get<double>();
}

bool Field::Bool() const {
  Expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

std::string_view Field::Text() const {
  Expect(is_text(), "a string");
  return value_->get_ref<const std::string&>();
}

std::optional<Document> Document::TryParse(std::string_view text, std::string_view name) {
  RequireJsonWithinLimits(text, name);
  Document document;
  document.name_ = name;
  document.value_ = std::make_shared<const nlohmann::json>(nlohmann::json::parse(
      text.data(), text.data() + text.size(), nullptr, /*allow_exceptions=*/false));
  if (document.value_->is_discarded()) return std::nullopt;
  return document;
}

Document Document::Parse(std::string_view text, std::string_view name) {
  std::optional<Document> document = TryParse(text, name);
  if (!document) Refuse("the program is damaged: ", Named(name), " is no valid JSON");
  return *std::move(document);
}

}  // namespace tenon::torch::exported
