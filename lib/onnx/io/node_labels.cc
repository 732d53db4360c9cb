#include "lib/onnx/io/node_labels.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <vector>

namespace tenon::onnx {
namespace {

bool IsInWord(char c) { return absl::ascii_isalnum(c) || c == '_'; }

}  // namespace

std::string NodeLabels::Hide(std::string text) {
  absl::flat_hash_set<std::string> words;
  std::vector<std::pair<size_t, std::string>> labels;
  char previous = ' ';
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '#') {
      i = std::min(text.find('\n', i), text.size());
      continue;
    }
    if (c == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\' ? 1 : 0;
    } else if (IsInWord(c) || c == '[') {
      size_t end = i + 1;
      while (end < text.size() && IsInWord(text[end])) ++end;
      // Only a node follows the opening of a body, or the operands or attributes of a node.
      const bool starts_node = previous == '{' || previous == ')' || previous == '>';
      if (c != '[') {
        words.insert(text.substr(i, end - i));
        i = end - 1;
      } else if (starts_node && text[end] == ']') {
        labels.emplace_back(i, "_" + text.substr(i + 1, end - i - 1));
      }
    }
    if (!absl::ascii_isspace(c)) previous = c;
  }
  for (const auto& [at, output] : labels) {
    // It would be taken for a value, so it is left for the parser to refuse.
    if (words.contains(output)) continue;
    text.replace(at, output.size() + 1, output + ",");
    outputs_.insert(output);
  }
  return text;
}

void NodeLabels::Restore(pb::ModelProto& model) const {
  if (outputs_.empty()) return;
  Restore(*model.mutable_graph()->mutable_node());
  for (pb::FunctionProto& function : *model.mutable_functions()) Restore(*function.mutable_node());
}

void NodeLabels::Restore(Repeated<pb::NodeProto>& nodes) const {
  for (pb::NodeProto& node : nodes) {
    if (node.output_size() > 0 && outputs_.contains(node.output(0))) {
      node.set_name(node.output(0).substr(1));
      node.mutable_output()->DeleteSubrange(0, 1);
    }
    for (pb::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) Restore(*attribute.mutable_g()->mutable_node());
    }
  }
}

}  // namespace tenon::onnx
