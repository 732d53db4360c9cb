#include "passes/onnx/described_parts.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "passes/onnx/rules/rule_support.h"
#include "tenon/onnx/descriptions.h"
#include "tenon/pass/pass.h"

namespace tenon::onnx::rules {
namespace {

using key::IsDescribed;

const Attribute* DevicesOf(const Node& node) { return node.annotations().Find(key::kDevices); }
bool IsSharded(const Node& node) { return node.annotations().Find(key::kSharded) != nullptr; }
bool IsOperation(const Node& node) {
  return !node.is_boundary() && node.def().role != Role::kConstant;
}

bool HasDescriptions(const Module& module) {
  const auto has_described_argument = [](const Block& block) {
    return std::ranges::any_of(block.arguments(), IsDescribed);
  };
  for (const Graph* graph : module.graphs()) {
    if (has_described_argument(*graph)) return true;
    for (const Node& node : graph->Walk()) {
      if (DevicesOf(node) != nullptr || std::ranges::any_of(node.outputs(), IsDescribed) ||
          std::ranges::any_of(node.children(), has_described_argument)) {
        return true;
      }
    }
  }
  return false;
}

// Lasts for a run of a pipeline. Only a file brings descriptions, and most have none.
struct DescriptionSearch {
  std::optional<bool> found;
};

// Whether `heir` took over all that was said of `value`.
bool Inherits(const Value& heir, const Value& value) {
  return std::ranges::all_of(std::array{key::kQuantization, key::kReferent}, [&](auto name) {
    const Attribute* said = value.annotations().Find(name);
    const Attribute* inherited = heir.annotations().Find(name);
    return said == nullptr || (inherited != nullptr && *inherited == *said);
  });
}

// What a rewrite does to the graph. An erased node cannot be read, so the rewrite is tried and
// undone, and this is then held against the graph as it was.
class Footprint {
 public:
  void Record(std::span<const Edit> edits) {
    for (const Edit& edit : edits) {
      if (edit.kind() == EditKind::kCreate) created_.insert(&edit.node());
    }
    for (const Edit& edit : edits) {
      const Node& node = edit.node();
      if (created_.contains(&node)) {
        if (edit.kind() != EditKind::kCreate || node.is_erased()) continue;
        builds_ = builds_ || IsOperation(node);
        for (const Value* operand : node.inputs()) still_read_.insert(operand);
      } else {
        RecordChange(edit);
      }
    }
  }

  // Nothing if the rewrite must not be made. Otherwise the devices of its new nodes, or null.
  std::optional<Attribute> Judge() {
    is_consumed_.insert(consumed_.begin(), consumed_.end());
    for (const Value* value : let_go_) Drop(*value);
    // Dropping adds to the nodes that this loop reads.
    for (size_t i = 0; i < consumed_.size(); ++i) {
      const Node& node = *consumed_[i];
      for (const Value& output : node.outputs()) {
        is_false_ = is_false_ || (IsDescribed(output) && !replaced_.contains(&output));
      }
      if (IsAnyOf(node, {kShape, kSize})) continue;
      for (const Value* operand : node.inputs()) {
        if (operand != nullptr) Drop(*operand);
      }
    }
    if (is_false_) return std::nullopt;
    if (!builds_ && changed_.empty()) return Attribute();

    Attribute common;
    for (const std::vector<const Node*>* nodes : {&consumed_, &changed_}) {
      for (const Node* node : *nodes) {
        const Attribute* devices = IsOperation(*node) ? DevicesOf(*node) : nullptr;
        if (devices == nullptr) continue;
        if (IsSharded(*node) && (nodes == &consumed_ || builds_)) return std::nullopt;
        if (!common.is_null() && common != *devices) return std::nullopt;
        common = *devices;
      }
    }
    return common;
  }

 private:
  void RecordChange(const Edit& edit) {
    const Node& node = edit.node();
    switch (edit.kind()) {
      case EditKind::kErase:
        if (!node.is_boundary()) consumed_.push_back(&node);
        return;
      case EditKind::kSetInput:
        return RecordOperand(edit);
      case EditKind::kEraseInput:
        if (edit.value() != nullptr) let_go_.push_back(edit.value());
        [[fallthrough]];
      case EditKind::kSetOperator:
      case EditKind::kSetAttributes:
        is_false_ = is_false_ || IsSharded(node);
        [[fallthrough]];
      case EditKind::kInsertInput:
        return changed_.push_back(&node);
      default:
        return;
    }
  }

  void RecordOperand(const Edit& edit) {
    const Node& node = edit.node();
    const Value* before = edit.value();
    const Value* after = node.is_erased() ? nullptr : node.optional_input(edit.index());
    still_read_.insert(after);
    if (before == nullptr || node.is_erased()) return;
    if (before->is_erased()) {
      if (after != nullptr && Inherits(*after, *before)) replaced_.insert(before);
      return;
    }
    let_go_.push_back(before);
    changed_.push_back(&node);
    is_false_ =
        is_false_ || (IsSharded(node) && (after == nullptr || after->type() != before->type()));
  }

  // A reader of `value` goes, or reads something else.
  void Drop(const Value& value) {
    if (still_read_.contains(&value) || replaced_.contains(&value)) return;
    is_false_ = is_false_ || IsDescribed(value);
    const Node* producer = value.producer();
    const auto goes = [&](const Use& use) { return is_consumed_.contains(&use.user()); };
    if (producer != nullptr && (value.has_one_use() || std::ranges::all_of(value.uses(), goes)) &&
        is_consumed_.insert(producer).second) {
      consumed_.push_back(producer);
    }
  }

  absl::flat_hash_set<const Node*> created_;
  std::vector<const Node*> consumed_;
  absl::flat_hash_set<const Node*> is_consumed_;
  std::vector<const Node*> changed_;
  std::vector<const Value*> let_go_;
  absl::flat_hash_set<const Value*> still_read_;
  absl::flat_hash_set<const Value*> replaced_;
  bool builds_ = false;
  bool is_false_ = false;
};

}  // namespace

Replacement KeepingDescriptions(Match& m, const std::function<Replacement(Match&)>& rewrite,
                                Savepoint& trial) {
  Node& root = m.root();
  Replacement tried = rewrite(m);
  if (tried.declines()) return nullptr;
  std::optional<bool>& has_any = m.pass().shared<DescriptionSearch>().found;
  if (!has_any) {
    // The search must not miss what this rewrite has erased.
    const bool erases = std::ranges::count(trial.edits(), EditKind::kErase, &Edit::kind) > 0;
    if (erases) trial.Rollback();
    has_any = HasDescriptions(root.module());
    if (erases) return KeepingDescriptions(m, rewrite, trial);
  }
  if (!*has_any) return tried;

  if (!tried.in_place()) {
    std::vector<Value*> values(tried.values().begin(), tried.values().end());
    values.resize(root.num_outputs());
    root.ReplaceWith(values);
  }
  Footprint footprint;
  footprint.Record(trial.edits());
  trial.Rollback();
  const std::optional<Attribute> devices = footprint.Judge();
  if (!devices) return nullptr;

  Replacement replacement = rewrite(m);
  std::vector<Node*> created;
  for (const Edit& edit : trial.edits()) {
    if (edit.kind() == EditKind::kCreate) created.push_back(&edit.node());
  }
  for (Node* node : created) {
    if (!devices->is_null() && !node->is_erased() && IsOperation(*node)) {
      node->Annotate(key::kDevices, *devices);
    }
  }
  return replacement;
}

}  // namespace tenon::onnx::rules
