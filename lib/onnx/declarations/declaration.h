#pragma once

// One operator as a file declares it.

#include <absl/status/statusor.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/ir/context.h"

namespace tenon::onnx::declarations {

// One size; or `name...`, any number of them; or several such runs, broadcast together.
struct Entry {
  Dim size;
  std::vector<std::string> runs;
};
using Entries = std::vector<Entry>;

struct TensorPattern {
  ElementType element = ElementType::kUnknown;
  // In its place: a variable, or an attribute that holds ONNX's number for it.
  std::string element_name;
  // Nothing for any rank.
  std::optional<Entries> sizes;
};

struct DeclaredInput {
  std::string name;
  std::optional<TensorPattern> type;
  std::optional<Entries> contents;
  // As the file spells it.
  std::string text;
};

struct DeclaredAttribute {
  std::string name;
  // Nothing for a single integer, which goes by the attribute's name.
  std::optional<Entries> entries;
  // Null if a node must have the attribute.
  Attribute fallback;
};

// With neither, nothing is known of it.
struct DeclaredOutput {
  std::optional<size_t> like_input;
  std::optional<TensorPattern> type;
};

struct Declaration {
  std::string domain;
  std::string name;
  // "file:line".
  std::string place;
  Effects effects = Effects::kObservable;
  std::vector<DeclaredInput> inputs;
  bool takes_more_inputs = false;
  std::vector<DeclaredAttribute> attributes;
  std::vector<DeclaredOutput> outputs;

  OpName op() const { return {domain, name}; }
};

// `objection` says why an operator cannot be declared, and is empty if it can.
absl::StatusOr<std::vector<Declaration>> ParseDeclarations(
    Context& context, std::string_view text, std::string_view file_name,
    const std::function<std::string(const Declaration&)>& objection);

}  // namespace tenon::onnx::declarations
