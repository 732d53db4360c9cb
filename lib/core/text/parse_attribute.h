#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "lib/core/text/tir_scanner.h"
#include "tenon/ir/context.h"

namespace tenon::text {

// Reads types and attributes, which nest in each other. Throws SyntaxError.
class AttributeParser {
 public:
  AttributeParser(Context& context, TirScanner& scanner) : context_(context), in_(scanner) {}

  Type ReadType();
  Attribute ReadAttribute();
  // Appends `{name = value, ...}` to `fields`.
  void ReadFields(std::vector<NamedAttribute>& fields);
  // The same, where a name may not repeat.
  void ReadDistinctFields(std::vector<NamedAttribute>& fields);

 private:
  class Nesting;

  Type ReadTensorType();
  Type ReadShape(ElementType element_type);
  Attribute ReadNumber();
  Attribute ReadPlainList(std::string_view kind);
  Attribute ReadCustom();
  Tensor ReadTensor(ElementType type);

  Context& context_;
  TirScanner& in_;
  size_t depth_ = 0;
  int64_t repeated_bytes_left_ = kMaxRepeatedBytes;
  // Most values share a few types, so their spelling is parsed once.
  absl::flat_hash_map<std::string_view, Type> tensor_types_;
};

}  // namespace tenon::text
