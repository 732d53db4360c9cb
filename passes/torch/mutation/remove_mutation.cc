// A write makes a new version of the tensor or list that it reaches, and later readers get that:
//
//   %v = slice(%x, 0, 1, 3)        %v = slice(%x, 0, 1, 3)
//   relu_(%v)                 ->   %x2 = slice_scatter(%x, relu(%v), 0, 1, 3)
//   return %x                      return %x2
//
// That covers the aliases that are certain. If any other might see the write, the model is refused.

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include "passes/generic/dce.h"
#include "passes/torch/containers/python.h"
#include "passes/torch/findings.h"
#include "passes/torch/mutation/aliases.h"
#include "passes/torch/mutation/observers.h"
#include "passes/torch/mutation/views.h"
#include "passes/torch/passes.h"
#include "tenon/ir/clone.h"
#include "tenon/text/text.h"

namespace tenon::torch {
namespace {

constexpr std::string_view kCode = "torch-mutation";

bool IsWrite(const Node& node) { return node.def().written_inputs != 0; }

std::string_view NameOf(const Value& input_or_weight) {
  if (input_or_weight.producer() != nullptr) return input_or_weight.name();
  return input_or_weight.block().graph().input_ports()[input_or_weight.index()].name;
}

// These change which elements a tensor shows, and no element.
bool ChangesShapeOnly(const Node& node) {
  const std::optional<std::string> name = OutOfPlaceName(node);
  return name && AliasingOf(Signatures::Of(node), OpName(*name)) == Aliasing::kView;
}

// The container after the write; null if the method is not supported.
Value* ChangedContainer(Builder& builder, Node& write, Value& old) {
  const Type type = old.type();
  const size_t count = write.num_inputs();
  const auto join = [&](Value& a, Value& b) { return &Make(builder, "aten::add", {a, b}, type); };
  const auto only = [&](Value& item) -> Value& {
    return MakeContainer(builder, kListConstruct, {item}, type);
  };
  const auto slice = [&](Value* start, Value* end, int step) -> Value& {
    Value* none = &MakeConstant(builder, Attribute::None());
    return Make(builder, "aten::slice",
                {old, start != nullptr ? start : none, end != nullptr ? end : none,
                 MakeConstant(builder, step)},
                type);
  };
  if (write.Is("aten::_set_item") && count == 3) {
    return &Make(builder, kWithItem, {old, write.input(1), write.input(2)}, type);
  }
  if ((write.Is("aten::pop") || write.Is("aten::Delete")) && count == 2) {
    for (Value& item : write.outputs()) {
      item.ReplaceAllUsesWith(Make(builder, kGetItem, {old, write.input(1)}, item.type()));
    }
    return &Make(builder, kWithoutItem, {old, write.input(1)}, type);
  }
  if (write.Is("aten::clear")) {
    return &Make(builder, IsList(type) ? kListConstruct : kDictConstruct, {}, type);
  }
  if (!IsList(type)) return nullptr;
  if (write.Is("aten::reverse")) return &slice(nullptr, nullptr, -1);
  if (write.Is("aten::insert") && count == 3) {
    Value& head = slice(nullptr, &write.input(1), 1);
    Value& longer = *join(head, only(write.input(2)));
    return join(longer, slice(&write.input(1), nullptr, 1));
  }
  if (count != 2) return nullptr;
  if (write.Is("aten::append")) return join(old, only(write.input(1)));
  if (write.Is("aten::extend") || write.Is("aten::add_")) return join(old, write.input(1));
  return write.Is("aten::mul_") ? &Make(builder, "aten::mul", {old, write.input(1)}, type)
                                : nullptr;
}

// A tensor keeps its element type, whatever the operation promotes to.
Value* ChangedTensor(Builder& builder, const Node& write, Value& old) {
  const std::optional<std::string> name = OutOfPlaceName(write);
  if (!name) return nullptr;
  std::vector<Value*> operands = write.inputs().ToVector();
  operands[0] = &old;
  if (operands.size() == 1 && !write.Is("aten::logical_not_")) {
    return &Make(builder, OpName(*name), operands, old.type());
  }
  Value& promoted =
      Make(builder, OpName(*name), operands, old.type().WithElementType(ElementType::kUnknown));
  return &Make(builder, "aten::type_as", {promoted, old}, old.type());
}

// x.unsqueeze_(0) is x = x.unsqueeze(0), if x has no other name.
void RemoveShapeChange(Node& write, Findings& refusals) {
  Value& self = write.input();
  const auto may_rename = [](const Node& node) {
    return node.num_blocks() > 0 || node.is_boundary() ||
           (node.def().aliased_inputs != 0 && !IsWrite(node) &&
            SharingOf(node) != Sharing::kAlways);
  };
  bool is_simple = &self.block() == &write.block() &&
                   (self.producer() != nullptr ? !may_rename(*self.producer())
                                               : self.block().owner() == nullptr);
  std::vector<std::pair<Node*, size_t>> later;
  for (const Use& use : self.uses()) {
    const Node* user = &use.user();
    while (is_simple && &user->block() != &write.block()) user = user->block().owner();
    if (!is_simple || user == &write) continue;
    if (write.IsBefore(*user)) {
      later.emplace_back(&use.user(), use.index());
    } else if (may_rename(use.user())) {
      is_simple = false;
    }
  }
  if (!is_simple || write.num_outputs() != 1) {
    refusals.Add(
        write, kCode,
        absl::StrCat(ToString(write.name()), " reshapes a tensor that may have other names"),
        "use the out-of-place form");
    return;
  }
  Builder builder = Builder::Before(write);
  Value& view =
      Make(builder, OpName(*OutOfPlaceName(write)), write.inputs(), write.output().type());
  for (const auto& [user, index] : later) user->SetInput(index, view);
  write.ReplaceWith({view});
}

// An in-place operator returns its first operand, so one name is enough.
void ForwardResults(Graph& graph, Findings& refusals) {
  for (Node& node : graph.Walk()) {
    if (!IsWrite(node)) continue;
    if (node.Is("aten::detach_") || node.Is("aten::requires_grad_")) {
      node.ReplaceWith(std::vector(node.num_outputs(), &node.input()));
    } else if (ChangesShapeOnly(node)) {
      RemoveShapeChange(node, refusals);
    } else if (node.num_outputs() == 1 && Agree(node.output().type(), node.input().type()) &&
               (OutOfPlaceName(node) || node.Is("aten::append") || node.Is("aten::_set_item"))) {
      node.output().ReplaceAllUsesWith(node.input());
    }
  }
}

// Removes the writes to tensors, or those to containers.
class Renaming {
 public:
  Renaming(Graph& graph, bool of_tensors, Findings& refusals, Findings& warnings)
      : graph_(graph), of_tensors_(of_tensors), refusals_(refusals), warnings_(warnings) {}

