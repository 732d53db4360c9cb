#include "passes/generic/equivalence.h"

#include <absl/hash/hash.h>

#include <algorithm>

#include "tenon/ir/weights.h"

namespace tenon {
namespace {

// Tensor::Hash reads all of a tensor up to this size.
constexpr int64_t kSmallTensorBytes = 512;

uint64_t Mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

// The value of a node that is a constant and nothing more, whichever operator holds it.
const Attribute* PlainConstant(const Node& node) {
  if (node.def().role != Role::kConstant || node.num_outputs() != 1 || node.num_inputs() != 0 ||
      node.attributes().size() != 1) {
    return nullptr;
  }
  return node.output().constant();
}

bool IsCommutative(const Node& node) {
  return !node.is_boundary() && node.def().commutative && node.num_inputs() == 2;
}

// The types of equal values differ only in how much is known of their shapes. Any other difference
// is part of what the node means, as for an empty list of ints and one of tensors.
bool SameButForShapes(Type a, Type b) {
  if (a == b) return true;
  if (a.kind() != b.kind() || a.element_type() != b.element_type()) return false;
  if (a.is_tensor()) {
    const Attribute* left = a.encoding();
    const Attribute* right = b.encoding();
    return (left != nullptr && right != nullptr ? *left == *right : left == right) && Agree(a, b);
  }
  return !a.parts().empty() && std::ranges::equal(a.parts(), b.parts(), SameButForShapes);
}

bool SameAttributes(Attributes a, Attributes b) {
  if (a.size() != b.size()) return false;
  for (size_t i = 0; i < a.size(); ++i) {
    const Attribute* other = a[i].name == b[i].name ? &b[i].value : b.Find(a[i].name);
    if (other == nullptr || *other != a[i].value) return false;
  }
  return true;
}

Attribute JoinAnnotations(const Registry& registry, const Attribute* a, const Attribute* b) {
  if (a == nullptr || b == nullptr || a->kind() != AttributeKind::kCustom) return {};
  const CustomKindDef* kind = registry.FindCustomKind(a->custom_kind());
  return kind != nullptr && kind->join ? kind->join(*a, *b) : Attribute();
}

}  // namespace

uint64_t NodeHasher::Hash(const Node& node, std::span<const Value* const> stand_ins) {
  stand_ins_ = stand_ins;
  if (!local_numbers_.empty()) local_numbers_.clear();
  return HashNode(node);
}

uint64_t NodeHasher::HashNode(const Node& node) {
  uint64_t hash = 0;
  if (const Attribute* constant = PlainConstant(node)) {
    hash = HashAttribute(*constant);
  } else {
    // A sum does not depend on the order.
    for (const NamedAttribute& attribute : node.attributes()) {
      hash += Mix(absl::HashOf(attribute.name), HashAttribute(attribute.value));
    }
    hash = Mix(hash, node.name().hash());
  }
  if (IsCommutative(node)) {
    hash = Mix(hash, HashOperand(node.input_slot(0)) + HashOperand(node.input_slot(1)));
  } else {
    for (const Value* input : node.inputs()) hash = Mix(hash, HashOperand(input));
  }
  for (const Value& output : node.outputs()) {
    const Attribute* encoding = output.type().encoding();
    hash = Mix(hash, encoding != nullptr ? encoding->Hash() : 1);
  }
  if (node.num_blocks() == 0) return hash;

  const auto number = [&](const Value& value) {
    local_numbers_.emplace(&value, local_numbers_.size());
  };
  for (const Block& block : node.children()) {
    for (const Value& argument : block.arguments()) number(argument);
    for (const Node* inner = block.first(); inner != nullptr; inner = inner->next()) {
      hash = Mix(hash, HashNode(*inner));
      for (const Value& output : inner->outputs()) number(output);
    }
    for (const Value* result : block.results()) hash = Mix(hash, HashOperand(result));
  }
  return hash;
}

uint64_t NodeHasher::HashOperand(const Value* value) const {
  if (value == nullptr) return 0;
  if (!local_numbers_.empty()) {
    const auto found = local_numbers_.find(value);
    if (found != local_numbers_.end()) return Mix(1, ~found->second);
  }
  if (!stand_ins_.empty() && stand_ins_[value->id()] != nullptr) value = stand_ins_[value->id()];
  return Mix(~uint64_t{0} << 32, value->id());
}

// Tensor::Hash leaves a weight on disk by reading only its ends. Tensors that differ only in the
// middle would all collide, so all but the first of them are read in full.
uint64_t NodeHasher::HashAttribute(const Attribute& attribute) {
  const uint64_t hash = attribute.Hash();
  if (attribute.kind() != AttributeKind::kTensor) return hash;
  const Tensor& tensor = attribute.AsTensor();
  if (NumBytes(tensor) <= kSmallTensorBytes) return hash;
  const auto [first, is_new] = first_tensors_.try_emplace(hash, tensor);
  if (is_new || SameTensor(first->second, tensor, threads_)) return hash;
  return Mix(hash, HashAllBytes(tensor, threads_));
}

uint64_t HashOutline(const Node& node) {
  constexpr int kNodesRead = 2;
  // A sum does not depend on the order.
  const auto sum_of_outer_operands = [](const Node& reader, const Block* own) {
    uint64_t sum = 0;
    for (const Value* input : reader.inputs()) {
      if (input != nullptr && &input->block() != own) sum += Mix(1, input->id());
    }
    return sum;
  };
  uint64_t hash = Mix(node.name().hash(), sum_of_outer_operands(node, nullptr));
  for (const Block& block : node.children()) {
    int left = kNodesRead;
    for (const Node* inner = block.first(); inner != nullptr && left > 0; inner = inner->next()) {
      if (inner->def().role == Role::kConstant) continue;
      hash = Mix(Mix(hash, inner->name().hash()), sum_of_outer_operands(*inner, &block));
      --left;
    }
  }
  return hash;
}

bool NodeMatcher::Match(Node& kept, const Node& duplicate) {
  root_ = &kept;
  if (!counterparts_.empty()) counterparts_.clear();
  edits_.clear();
  return MatchNodes(kept, duplicate);
}

bool NodeMatcher::MatchNodes(Node& kept, const Node& duplicate) {
  const Attribute* constant = PlainConstant(kept);
  const Attribute* other_constant = PlainConstant(duplicate);
  if (constant != nullptr && other_constant != nullptr) {
    if (*constant != *other_constant) return false;
  } else if (&kept.op() != &duplicate.op() || !MatchInputs(kept, duplicate) ||
             !SameAttributes(kept.attributes(), duplicate.attributes())) {
    return false;
  }
  if (kept.num_blocks() != duplicate.num_blocks()) return false;
  for (size_t i = 0; i < kept.num_blocks(); ++i) {
    if (!MatchBlocks(kept.child(i), duplicate.child(i))) return false;
  }
  return MatchOutputs(kept, duplicate, &kept != root_) &&
         MatchAnnotations(kept.annotations(), duplicate.annotations(), &kept, nullptr);
}

bool NodeMatcher::MatchInputs(const Node& kept, const Node& duplicate) const {
  if (kept.num_inputs() != duplicate.num_inputs()) return false;
  const auto same = [&](size_t i, size_t j) {
    const Value* value = duplicate.input_slot(j);
    if (!counterparts_.empty()) {
      if (const auto found = counterparts_.find(value); found != counterparts_.end()) {
        value = found->second;
      }
    }
    return kept.input_slot(i) == value;
  };
  if (IsCommutative(kept) && same(0, 1) && same(1, 0)) return true;
  for (size_t i = 0; i < kept.num_inputs(); ++i) {
    if (!same(i, i)) return false;
  }
  return true;
}

bool NodeMatcher::MatchOutputs(Node& kept, const Node& duplicate, bool are_local) {
  if (kept.num_outputs() != duplicate.num_outputs()) return false;
  for (Value& output : kept.outputs()) {
    const Value& other = duplicate.output(output.index());
    if (!SameButForShapes(output.type(), other.type()) ||
        !MatchAnnotations(output.annotations(), other.annotations(), nullptr, &output)) {
      return false;
    }
    if (are_local) counterparts_[&other] = &output;
  }
  return true;
}

bool NodeMatcher::MatchBlocks(Block& kept, const Block& duplicate) {
  if (kept.label() != duplicate.label() ||
      !MatchOutputs(kept.boundary(), duplicate.boundary(), true)) {
    return false;
  }
  Node* node = kept.first();
  const Node* other = duplicate.first();
  for (; node != nullptr && other != nullptr; node = node->next(), other = other->next()) {
    if (!MatchNodes(*node, *other)) return false;
  }
  return node == nullptr && other == nullptr &&
         MatchInputs(kept.boundary(), duplicate.boundary()) &&
         MatchAnnotations(kept.annotations(), duplicate.annotations(), &kept.boundary(), nullptr);
}

bool NodeMatcher::MatchAnnotations(Attributes kept, Attributes duplicate, Node* node,
                                   Value* value) {
  const auto reconcile = [&](std::string_view key, const Attribute* a, const Attribute* b) {
    if (a != nullptr && b != nullptr && *a == *b) return true;
    using enum AnnotationPolicy::OnMerge;
    const AnnotationPolicy::OnMerge policy = registry_->annotation_policy(key).on_merge;
    if (policy == kKeepFirst) return true;
    if (policy == kRefuse) return false;
    Attribute merged = policy == kJoin ? JoinAnnotations(*registry_, a, b) : Attribute();
    if (policy == kJoin && merged.is_null()) return false;
    edits_.push_back({node, value, key, std::move(merged)});
    return true;
  };
  for (const auto& [key, annotation] : kept) {
    if (!reconcile(key, &annotation, duplicate.Find(key))) return false;
  }
  for (const auto& [key, annotation] : duplicate) {
    if (kept.Find(key) == nullptr && !reconcile(key, nullptr, &annotation)) return false;
  }
  return true;
}

void NodeMatcher::MergeAnnotations() const {
  for (const AnnotationEdit& edit : edits_) {
    if (edit.node != nullptr) {
      edit.node->Annotate(edit.key, edit.merged);
    } else {
      edit.value->Annotate(edit.key, edit.merged);
    }
  }
}

}  // namespace tenon
