#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "lib/core/ir/spelling.h"
#include "tenon/ir/attribute.h"

namespace tenon::text {

enum class Detail : uint8_t {
  kAll,
  kElideTensors,
  kBrief,  // Long lists and strings are cut too.
};

void AppendInt(std::string& out, int64_t value);
// Bare if it is a word, otherwise quoted.
void AppendName(std::string& out, std::string_view name);
// Without the "%". With `quote_numbers`, a name of digits cannot be taken for an id.
void AppendValueName(std::string& out, std::string_view name, bool quote_numbers);

// Appends the spelling of attributes to a string.
class AttributePrinter {
 public:
  AttributePrinter(std::string& out, Detail detail) : out_(out), detail_(detail) {}

  void Print(const Attribute& attribute);
  // `{name = value, ...}`
  void PrintFields(Attributes fields);

 private:
  template <class List, class PrintItem>
  void PrintItems(const List& items, const PrintItem& print_item);
  void PrintString(std::string_view text);
  void PrintTensor(const Tensor& tensor);
  void PrintElements(const Tensor& tensor, int64_t count);

  std::string& out_;
  Detail detail_;
  int64_t repeated_bytes_left_ = kMaxRepeatedBytes;
};

}  // namespace tenon::text