  void Run() {
    std::vector<Node*> writes = graph_.Walk().ToVector();
    std::erase_if(writes, [&](const Node* node) { return !IsMine(*node); });
    if (writes.empty()) return;
    FindViews(writes);
    for (const Node* write : writes) NoteWrite(*write);
    if (of_tensors_) BuildContainersLate();
    RenameIn(graph_);
    for (const auto& [write, old, changed] : done_) CheckAliases(*write, *old, *changed);
    for (const auto& [write, old, changed] : done_) write->Erase();
  }

 private:
  struct Link {
    View view;
    // As in the input: the view's own operand gets renamed.
    Value* base;
    Value* root;
  };

  bool IsMine(const Node& node) const {
    return IsWrite(node) && node.input().type().is_tensor() == of_tensors_;
  }
  Value& RootOf(Value& value) const {
    const auto found = links_.find(&value);
    return found == links_.end() ? value : *found->second.root;
  }

  // A view that is written but cannot be written back counts as a tensor of its own.
  void FindViews(const std::vector<Node*>& writes) {
    absl::flat_hash_set<const Value*> written;
    for (const Node* write : writes) {
      const Value* value = &write->input();
      while (written.insert(value).second) {
        const std::optional<View> view = View::Of(*value);
        if (view && view->can_write_back()) value = &view->base();
      }
    }
    for (const Node& node : graph_.Walk()) {
      for (const Value& output : node.outputs()) {
        const std::optional<View> view = View::Of(output);
        if (!view || (written.contains(&output) && !view->can_write_back())) continue;
        links_.emplace(&output, Link{*view, &view->base(), &RootOf(view->base())});
      }
    }
  }

