#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tenon/ir/attribute.h"

namespace tenon {

/// A CustomKind with its C++ type erased, as the registry holds it.
struct CustomKindDef {
  /// The name in `.tir`.
  std::string name;
  /// Null if the text is malformed.
  std::function<Attribute(std::string_view text)> parse;
  /// The narrowest value that covers both; null if there is none.
  std::function<Attribute(const Attribute&, const Attribute&)> join;
};

/// A dialect's own kind of attribute, holding a `T`. Such an attribute can also be a tensor's
/// encoding, an opaque type's parameter, or an annotation. `.tir` keeps it as `#name<"text">`, even
/// where the kind is not registered.
template <class T>
struct CustomKind {
  /// The name in `.tir`, such as "npu.layout".
  std::string_view name;
  /// Equal values must print alike.
  std::string (*print)(const T&) = nullptr;
  /// Reads what `print` wrote; nothing if the text is malformed.
  std::optional<T> (*parse)(std::string_view) = nullptr;
  /// Optional. Without it, only equal values join.
  std::optional<T> (*join)(const T&, const T&) = nullptr;

  /// An attribute of this kind.
  Attribute Make(T value) const {
    std::string text = print(value);
    return Attribute::Custom(std::string(name), std::move(text),
                             std::make_shared<const T>(std::move(value)));
  }
  /// Nothing if the attribute is null or of another kind.
  std::optional<T> Get(const Attribute* attribute) const {
    if (attribute == nullptr || attribute->kind() != AttributeKind::kCustom ||
        attribute->custom_kind() != name) {
      return std::nullopt;
    }
    if (const void* parsed = attribute->custom_parsed()) return *static_cast<const T*>(parsed);
    return parse(attribute->custom_text());
  }

  /// For Registry::AddCustomKind.
  operator CustomKindDef() const {
    return {std::string(name),
            [kind = *this](std::string_view text) {
              std::optional<T> value = kind.parse(text);
              return value ? kind.Make(*std::move(value)) : Attribute();
            },
            [kind = *this](const Attribute& a, const Attribute& b) {
              const std::optional<T> left = kind.Get(&a);
              const std::optional<T> right = kind.Get(&b);
              if (kind.join == nullptr || !left || !right) return Attribute();
              std::optional<T> both = kind.join(*left, *right);
              return both ? kind.Make(*std::move(both)) : Attribute();
            }};
  }
};

/// What rewrites do with an annotation. An unregistered key has these defaults.
struct AnnotationPolicy {
  /// What CSE does with two equal nodes whose annotations differ.
  enum class OnMerge : uint8_t {
    kKeepFirst,
    kDrop,
    kJoin,    ///< Through the custom kind's hook; they stay apart if that gives nothing.
    kRefuse,  ///< They stay apart.
  };
  /// A replacement that lacks the annotation takes it over.
  bool follows_replacement = false;
  /// So does the constant that a fold leaves.
  bool follows_folding = false;
  /// By default they merge, and the first one's annotation stays.
  OnMerge on_merge = OnMerge::kKeepFirst;
  /// It is written to ONNX's `metadata_props`, and read back.
  bool is_exported = false;
};

/// A typed key for annotations on nodes, values, blocks, graphs and modules. `T` is bool, int64_t,
/// double, std::string, std::vector<int64_t>, or any type that has a CustomKind.
///
///     constexpr Annotation<int64_t> kOffset{"npu.offset"};
///     kOffset.Set(value, 4096);
template <class T>
struct Annotation {
  /// The name in `.tir`. Start it with your dialect's, as in "npu.offset".
  std::string_view key;
  /// Needed where `T` is none of the plain types.
  const CustomKind<T>* kind = nullptr;

  /// Nothing if `holder` lacks it. Throws IrError if it holds another kind of attribute.
  template <class Holder>
  std::optional<T> Get(const Holder& holder, Caller at = Caller::current()) const {
    const Attribute* found = holder.annotations().Find(key);
    if (found == nullptr) return std::nullopt;
    if (kind != nullptr) return kind->Get(found);
    if constexpr (std::is_same_v<T, bool>) {
      return found->AsBool(at);
    } else if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(found->AsInt(at));
    } else if constexpr (std::is_floating_point_v<T>) {
      return static_cast<T>(found->AsFloat(at));
    } else if constexpr (std::is_same_v<T, std::string>) {
      return found->AsString(at);
    } else if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
      return found->AsInts(at);
    } else {
      throw IrError("the annotation's type needs a CustomKind", at);
    }
  }
  /// Adds or replaces it. Journaled, like any edit.
  template <class Holder>
  void Set(Holder& holder, T value, Caller at = Caller::current()) const {
    if (kind != nullptr) {
      holder.Annotate(key, kind->Make(std::move(value)), at);
    } else if constexpr (std::is_constructible_v<Attribute, T>) {
      holder.Annotate(key, Attribute(std::move(value)), at);
    } else {
      throw IrError("the annotation's type needs a CustomKind", at);
    }
  }
  /// Does nothing if `holder` lacks it.
  template <class Holder>
  void Remove(Holder& holder, Caller at = Caller::current()) const {
    holder.Annotate(key, {}, at);
  }
};

}  // namespace tenon
