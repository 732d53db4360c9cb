// The nodes of a program that hold no graph.

#include "tenon/torch/operators.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "lib/torch/aliases.h"
#include "lib/torch/export/graph_reader.h"
#include "lib/torch/export/tensors.h"
#include "tenon/support/refusal.h"

namespace tenon::torch::exported {
namespace {

// A loop's condition is read twice, so nested loops multiply.
constexpr size_t kMaxProgramNodes = 1'000'000;

struct Renamed {
  std::string_view from;
  std::string_view to;
};

// What TorchScript calls these. Their operands are the same.
// clang-format off
constexpr Renamed kSizeOperators[] = {
    {"aten::sym_size", "aten::size"}, {"aten::sym_numel", "aten::numel"},
    {"aten::_local_scalar_dense", "aten::item"}, {"aten::is_nonzero", "aten::Bool"}};

// Internal forms with the same arguments as the public ones.
constexpr Renamed kInternalOperators[] = {
    {"aten::_adaptive_avg_pool2d", "aten::adaptive_avg_pool2d"},
    {"aten::_adaptive_avg_pool3d", "aten::adaptive_avg_pool3d"},
    {"aten::_unsafe_index", "aten::index"}, {"aten::_unsafe_index_put", "aten::index_put"}};

// Of the modules operator, math, builtins and torch.
constexpr Renamed kPythonOperators[] = {
    {"add", "aten::add"}, {"sub", "aten::sub"}, {"mul", "aten::mul"}, {"truediv", "aten::div"},
    {"floordiv", "aten::floordiv"}, {"mod", "aten::remainder"}, {"pow", "aten::pow"},
    {"neg", "aten::neg"}, {"abs", "prim::abs"}, {"lshift", "aten::__lshift__"},
    {"rshift", "aten::__rshift__"}, {"and_", "aten::__and__"}, {"or_", "aten::__or__"},
    {"xor", "aten::__xor__"}, {"not_", "aten::__not__"}, {"sym_not", "aten::__not__"},
    {"eq", "aten::eq"}, {"ne", "aten::ne"}, {"lt", "aten::lt"}, {"le", "aten::le"},
    {"gt", "aten::gt"}, {"ge", "aten::ge"}, {"sym_max", "prim::max"}, {"sym_min", "prim::min"},
    {"sym_float", "aten::Float"}, {"sym_int", "aten::Int"}, {"trunc", "aten::Int"},
    {"floor", "aten::floor"}, {"ceil", "aten::ceil"}, {"round", "aten::round"},
    {"sym_sqrt", "aten::sqrt"}, {"_sym_sqrt", "aten::sqrt"}, {"sym_sum", "aten::sum"}};
// clang-format on

std::string_view NewName(std::span<const Renamed> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Renamed::from);
  return found != table.end() ? found->to : "";
}

// The innermost line of `File "model.py", line 31, in forward` that is not PyTorch's own.
Location SourceLineIn(std::string_view trace) {
  constexpr std::string_view kBefore = "File \"";
  constexpr std::string_view kBetween = "\", line ";
  Location found;
  for (size_t end = trace.rfind(kBetween); end != std::string_view::npos;
       end = trace.rfind(kBetween)) {
    const std::string_view digits = trace.substr(end + kBetween.size());
    const size_t start = trace.rfind(kBefore, end);
    if (start == std::string_view::npos || start + kBefore.size() > end) break;
    Location frame{.file = trace.substr(0, end).substr(start + kBefore.size())};
    trace = trace.substr(0, start);
    if (!absl::SimpleAtoi(digits.substr(0, digits.find(',')), &frame.line) || frame.line < 0)
      continue;
    if (frame.file.starts_with("torch/")) continue;
    if (!absl::StrContains(frame.file, "-packages/torch/")) return frame;
    if (found.file.empty()) found = frame;
  }
  return found;
}

Location LocationOf(Field node) {
  const std::optional<Field> metadata = node.Find("metadata");
  if (!metadata) return {};
  const std::optional<Field> trace = metadata->Find("stack_trace");
  Location location = SourceLineIn(trace ? trace->Text() : "");
  // "key,path,class", for each module from the outermost on.
  if (const std::optional<Field> stack = metadata->Find("nn_module_stack")) {
    const std::string_view innermost = stack->Text().substr(stack->Text().rfind(';') + 1);
    const std::vector<std::string_view> parts = absl::StrSplit(innermost, ',');
    if (parts.size() == 3 && !parts[1].starts_with("_empty_nn_module")) location.name = parts[1];
  }
  return location;
}

bool IsIdentifierText(std::string_view text) {
  return !text.empty() &&
         std::ranges::all_of(text, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

// Export asserts that `nonzero` and the like give no more than they are given.
bool HoldsForAnyData(const Value& condition) {
  const Node* bound = condition.ProducedBy("aten::le");
  if (bound == nullptr || bound->num_inputs() != 2) return false;
  const Node* size = bound->input(0).ProducedBy("aten::size");
  const Attribute* limit = bound->input(1).constant();
  const Node* source =
      size != nullptr && size->num_inputs() == 2 ? size->input().producer() : nullptr;
  if (source == nullptr || source->num_inputs() == 0 || limit == nullptr ||
      limit->kind() != AttributeKind::kInt) {
    return false;
  }
  if (source->Is(kListUnpack)) source = source->input().producer();
  if (source == nullptr || source->num_inputs() == 0) return false;
  const std::string_view name = source->name().name();
  const Dim count = source->input().type().num_elements();
  // The other axes of the result are those of the input, or are its rank.
  const bool selects = name.starts_with("nonzero") || absl::StrContains(name, "unique") ||
                       (name == "where" && source->num_inputs() == 1) || name == "masked_select" ||
                       name == "index";
  const Type selected = size->input().type();
  const auto has_symbol = [](Dim dim) { return !dim.is_number(); };
  const auto is_mask_or_none = [](const Value* index) {
    return !index->type().is_tensor() || index->type().element_type() == ElementType::kBool;
  };
  if (!selects || !selected.has_rank() || std::ranges::count_if(selected.dims(), has_symbol) != 1) {
    return false;
  }
  if (name == "masked_select" || name == "index") {
    const Value* second = source->optional_input(1);
    const Node* indices = second != nullptr ? second->ProducedBy(kListConstruct) : nullptr;
    if (indices != nullptr
            ? !std::ranges::all_of(indices->inputs(), is_mask_or_none)
            : second == nullptr || !SameShape(second->type(), source->input().type())) {
      return false;
    }
  }
  // Each selected item has the result's other sizes.
  Dim each = 1;
  for (const Dim dim : selected.dims())
    each = dim.is_number() && name == "index" ? each * dim : each;
  const Attribute* axis = size->input(1).constant();
  return axis != nullptr && axis->kind() == AttributeKind::kInt && axis->AsInt() >= 0 &&
         axis->AsInt() < selected.rank() && has_symbol(selected.dim(axis->AsInt())) &&
         ProvablyLessEqual(1, each) && ProvablyLessEqual(count, each * limit->AsInt());
}

}  // namespace

void GraphReader::ReadNode(Field node) {
  if (++state_.nodes > kMaxProgramNodes) {
    Refuse("the program has more operators than the limit of ", kMaxProgramNodes);
  }
  out_.builder.set_location(LocationOf(node));
  const std::string_view target = node["target"].Text();
  std::string_view rest = target;
  const bool is_registered = absl::ConsumePrefix(&rest, "torch.ops.");
  const std::vector<std::string_view> parts = absl::StrSplit(rest, '.');
  if (parts.size() < 2 || !std::ranges::all_of(parts, IsIdentifierText)) {
    Refuse("the operator ", Named(target), " is not supported");
  }
  if (!is_registered) return ReadPythonOperator(node, parts.back());
  if (parts[0] == "higher_order") return ReadHigherOrder(node, parts[1]);
  if (parts[0] == "aten" && ReadAssertion(node, parts[1])) return;
  ReadOperator(node, absl::StrCat(parts[0], "::", parts[1]), parts.size() > 2 ? parts[2] : "");
}

// In the order of the signature. Without one, the conversion reports the operator.
Values GraphReader::ReadOperands(Field node, const std::string& name, const Signature* signature) {
  Values operands(signature != nullptr ? signature->arguments.size() : 0);
  for (const Field input : node["inputs"].Items()) {
    Value& value = ReadArgument(input["arg"]);
    if (signature == nullptr) {
      operands.push_back(&value);
      continue;
    }
    const std::optional<size_t> position = signature->Position(input["name"].Text());
    if (!position) Refuse(name, " has no argument ", Named(input["name"].Text()));
    operands[*position] = &value;
  }
  for (size_t i = 0; signature != nullptr && i < operands.size(); ++i) {
    const Argument& argument = signature->arguments[i];
    if (operands[i] == nullptr) operands[i] = BuildDefault(out_.builder, argument);
    if (operands[i] == nullptr) Refuse(name, " lacks its argument ", Named(argument.name));
    if (argument.is_written) state_.RequireOwnMemory(*operands[i]);
  }
  return operands;
}

// A list among the outputs is unpacked at once.
Node& GraphReader::CreateWithOutputs(Field node, const OpName& op, const Values& operands,
                                     bool copies) {
  Context& context = out_.builder.context();
  std::vector<Field> outputs = node["outputs"].Items();
  std::vector<Type> types;
  std::vector<std::vector<Type>> item_types(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = outputs[i].Choice();
    const std::string_view kind = KindOfItems(outputs[i].key());
    if (kind.empty()) {
      types.push_back(TypeOf(outputs[i].key(), outputs[i]));
      // PyTorch's shape function gives the places and counts of `unique` the type of its values.
      if (i > 0 && op.domain() == "aten" && absl::StrContains(op.name(), "unique") &&
          types[i].is_tensor())
        types[i] = types[i].WithElementType(ElementType::kInt64);
      continue;
    }
    for (const Field item : outputs[i].Items()) item_types[i].push_back(TypeOf(kind, item));
    types.push_back(context.ListType(kind == "as_tensor" ? context.TensorType(ElementType::kUnknown)
                                                         : TypeOf(kind, outputs[i])));
  }
  Node& made = out_.builder.Create(op, operands, {}, types);
  const auto overlap = operands.empty() ? state_.overlaps.end() : state_.overlaps.find(operands[0]);
  const bool is_overlapping_view =
      overlap != state_.overlaps.end() && !copies && AliasingOf(made) != Aliasing::kFresh;
  const auto overlapping =
      is_overlapping_view ? overlap->second : std::pair<std::string, std::string>();
  const auto define = [&](std::string_view kind, Field output, Value& value) {
    if (is_overlapping_view) state_.overlaps[&value] = overlapping;
    Define(kind, output,
           copies
               ? out_.Make("aten::clone", {value, out_.Constant(Attribute::None())}, value.type())
               : value);
  };
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string_view kind = KindOfItems(outputs[i].key());
    if (kind.empty()) define(outputs[i].key(), outputs[i], made.output(i));
    if (item_types[i].empty()) continue;
    const Node& unpack = out_.builder.Create(kListUnpack, {made.output(i)}, {}, item_types[i]);
    const std::vector<Field> items = outputs[i].Items();
    for (size_t k = 0; k < items.size(); ++k) define(kind, items[k], unpack.output(k));
  }
  return made;
}

void GraphReader::ReadOperator(Field node, std::string name, std::string_view overload) {
  const Signatures& signatures = Signatures::Of(out_.builder.context().registry());
  if (const std::string_view renamed = NewName(kSizeOperators, name); !renamed.empty()) {
    CreateWithOutputs(node, OpName(renamed), ReadOperands(node, name, nullptr), false);
    return;
  }
  Values operands = ReadOperands(node, name, signatures.Find(OpName(name), overload));
  // `view_copy` is a copy of what `view` gives.
  const std::string view(absl::StripSuffix(name, "_copy"));
  const bool copies = view != name && name.starts_with("aten::") &&
                      !absl::EndsWith(overload, "out") &&
                      AliasingOf(signatures, OpName(view)) == Aliasing::kView;
  const std::string_view plain = NewName(kInternalOperators, name);
  name = CanonicalName(copies ? view : plain.empty() ? name : std::string(plain));
  if (autocasts_) CastAsAutocastDid(node, name, operands);
  Node& made = CreateWithOutputs(node, OpName(name), operands, copies);
  NoteWhetherView(node, made);
  if (made.Is("aten::squeeze") && made.num_inputs() == 1) RequireKeptAxes(made.input());
}

// Python may have branched on the rank that `squeeze()` gave, and never used the result.
void GraphReader::RequireKeptAxes(Value& squeezed) {
  const Type type = squeezed.type();
  for (int64_t axis = 0; type.has_rank() && axis < type.rank(); ++axis) {
    if (type.dim(axis).is_number()) continue;
    Value& size =
        out_.Make("aten::size", {squeezed, out_.Constant(axis)}, out_.Simple(TypeKind::kInt));
    out_.Require(out_.Make("aten::ne", {size, out_.Constant(1)}, out_.Simple(TypeKind::kBool)),
                 "no dynamic axis of size 1 before squeeze()");
  }
}

// The program holds no casts for it, but the type of the result tells which were made.
void GraphReader::CastAsAutocastDid(Field node, std::string_view name, Values& operands) {
  const std::vector<Field> outputs = node["outputs"].Items();
  if (outputs.empty() || outputs[0].Choice().key() != "as_tensor" || name.ends_with('_')) return;
  const Field meta = graph_["tensor_values"][outputs[0]["as_tensor"]["name"].Text()];
  const Dtype result = DtypeOf(meta["dtype"]);
  // A normalization takes float32 parameters beside half floats.
  const bool keeps_parameters = BitWidth(result.element) < 32 && absl::StrContains(name, "_norm");
  if (!IsFloat(result.element) || keeps_parameters || name == "aten::to") return;
  for (Value*& operand : operands) {
    const Type type = operand->type();
    if (!type.has_rank() || type.rank() == 0 || !IsFloat(type.element_type()) ||
        type.element_type() == result.element) {
      continue;
    }
    operand = &out_.Make("aten::to",
                         {operand, out_.Constant(result.number), out_.Constant(false),
                          out_.Constant(false), out_.Constant(Attribute::None())},
                         type.WithElementType(result.element));
  }
}

// As the strides of a trace do, those of the example tell whether it made a view.
void GraphReader::NoteWhetherView(Field node, Node& made) {
  const bool is_reshape =
      made.Is("aten::reshape") || made.Is("aten::flatten") || made.Is("aten::reshape_as");
  if ((!is_reshape && !made.Is("aten::contiguous")) || node["inputs"].Items().empty()) return;
  const Field self = node["inputs"].Items()[0]["arg"].Choice();
  const std::optional<std::string_view> name = NameIn(self.key(), self);
  const std::optional<Field> meta = name ? Find(*name).meta : std::nullopt;
  if (!meta || !meta->Find("strides")) return;
  Shape numbers[2];
  for (Shape& list : numbers) {
    for (const Field item : (*meta)[&list == numbers ? "sizes" : "strides"].Items()) {
      const std::optional<int64_t> example = Symbols::ExampleOf(item);
      if (!example) return;
      list.push_back(*example);
    }
  }
  if (numbers[0].size() != numbers[1].size()) return;
  const bool is_contiguous = IsContiguous(numbers[0], numbers[1]);
  const Attribute* format = made.num_inputs() > 1 ? made.input(1).constant() : nullptr;
  if (is_reshape ? is_contiguous : format != nullptr && *format == Attribute(0)) {
    made.Annotate(kMadeView, is_contiguous);
  }
}

void GraphReader::ReadPythonOperator(Field node, std::string_view name) {
  const Values operands = ReadOperands(node, "", nullptr);
  const std::vector<Field> outputs = node["outputs"].Items();
  const std::string_view op = NewName(kPythonOperators, name);
  const bool is_known = !op.empty() || (name == "pos" && operands.size() == 1) ||
                        (name == "sym_ite" && operands.size() == 3);
  if (!is_known || outputs.size() != 1) {
    CreateWithOutputs(node, OpName(absl::StrCat("python::", name)), operands, false);
    return;
  }
  const Field output = outputs[0].Choice();
  const Type type = TypeOf(output.key(), output);
  Value* result = nullptr;
  if (name == "pos") {
    result = operands[0];
  } else if (name == "sym_ite") {
    Node& choice = out_.builder.Create(kIf, {out_.Truth(*operands[0])}, {}, type);
    for (Value* side : {operands[1], operands[2]}) choice.AppendBlock().AppendResult(*side);
    result = &choice.output();
  } else if ((name == "pow" || name == "round") && type.kind() == TypeKind::kInt) {
    // In TorchScript these give a float.
    Value& real = out_.Make(OpName(op), operands, out_.Simple(TypeKind::kFloat));
    result = &out_.Make("aten::Int", {real}, type);
  } else {
    result = &out_.Make(OpName(op), operands, type);
  }
  Define(output.key(), output, *result);
}

bool GraphReader::ReadAssertion(Field node, std::string_view name) {
  // Element types are fixed, and ONNX has no devices or layouts.
  if (name == "_assert_tensor_metadata") return true;
  const bool is_range = name.starts_with("sym_constrain_range");
  if (!is_range && name != "_assert_scalar" && name != "_assert_async") return false;
  const std::vector<Field> inputs = node["inputs"].Items();
  if (inputs.empty()) Refuse("aten::", name, " lacks its first argument");
  Value& subject = ReadArgument(inputs[0]["arg"]);
  if (!is_range) {
    const std::optional<Field> text = inputs.back()["arg"].Find("as_string");
    std::string_view message = text ? text->Text() : "a tensor is true";
    if (absl::ConsumePrefix(&message, "Runtime assertion failed for expression ")) {
      message = message.substr(0, message.rfind(" on node "));
    }
    if (!HoldsForAnyData(subject)) out_.Require(out_.Truth(subject), message);
    return true;
  }
  const auto require = [&](const OpName& comparison, Value& bound) {
    out_.Require(out_.Make(comparison, {subject, bound}, out_.Simple(TypeKind::kBool)),
                 "a size that depends on data is in its range");
  };
  if (name.ends_with("for_size")) require("aten::ge", out_.Constant(0));
  for (const Field input : std::span(inputs).subspan(1)) {
    if (input["arg"].Find("as_none")) continue;
    require(input["name"].Text() == "min" ? "aten::ge" : "aten::le", ReadArgument(input["arg"]));
  }
  return true;
}

}  // namespace tenon::torch::exported