  void NoteWrite(const Node& write) {
    Value& root = RootOf(write.input());
    current_[&root] = &root;
    for (const Block* block = &write.block(); block != &root.block();
         block = &block->owner()->block()) {
      const Node& owner = *block->owner();
      std::vector<Value*>& roots = written_inside_[&owner];
      if (!owner.Is(kIf) && !owner.Is(kLoop)) {
        refusals_.Add(write, kCode,
                      absl::StrCat(ToString(write.name()), " writes from inside ",
                                   ToString(owner.name()), " to a value outside"));
      } else if (std::ranges::find(roots, &root) == roots.end()) {
        roots.push_back(&root);
      }
    }
  }

  // A container that holds a written tensor is built anew for each reader, to hold what is current.
  void BuildContainersLate() {
    std::vector<Node*> holders;
    absl::flat_hash_set<const Value*> held;
    for (Node& node : graph_.Walk()) {
      const bool builds =
          node.Is(kTupleConstruct) || node.Is(kListConstruct) || node.Is(kDictConstruct);
      if (!builds || std::ranges::none_of(node.inputs(), [&](Value* item) {
            return held.contains(item) || current_.contains(&RootOf(*item));
          })) {
        continue;
      }
      holders.push_back(&node);
      held.insert(&node.output());
    }
    for (size_t i = holders.size(); i-- > 0;) {
      for (const Use& use : holders[i]->output().uses()) {
        Builder builder = Builder::Before(use.user());
        ValueMap map;
        use.user().SetInput(use.index(), Clone(*holders[i], builder, map).output());
      }
      holders[i]->Erase();
    }
  }

  // The views from the root down to `value`.
  std::vector<Value*> PathTo(Value& value) const {
    std::vector<Value*> path = {&value};
    while (links_.contains(path.back())) path.push_back(links_.at(path.back()).base);
    std::ranges::reverse(path);
    return path;
  }

  // What each value on the path is now.
  std::vector<Value*> Refresh(Builder& builder, std::vector<Value*> path) const {
    path[0] = current_.at(path[0]);
    for (size_t i = 1; i < path.size(); ++i) {
      const View& view = links_.at(path[i]).view;
      if (&view.base() != path[i - 1]) path[i] = &view.TakeFrom(builder, *path[i - 1]);
    }
    return path;
  }

  void RenameOperands(Node& node, size_t first) const {
    for (size_t i = first; i < node.num_inputs(); ++i) {
      Value& operand = node.input(i);
      if (!current_.contains(&RootOf(operand))) continue;
      Builder builder = Builder::Before(node);
      Value* fresh = Refresh(builder, PathTo(operand)).back();
      if (fresh != &operand) node.SetInput(i, fresh);
    }
  }

  void RenameIn(Block& block) {
    for (Node& node : block.nodes()) {
      RenameOperands(node, IsMine(node) ? 1 : 0);
      if (IsMine(node)) RemoveWrite(node);
      if (node.num_blocks() > 0) RenameInBlocks(node);
    }
    RenameOperands(block.boundary(), 0);
  }

  // What the blocks write becomes an output, and a loop carries it.
  void RenameInBlocks(Node& node) {
    const std::vector<Value*> roots = written_inside_[&node];
    std::vector<Value*> before(roots.size());
    std::ranges::transform(roots, before.begin(), [&](Value* root) { return current_[root]; });
    for (Block& block : node.children()) {
      for (size_t i = 0; i < roots.size(); ++i) {
        if (node.Is(kLoop)) node.AppendInput(before[i]);
        current_[roots[i]] = node.Is(kLoop) ? &block.AppendArgument(roots[i]->type()) : before[i];
      }
      RenameIn(block);
      for (Value* root : roots) block.AppendResult(*current_[root]);
    }
    for (Value* root : roots) current_[root] = &node.AppendOutput(root->type());
  }

