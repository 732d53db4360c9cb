// Tuples, lists and dicts, by the roles of the operators that make and read them.

#include <absl/strings/str_cat.h>

#include "lib/core/analysis/node_checks.h"
#include "lib/core/support/strings.h"
#include "tenon/ir/context.h"
#include "tenon/text/text.h"

namespace tenon {
namespace {

void CheckTupleReader(const Node& node, Checker& checker) {
  const Value& tuple = node.input(0);
  if (tuple.type().is_unknown()) return;
  if (tuple.type().kind() != TypeKind::kTuple) {
    checker
        .Fail("tuple-arity", absl::StrCat(Subject(node), " needs a tuple, but ", ToString(tuple),
                                          " is ", ToString(tuple.type())))
        .About(tuple);
    return;
  }
  const int64_t fields = std::ssize(tuple.type().parts());
  const std::string has = absl::StrCat(", but ", ToString(tuple), " has ", Plural(fields, "field"));
  if (node.def().role == Role::kTupleUnpack) {
    if (std::cmp_equal(node.num_outputs(), fields)) return;
    checker
        .Fail("tuple-arity",
              absl::StrCat(Subject(node), " has ", Plural(node.num_outputs(), "output"), has))
        .About(tuple);
  } else if (const auto index = TupleIndex(node); index && (*index < -fields || *index >= fields)) {
    checker.Fail("tuple-arity", absl::StrCat(Subject(node), " reads field ", *index, has))
        .About(tuple);
  }
}

std::string NameEntry(const Node& node, size_t input) {
  if (node.def().role == Role::kListPack) return absl::StrCat("element ", input);
  const Attribute* key = node.input(input - input % 2).constant();
  const std::string name = key == nullptr                          ? absl::StrCat(input / 2)
                           : key->kind() == AttributeKind::kString ? "'" + key->AsString() + "'"
                                                                   : ToString(*key);
  return (input % 2 == 0 ? "the key of entry " : "entry ") + name;
}

}  // namespace

std::optional<int64_t> TupleIndex(const Node& node) {
  const Value* operand = node.optional_input(1);
  const Attribute* index = operand != nullptr ? operand->constant() : node.FindAttribute("index");
  if (index == nullptr) return std::nullopt;
  if (index->kind() == AttributeKind::kInt) return index->AsInt();
  const Tensor* tensor = index->kind() == AttributeKind::kTensor ? &index->AsTensor() : nullptr;
  if (tensor == nullptr || tensor->size() != 1 || !IsInteger(tensor->element_type()))
    return std::nullopt;
  return tensor->IntAt(0);
}

void CheckRole(const Node& node, Checker& checker) {
  const Role role = node.def().role;
  if (role != Role::kTupleUnpack && node.num_outputs() != 1) {
    checker.Fail("arity", absl::StrCat(Subject(node), " has ", Plural(node.num_outputs(), "output"),
                                       ", but takes 1"));
  } else if (std::ranges::count(node.inputs(), nullptr) != 0) {
    checker.Fail("missing-operand", Subject(node) + " has an absent operand");
  } else if (role == Role::kDictPack && node.num_inputs() % 2 != 0) {
    checker.Fail("arity", Subject(node) + " has a key without a value");
  } else if (role == Role::kTupleUnpack || role == Role::kTupleGet) {
    CheckTupleReader(node, checker);
  }
}

// Agreeing is not enough here: the container's type promises something of every entry. Sizes may be
// better known for the container than for an entry, but not whether it has a rank or an element
// type.
void CheckContainerType(const Node& node, Checker& checker) {
  const bool is_dict = node.def().role == Role::kDictPack;
  const Type container = node.output().type();
  if (container.kind() != (is_dict ? TypeKind::kDict : TypeKind::kList)) return;
  const size_t stride = container.parts().size();
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    const Type held = container.part(i % stride);
    const Type entry = node.input(i).type();
    const bool fits = IsSubtypeOf(entry, held) || entry.is_unknown() ||
                      (Agree(entry, held) && (!is_dict || entry.has_rank() || !held.has_rank()));
    if (fits) continue;
    Type mend = held;
    for (size_t j = i % stride; j < node.num_inputs(); j += stride)
      mend = Join(mend, node.input(j).type());
    checker
        .Fail("container-element-type",
              absl::StrCat(NameEntry(node, i), " is ", ToString(entry), ", but the ",
                           is_dict ? "dict" : "list", " holds ", ToString(held)))
        .About(node.input(i))
        .Note(absl::StrCat("to mend it, let it hold the join of its entries' types: ",
                           ToString(mend)));
    return;
  }
}

}  // namespace tenon
