#include "lib/torch/export/tree.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include <algorithm>

#include "tenon/support/limits.h"
#include "tenon/support/refusal.h"

namespace tenon::torch::exported {
namespace {

// Empty unless it is a list of `count` strings and integers.
std::vector<std::string> KeysInList(Field list, size_t count) {
  std::vector<std::string> keys;
  for (const Field key : list.is_list() ? list.Items() : std::vector<Field>()) {
    if (!key.is_text() && !key.is_int()) return {};
    keys.push_back(key.is_text() ? std::string(key.Text()) : absl::StrCat(key.Int()));
  }
  if (keys.size() != count) keys.clear();
  return keys;
}

class TreeReader {
 public:
  explicit TreeReader(Field graph_module)
      : named_tuples_(graph_module.Find("treespec_namedtuple_fields")) {}

  Tree Read(Field spec) {
    const Document document = Document::Parse(spec.Text(), spec.key());
    const std::vector<Field> version_and_tree = document.root().Items();
    if (version_and_tree.size() != 2) {
      Refuse("the program is damaged: ", Named(spec.key()), " is not a version and a tree");
    }
    return Read(version_and_tree[1], 0);
  }

 private:
  // Each class has a context of its own. That of a mapping is its keys, and that of a dataclass
  // starts with its fields.
  std::vector<std::string> KeysOf(Field node, size_t count) const {
    const std::optional<Field> context = node.Find("context");
    if (!context) return {};
    if (context->is_object()) {
      const std::optional<Field> keys = context->Find("dict_context");
      return keys ? KeysInList(*keys, count) : std::vector<std::string>();
    }
    if (!context->is_text()) return KeysInList(*context, count);
    if (const auto tuple = named_tuples_ ? named_tuples_->Find(context->Text()) : std::nullopt) {
      return KeysInList((*tuple)["field_names"], count);
    }
    const std::optional<Document> document = Document::TryParse(context->Text(), "context");
    if (!document || !document->root().is_list()) return {};
    const std::vector<Field> items = document->root().Items();
    return KeysInList(!items.empty() && items[0].is_list() ? items[0] : document->root(), count);
  }

  Tree Read(Field node, size_t depth) {
    if (depth >= kMaxNestingDepth) {
      Refuse("the inputs or outputs nest deeper than the limit of ", kMaxNestingDepth);
    }
    if (!node.Find("type")) return {.leaf = leaves_++};
    const std::vector<Field> children = node["children_spec"].Items();
    const std::vector<std::string> keys = KeysOf(node, children.size());
    Tree tree{.has_names = !keys.empty()};
    for (size_t i = 0; i < children.size(); ++i) {
      tree.parts.push_back(Read(children[i], depth + 1));
      tree.parts[i].key = tree.has_names ? keys[i] : absl::StrCat(i);
    }
    return tree;
  }

  std::optional<Field> named_tuples_;
  size_t leaves_ = 0;
};

Field SignatureOfForward(Field graph_module) {
  const std::vector<Field> calls = graph_module["module_call_graph"].Items();
  if (calls.empty()) Refuse("the program is damaged: 'module_call_graph' is empty");
  return calls[0]["signature"];
}

// The program lists `*args` as args_0, args_1... Under another name, only a guard tells it from
// arguments that are really called so.
void GatherVariadic(std::vector<Tree>& arguments, std::span<const Field> guards) {
  if (arguments.empty()) return;
  const std::string& last = arguments.back().key;
  const std::string name = last.substr(0, last.rfind('_'));
  size_t count = 0;
  if (name == last || !absl::SimpleAtoi(last.substr(name.size() + 1), &count) ||
      count >= arguments.size()) {
    return;
  }
  ++count;
  const auto mentions_it = [&, source = absl::StrCat("L['", name, "'][")](Field guard) {
    return absl::StrContains(guard.Text(), source);
  };
  if (name != "args" && std::ranges::none_of(guards, mentions_it)) return;
  const size_t first = arguments.size() - count;
  for (size_t i = 0; i < count; ++i) {
    if (arguments[first + i].key != absl::StrCat(name, "_", i)) return;
  }
  Tree variadic{.key = name};
  for (size_t i = 0; i < count; ++i) {
    variadic.parts.push_back(std::move(arguments[first + i]));
    variadic.parts[i].key = absl::StrCat(i);
  }
  arguments.resize(first);
  arguments.push_back(std::move(variadic));
}

void AppendTreeNames(const Tree& tree, const std::string& outer, std::vector<std::string>& names) {
  const std::string name = outer.empty() ? tree.key : absl::StrCat(outer, ".", tree.key);
  if (tree.leaf) names.push_back(name);
  for (const Tree& part : tree.parts) AppendTreeNames(part, name, names);
}

}  // namespace

Tree Tree::OfInputs(Field graph_module, std::span<const Field> guards) {
  const Field signature = SignatureOfForward(graph_module);
  Tree call = TreeReader(graph_module).Read(signature["in_spec"]);
  if (call.parts.size() != 2) {
    Refuse("the program is damaged: 'in_spec' is not positional and keyword arguments");
  }
  const std::optional<Field> listed = signature.Find("forward_arg_names");
  const std::vector<Field> names = listed ? listed->Items() : std::vector<Field>();
  Tree inputs{.has_names = true, .parts = std::move(call.parts[0].parts)};
  for (size_t i = 0; i < inputs.parts.size(); ++i) {
    inputs.parts[i].key =
        i < names.size() ? std::string(names[i].Text()) : absl::StrCat("args_", i);
  }
  GatherVariadic(inputs.parts, guards);
  std::ranges::move(call.parts[1].parts, std::back_inserter(inputs.parts));
  return inputs;
}

Tree Tree::OfOutputs(Field graph_module) {
  Tree outputs = TreeReader(graph_module).Read(SignatureOfForward(graph_module)["out_spec"]);
  if (!outputs.has_names) outputs.key = "output";
  return outputs;
}

std::vector<std::string> Tree::LeafNames() const {
  std::vector<std::string> names;
  AppendTreeNames(*this, "", names);
  return names;
}

std::optional<size_t> Tree::FindLeaf(std::span<const std::string>& path) const {
  if (leaf || path.empty()) return leaf;
  const std::string& step = path[0];
  path = path.subspan(1);
  if (const auto part = std::ranges::find(parts, step, &Tree::key); part != parts.end()) {
    return part->FindLeaf(path);
  }
  size_t position = 0;
  if (!absl::SimpleAtoi(step, &position) || position >= parts.size()) return std::nullopt;
  return parts[position].FindLeaf(path);
}

}  // namespace tenon::torch::exported