  // The node stays for now, to mark the place.
  void RemoveWrite(Node& write) {
    Builder builder = Builder::Before(write);
    const std::vector<Value*> path = PathTo(write.input());
    const std::vector<Value*> old = Refresh(builder, path);
    Value* changed = of_tensors_ ? ChangedTensor(builder, write, *old.back())
                                 : ChangedContainer(builder, write, *old.back());
    if (changed == nullptr || write.has_uses()) {
      refusals_.Add(write, kCode, absl::StrCat(ToString(write.name()), " is not supported"));
      return;
    }
    for (size_t i = path.size() - 1; i > 0; --i) {
      changed = &links_.at(path[i]).view.WriteBack(builder, *old[i - 1], *changed);
    }
    current_[path[0]] = changed;
    done_.emplace_back(&write, old[0], changed);
  }

  void CheckAliases(const Node& write, const Value& old, const Value& changed) {
    const AliasReport report = FindAliases(old, changed, write);
    const std::string name = ToString(write.name());
    if (report.stale != nullptr) {
      const std::string place = ToString(report.reader->location());
      const std::string link =
          report.link->is_boundary() ? "a block" : ToString(report.link->name());
      refusals_.Add(
          write, kCode,
          absl::StrCat("the write by ", name, " may or may not reach ", ToString(*report.stale),
                       " through ", link),
          absl::StrCat(ToString(*report.stale), " is read afterwards", place.empty() ? "" : " by ",
                       place, "; use the out-of-place form, or write to a copy"));
    } else if (report.outside != nullptr) {
      warnings_.Add(write, "torch-write-outside",
                    absl::StrCat(name, " may write to '", NameOf(*report.outside),
                                 "'; in ONNX neither the caller nor the next run sees that"));
    }
  }

  Graph& graph_;
  bool of_tensors_;
  Findings& refusals_;
  Findings& warnings_;
  absl::flat_hash_map<const Value*, Link> links_;
  // The latest version of each root that is written.
  absl::flat_hash_map<const Value*, Value*> current_;
  absl::flat_hash_map<const Node*, std::vector<Value*>> written_inside_;
  // Each write, with the versions before and after it.
  std::vector<std::tuple<Node*, Value*, Value*>> done_;
};

absl::Status RemoveMutation(Graph& graph, PassContext& context) {
  if (absl::Status status = RequireOperands(graph, context); !status.ok()) return status;
  Findings refusals;
  Findings warnings(Severity::kWarning);
  const auto tidy = [&] {
    PythonFolder(graph).FoldAll(graph);
    EraseDeadCode(graph);
  };
  SeparateObserverWrites(graph);
  tidy();
  const auto has_free_size = [](const Value* input) {
    return input->type().has_rank() && !input->type().static_shape();
  };
  if (context.option("sizes-vary").AsBool() ||
      std::ranges::any_of(graph.arguments().ToVector(), has_free_size))
    DoubtTracedViews(graph);
  ForwardResults(graph, refusals);
  // Containers come first: once they are values, folding sees which tensors they hold.
  for (const bool of_tensors : {false, true}) {
    if (!refusals.empty()) break;
    tidy();
    Renaming(graph, of_tensors, refusals, warnings).Run();
  }
  if (refusals.empty()) {
    tidy();
    // Folding can show that what was written is of another kind than the text said.
    for (const Node& node : graph.Walk()) {
      if (IsWrite(node)) refusals.Add(node, kCode, ToString(node.name()) + " is not supported");
    }
  }
  if (!refusals.empty())
    return refusals.Refuse(context, "the model has writes that cannot become values");
  warnings.Report(context);
  return absl::OkStatus();
}

}  // namespace

void RegisterRemoveMutation(Registry& registry) {
  registry.AddInvariant({kNoMutation, "No operator writes to a tensor or a container",
                         [](const Node& node, Checker& checker) {
                           if (!IsWrite(node)) return;
                           checker.Fail(absl::StrCat(ToString(node.name()), " writes in place"));
                         }});
  registry
      .AddPass("torch-remove-mutation", "Turns in-place operators and appends into values",
               RemoveMutation)
      .Option("sizes-vary", false, "Inputs may have other sizes than in the trace")
      .Needs(kNoAttributes)
      .Promises(kNoMutation);
}

}  // namespace tenon::torch
