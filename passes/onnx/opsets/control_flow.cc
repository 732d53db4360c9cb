// Operators with blocks.

#include <algorithm>

#include "passes/onnx/opsets/change.h"

namespace tenon::onnx::opsets {
namespace {

// In opset 8, all operands of a Scan have a batch axis. An outer Scan runs over that.
Exprs ScanOverBatch(Change& c) {
  if (c[0]) Refuse("since opset 9, a Scan takes no sequence_lens");
  Exprs inputs = c.operands();
  inputs.erase(inputs.begin());
  std::vector<Type> samples;
  for (const Expr& input : inputs) {
    const Type type = input.type();
    samples.push_back(input.has_rank() && input.rank() > 0 ? type.WithDims(type.dims().subspan(1))
                                                           : type);
  }
  const Attribute directions = c.Has("directions") ? c.IntsOr("directions", {}) : Attribute();
  return c.EmitLoop(kScan, inputs, {{"num_scan_inputs", std::ssize(inputs)}}, samples,
                    c.node().num_outputs(), [&](const Exprs& sample) {
                      return c.Rebuild(sample,
                                       {{"directions", {}}, {"scan_input_directions", directions}});
                    });
}

// Moves axis `from` of `x` to `to`.
Expr MoveAxis(const Expr& x, int64_t from, int64_t to) {
  if (from == to) return x;
  Shape order = Span(0, x.rank());
  order.erase(order.begin() + x.Axis(from));
  order.insert(order.begin() + x.Axis(to), from);
  return x.Transpose(order);
}

Exprs ScanWithBatch(Change& c) {
  const auto scanned = static_cast<size_t>(c.IntOr("num_scan_inputs", 1));
  const size_t states = c.node().num_inputs() - scanned;
  const size_t stacked = c.node().num_outputs() - states;
  const Shape input_axes = c.IntsOr("scan_input_axes", Shape(scanned));
  const Shape output_axes = c.IntsOr("scan_output_axes", Shape(stacked));
  const Shape output_directions = c.IntsOr("scan_output_directions", Shape(stacked));
  Exprs inputs = {Expr()};
  for (size_t i = 0; i < states + scanned; ++i) {
    inputs.push_back(
        (i < states ? c[i] : MoveAxis(c[i], input_axes.at(i - states), 0)).Unsqueeze({0}));
  }
  Exprs results =
      c.Rebuild(inputs, {{"directions", c.IntsOr("scan_input_directions", Shape(scanned))},
                         {"scan_input_axes", {}},
                         {"scan_input_directions", {}},
                         {"scan_output_axes", {}},
                         {"scan_output_directions", {}}});
  for (size_t i = 0; i < results.size(); ++i) {
    Expr& y = results[i];
    y = y.Squeeze({0});
    if (i < states) continue;
    y = MoveAxis(output_directions.at(i - states) != 0 ? y.Reversed(0) : y, 0,
                 output_axes.at(i - states));
  }
  return results;
}

Exprs IfSameShapes(Change& c) {
  const Node& node = c.node();
  for (size_t i = 0; i < node.num_outputs(); ++i) {
    const Type a = node.child(0).result(i).type();
    const Type b = node.child(1).result(i).type();
    // A runtime holds both branches to a size that it knows of one.
    const auto is_alike = [](Dim x, Dim y) { return x == y || (!x.is_number() && !y.is_number()); };
    if (Agree(a, b) && a.has_rank() == b.has_rank() &&
        (!a.has_rank() || std::ranges::equal(a.dims(), b.dims(), is_alike))) {
      continue;
    }
    Refuse("before opset 11, both branches must give the same shapes");
  }
  return {};
}

// Before opset 11, a Loop must carry at least one value.
Exprs LoopCarriesOne(Change& c) {
  if (c.node().num_inputs() > 2) return {};
  Block& body = c.node().child();
  const Expr spare = c.Constant(Tensor::Scalar(0.0F));
  const Exprs results =
      c.EmitLoop(kLoop, {c[0], c[1], spare}, {},
                 {body.argument(0).type(), body.argument(1).type(), spare.type()},
                 c.node().num_outputs() + 1, [&](const Exprs& given) {
                   for (const size_t i : {0, 1})
                     given[i].value()->SetDeclaredType(body.argument(i).declared_type());
                   Exprs next = c.Adopt(body, given);
                   next.insert(next.begin() + 1, given[2]);
                   return next;
                 });
  return {results.begin() + 1, results.end()};
}

Exprs SequenceMapAsLoop(Change& c) {
  Block& body = c.node().child();
  const Expr count = c[0].Op(kSequenceLength);
  const Expr yes = c.Constant(Tensor::Scalar(true));
  Exprs inputs = {count, yes};
  for (Value* result : body.results()) {
    const auto element = static_cast<int64_t>(Expr(c, result).element());
    inputs.push_back(c.Emit(kSequenceEmpty, {}, {{"dtype", element}})[0]);
  }
  std::vector<Type> arguments(inputs.size());
  std::ranges::transform(inputs, arguments.begin(), &Expr::type);
  return c.EmitLoop(kLoop, inputs, {}, arguments, body.num_results(), [&](const Exprs& given) {
    Exprs items = c.operands();
    for (Expr& item : items) {
      if (item.type().kind() == TypeKind::kList) item = item.Op(kSequenceAt, {given[0]});
    }
    Exprs next = {given[1]};
    for (const Expr& result : c.Adopt(body, items)) {
      next.push_back(given[next.size() + 1].Op(kSequenceInsert, {result}));
    }
    return next;
  });
}

}  // namespace

void AddControlFlowRules(RuleSet& rules) {
  AddRule(rules, "scan-over-batch", ScanOverBatch);
  AddRule(rules, "scan-with-batch", ScanWithBatch);
  AddRule(rules, "if-same-shapes", IfSameShapes);
  AddRule(rules, "loop-carries-one", LoopCarriesOne);
  AddRule(rules, "sequence-map-as-loop", SequenceMapAsLoop);
}

}  // namespace tenon::onnx::opsets
