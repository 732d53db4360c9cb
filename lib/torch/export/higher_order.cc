// The operators that take graphs. Those that only wrap one are inlined, and the others become
// prim::If and prim::Loop.

#include "lib/torch/export/graph_reader.h"
#include "tenon/support/refusal.h"
#include "tenon/torch/dialect.h"

namespace tenon::torch::exported {
namespace {

struct HigherOrderOperator {
  std::string_view name;
  // The least number of arguments.
  size_t arguments;
  // For a wrapper: which argument is the graph, and from which on they are the graph's own.
  std::optional<std::pair<size_t, size_t>> wraps;
};

constexpr HigherOrderOperator kHigherOrderOperators[] = {
    {"cond", 4, {}},
    {"while_loop", 4, {}},
    {"scan", 4, {}},
    {"map_impl", 3, {}},
    {"wrap_with_set_grad_enabled", 2, {{1, 2}}},
    {"wrap_with_autocast", 5, {{4, 5}}},
    {"wrap", 1, {{0, 1}}},
    {"tag_activation_checkpoint", 1, {{0, 1}}},
    {"strict_mode", 2, {{0, 1}}},
    {"hints_wrapper", 2, {{0, 1}}},
    {"invoke_subgraph", 2, {{0, 2}}}};

// Sizes may differ between branches and between trips.
Type WithRankOnly(Type type) {
  return type.has_rank() ? type.WithDims(std::vector<Dim>(type.rank())) : type;
}

Values Joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// A prim::Loop with its body's arguments, and no results yet.
Node& StartLoop(BlockWriter& out, Value& trips, Value& goes, const Values& initial) {
  std::vector<Type> types;
  for (const Value* value : initial) types.push_back(WithRankOnly(value->type()));
  Node& loop = out.builder.Create(kLoop, Joined({&trips, &goes}, initial), {}, types);
  Block& body = loop.AppendBlock();
  body.AppendArgument(out.Simple(TypeKind::kInt));
  for (const Type type : types) body.AppendArgument(type);
  return loop;
}

Values CarriedIn(const Block& body) {
  const Values arguments = body.arguments().ToVector();
  return {arguments.begin() + 1, arguments.end()};
}

void RequireCount(std::string_view what, size_t count, size_t wanted) {
  if (count != wanted)
    Refuse("the program is damaged: ", what, " gives ", count, " values, not ", wanted);
}

}  // namespace

Values GraphReader::Call(Field graph, const Values& inputs, BlockWriter& out, bool autocasts) {
  GraphReader inner(state_, graph["as_graph"]["graph"], out, depth_ + 1);
  inner.autocasts_ = autocasts;
  return inner.Read(inputs);
}

// (pred, true_fn, false_fn, operands)
Values GraphReader::ReadCond(std::span<const Field> arguments) {
  const Values operands = ReadItems(arguments[3]);
  Value& condition = out_.Truth(ReadArgument(arguments[0]));
  Node& choice = out_.builder.Create(kIf, {condition}, {}, std::vector<Type>());
  for (const Field branch : arguments.subspan(1, 2)) {
    Block& block = choice.AppendBlock();
    BlockWriter inside(block);
    for (Value* result : Call(branch, operands, inside, autocasts_)) {
      block.AppendResult(inside.Checked(*result));
    }
  }
  RequireCount("a branch", choice.child(1).num_results(), choice.child(0).num_results());
  for (size_t i = 0; i < choice.child(0).num_results(); ++i) {
    choice.AppendOutput(
        WithRankOnly(Join(choice.child(0).result(i).type(), choice.child(1).result(i).type())));
  }
  return choice.outputs().ToVector();
}

// (cond_fn, body_fn, carried, shared)
Values GraphReader::ReadWhileLoop(std::span<const Field> arguments) {
  const Values initial = ReadItems(arguments[2]);
  const Values shared = ReadItems(arguments[3]);
  const auto goes_on = [&](const Values& carried, BlockWriter& out) -> Value& {
    const Values answer = Call(arguments[0], Joined(carried, shared), out, autocasts_);
    RequireCount("a loop's condition", answer.size(), 1);
    return out.Truth(*answer[0]);
  };
  Value& starts = goes_on(initial, out_);
  const Node& loop = StartLoop(out_, out_.Constant(INT64_MAX), starts, initial);
  Block& body = loop.child();
  BlockWriter inside(body);
  const Values next = Call(arguments[1], Joined(CarriedIn(body), shared), inside, autocasts_);
  RequireCount("a loop's body", next.size(), initial.size());
  body.AppendResult(inside.Checked(goes_on(next, inside)));
  for (Value* value : next) body.AppendResult(*value);
  return loop.outputs().ToVector();
}

// The graph takes what is carried, a slice of each scanned tensor, and what is shared. It gives
// what is carried next, and then values that are stacked.
Values GraphReader::ReadScan(Field graph, const Values& initial, const Values& scanned,
                             const Values& shared) {
  const auto has_no_axis = [](const Value* x) {
    return !x->type().has_rank() || x->type().rank() == 0;
  };
  if (scanned.empty() || std::ranges::any_of(scanned, has_no_axis)) {
    Refuse("the program is damaged: a scan has no axis to run along");
  }
  Context& context = out_.builder.context();
  Value& zero = out_.Constant(0);
  Value& trips = out_.Make("aten::size", {scanned[0], zero}, out_.Simple(TypeKind::kInt));
  Value& always = out_.Constant(true);
  Node& loop = StartLoop(out_, trips, always, initial);
  Block& body = loop.child();
  BlockWriter inside(body);
  Values inputs = CarriedIn(body);
  for (Value* whole : scanned) {
    const Type slice = whole->type().WithDims(whole->type().dims().subspan(1));
    inputs.push_back(&inside.Make("aten::select", {whole, zero, body.argument(0)}, slice));
  }
  const Values next = Call(graph, Joined(inputs, shared), inside, autocasts_);
  RequireCount("a scan's body", std::min(next.size(), initial.size()), initial.size());
  body.AppendResult(always);
  Values results = loop.outputs().ToVector();
  for (size_t i = 0; i < next.size(); ++i) {
    Value& value = inside.Checked(*next[i]);
    if (i < initial.size()) {
      body.AppendResult(value);
    } else if (!value.type().has_rank()) {
      results.push_back(&out_.Constant(Attribute::None()));
    } else {
      const Type item = WithRankOnly(value.type());
      const Type list = context.ListType(item);
      loop.AppendInput(Builder::Before(loop).Create(kListConstruct, {}, {}, list).output());
      Value& so_far = body.AppendArgument(list);
      body.AppendResult(inside.Make("aten::add", {so_far, inside.List({&value}, item)}, list));
      const Type stacked = item.WithDims(std::vector<Dim>(item.rank() + 1));
      results.push_back(&out_.Make("aten::stack", {loop.AppendOutput(list), zero}, stacked));
    }
  }
  return results;
}

void GraphReader::ReadHigherOrder(Field node, std::string_view name) {
  std::vector<Field> arguments;
  for (const Field input : node["inputs"].Items()) {
    const bool is_value = !input["arg"].Find("as_string_to_argument");
    if (is_value && input["name"].Text().empty()) arguments.push_back(input["arg"]);
  }
  const auto* known = std::ranges::find(kHigherOrderOperators, name, &HigherOrderOperator::name);
  if (known == std::end(kHigherOrderOperators)) {
    // The conversion reports it, with all else that it cannot do.
    Values operands;
    for (const Field argument : arguments) {
      if (!argument.Find("as_graph")) operands.push_back(&ReadArgument(argument));
    }
    CreateWithOutputs(node, OpName(absl::StrCat("higher_order::", name)), operands, false);
    return;
  }
  if (arguments.size() < known->arguments) {
    Refuse("the program is damaged: ", name, " has too few arguments");
  }
  Values results;
  if (known->wraps) {
    Values inputs;
    for (const Field argument : std::span(arguments).subspan(known->wraps->second)) {
      std::ranges::copy(ReadItems(argument), std::back_inserter(inputs));
    }
    const bool autocasts =
        name == "wrap_with_autocast" ? arguments[2]["as_bool"].Bool() : autocasts_;
    results = Call(arguments[known->wraps->first], inputs, out_, autocasts);
  } else if (name == "cond") {
    results = ReadCond(arguments);
  } else if (name == "while_loop") {
    results = ReadWhileLoop(arguments);
  } else {
    const size_t scanned = name == "scan" ? 2 : 1;
    const Values initial = name == "scan" ? ReadItems(arguments[1]) : Values();
    const Values wholes = ReadItems(arguments[scanned]);
    results = ReadScan(arguments[0], initial, wholes, ReadItems(arguments[scanned + 1]));
  }

  std::vector<std::pair<std::string_view, Field>> outputs;
  for (const Field output : node["outputs"].Items()) {
    const Field choice = output.Choice();
    const std::string_view kind = KindOfItems(choice.key());
    if (kind.empty()) outputs.emplace_back(choice.key(), choice);
    for (const Field item : kind.empty() ? std::vector<Field>() : choice.Items()) {
      outputs.emplace_back(kind, item);
    }
  }
  // A wrapper of a graph that gives nothing has the output None.
  if (results.empty() && outputs.size() == 1 && outputs[0].first == "as_none") return;
  RequireCount(name, results.size(), outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i)
    Define(outputs[i].first, outputs[i].second, *results[i]);
}

}  // namespace tenon::torch::exported
