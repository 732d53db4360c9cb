#pragma once

// What Optimize is told of a model's inputs. Each is made from typed parts, or from the text that
// its flag takes. That text is what its pass gets as an option, and what a reproducer keeps.

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tenon/ir/element_type.h"

namespace tenon {

/// The size of an axis: a number, a name, or `{}` for any. "3" and "?" are no names.
struct AxisSize {
  AxisSize() = default;
  template <std::integral Integer>
  AxisSize(Integer number) : text(std::to_string(number)) {}
  AxisSize(const std::string& name);
  AxisSize(const char* name) : AxisSize(std::string(name)) {}

  /// As in "x=1,batch,?".
  std::string text = "?";
};

/// A new shape for an input: `{"x", {1, 3, "height", {}}}`.
struct ShapeSetting {
  ShapeSetting(std::string_view input, const std::vector<AxisSize>& sizes);
  explicit ShapeSetting(std::string setting) : text(std::move(setting)) {}

  /// "x=1,3,height,?".
  std::string text;
};

/// A new size for all axes of the inputs that have one name: `{"batch", 1}`.
struct DimSetting {
  DimSetting(std::string_view name, const AxisSize& size)
      : text(std::string(name) + "=" + size.text) {}
  explicit DimSetting(std::string setting) : text(std::move(setting)) {}

  /// "batch=1".
  std::string text;
};

/// The axis of an input that is its batch; nothing if it has none.
struct BatchAxisSetting {
  BatchAxisSetting(std::string_view input, std::optional<int64_t> axis)
      : text(std::string(input) + "=" + (axis ? std::to_string(*axis) : "none")) {}
  explicit BatchAxisSetting(std::string setting) : text(std::move(setting)) {}

  /// "state=1" or "rate=none".
  std::string text;
};

/// A new name for an input or an output.
struct RenameSetting {
  RenameSetting(std::string_view from, std::string_view to)
      : text(std::string(from) + "=" + std::string(to)) {}
  explicit RenameSetting(std::string setting) : text(std::move(setting)) {}

  /// "input.1=image".
  std::string text;
};

/// The element type of a TorchScript input that is a bare Tensor.
struct TypeSetting {
  TypeSetting(std::string_view input, ElementType type);
  explicit TypeSetting(std::string setting) : text(std::move(setting)) {}

  /// "ids=int64".
  std::string text;
};

/// An axis of a traced input whose size may change. By default the size is named after both.
struct AxisSetting {
  AxisSetting(std::string_view input, int64_t axis, std::string_view size_name = "");
  explicit AxisSetting(std::string setting) : text(std::move(setting)) {}

  /// "ids=0:batch,1".
  std::string text;
};

/// A TorchScript input that is fixed to a Python literal.
struct ValueSetting {
  ValueSetting(std::string_view input, std::string_view literal);
  explicit ValueSetting(std::string setting) : text(std::move(setting)) {}

  /// "mask=None".
  std::string text;
};

}  // namespace tenon
