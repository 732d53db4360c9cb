#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

namespace tenon::torch::exported {

inline constexpr size_t kMaxJsonBytes = size_t{512} << 20;

// A value in a JSON document. Each accessor throws a Refusal that names it if it is of another
// kind.
class Field {
 public:
  Field(const nlohmann::json& value, std::string_view key) : value_(&value), key_(key) {}

  // Its name in its object. An item has that of its list.
  std::string_view key() const { return key_; }

  Field operator[](std::string_view key) const;
  // Nothing if the member is missing or null.
  std::optional<Field> Find(std::string_view key) const;
  // The only member, as PyTorch writes a union.
  Field Choice() const;
  std::vector<Field> Members() const;
  std::vector<Field> Items() const;

  bool is_object() const;
  bool is_list() const;
  bool is_text() const;
  bool is_int() const;
  int64_t Int() const;
  // Also from "Infinity", "-Infinity" and "NaN".
  double Float() const;
  bool Bool() const;
  std::string_view Text() const;

 private:
  void Expect(bool holds, std::string_view kind) const;

  const nlohmann::json* value_;
  std::string_view key_;
};

class Document {
 public:
  // Nothing unless the text is JSON. Refuses one that is past the limits. `name` must outlive it.
  static std::optional<Document> TryParse(std::string_view text, std::string_view name);
  static Document Parse(std::string_view text, std::string_view name);

  Field root() const { return {*value_, name_}; }

 private:
  std::shared_ptr<const nlohmann::json> value_;
  std::string_view name_;
};

}  // namespace tenon::torch::exported
