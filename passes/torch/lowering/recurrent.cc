// LSTM, GRU and plain recurrent layers, and their cells.

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

struct Kind {
  OpName op;
  // For each of ONNX's gates, its place in PyTorch's weights.
  Shape gates;
  std::string activation;
};

Kind KindOf(std::string_view name) {
  if (name == "lstm") return {kLSTM, {0, 3, 1, 2}};
  if (name == "gru") return {kGRU, {1, 0, 2}};
  return {kRNN, {0}, name == "rnn_relu" ? "Relu" : "Tanh"};
}

Expr InOnnxOrder(const Expr& weight, const Kind& kind) {
  const Exprs gates = SplitEvenly(weight, 0, std::ssize(kind.gates));
  Exprs ordered;
  for (const int64_t gate : kind.gates) ordered.push_back(gates[gate]);
  return Concat(ordered).Unsqueeze({0});
}

// A packed sequence has a row for each place of a [time, batch] grid that is in use.
class Packing {
 public:
  static Packing OfBatchSizes(const Expr& sizes) {
    return Packing(Less(sizes.Select(0, 0).Iota(), sizes.Unsqueeze({1})));
  }
  static Packing OfLengths(const Expr& lengths) {
    return Packing(Less(lengths.Select(0, 0).Iota().Unsqueeze({1}), lengths));
  }

  Expr BatchSizes() const { return used_.Cast(kInt64).Reduce(kReduceSum, {1}, false); }
  Expr Lengths() const { return used_.Cast(kInt64).Reduce(kReduceSum, {0}, false); }
  Expr Pack(const Expr& padded) const { return padded.Op(kGatherND, {places_}); }
  Expr Pad(const Expr& rows, const Expr& value, const Expr& least_steps = {}) const {
    Exprs shape = rows.Sizes();
    Require(!shape.empty(), "its data has no rows");
    shape[0] = used_.Size(1);
    shape.insert(shape.begin(), least_steps ? Maximum(used_.Size(0), least_steps) : used_.Size(0));
    return value.Fill(Concat(shape)).Op(kScatterND, {places_, rows});
  }

 private:
  explicit Packing(const Expr& used) : used_(used), places_(used.Op(kNonZero).Transpose({1, 0})) {}

  Expr used_;
  Expr places_;
};

Exprs Layers(Call& c) {
  const auto packing = c.Takes("batch_sizes")
                           ? std::optional(Packing::OfBatchSizes(c["batch_sizes"]))
                           : std::nullopt;
  const bool has_biases = c.Bool("has_biases");
  const bool is_batch_first = c.Bool("batch_first");
  Require(!c.Bool("train") || c.Float("dropout") == 0,
          "the model is in training mode; call eval() first");
  const Kind kind = KindOf(c.name());
  const Exprs states = c.IsList("hx") ? c.Items("hx") : Exprs{c["hx"]};
  const Exprs weights = c.Items("params");
  const int64_t directions = c.Bool("bidirectional") ? 2 : 1;
  const int64_t each = has_biases ? 4 : 2;
  const int64_t layers = c.Int("num_layers");
  Require(layers > 0 && std::ssize(weights) / each / directions == layers &&
              std::ssize(weights) % (each * directions) == 0,
          "projections are not supported");
  const int64_t hidden = weights[1].static_size(1);

  Expr x = is_batch_first ? c["input|data"].Transpose({1, 0, 2}) : c["input|data"];
  if (packing) x = packing->Pad(x, x.Like(0));
  const Expr lengths = packing ? packing->Lengths().Cast(kInt32) : Expr();
  std::vector<Exprs> last(states.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    const auto both_ways = [&](int64_t which) {
      Exprs parts;
      for (int64_t way = 0; way < directions; ++way) {
        parts.push_back(InOnnxOrder(weights[(layer * directions + way) * each + which], kind));
      }
      return Concat(parts);
    };
    Exprs operands = {both_ways(0), both_ways(1),
                      has_biases ? Concat({both_ways(2), both_ways(3)}, 1) : Expr(), lengths};
    for (const Expr& state : states)
      operands.push_back(state.Slice(0, layer * directions, (layer + 1) * directions));
    const Exprs results = x.MultiOp(
        kind.op, operands,
        {{"activations", kind.op == kRNN ? std::vector(directions, kind.activation) : Attribute()},
         {"direction", directions == 2 ? "bidirectional" : "forward"},
         {"hidden_size", hidden},
         {"linear_before_reset", kind.op == kGRU ? 1 : Attribute()}},
        1 + states.size());
    x = directions == 1
            ? results[0].Squeeze({1})
            : results[0].Transpose({0, 2, 1, 3}).Op(kReshape, {x.Ints({0, 0, 2 * hidden})});
    for (size_t i = 0; i < states.size(); ++i) last[i].push_back(results[i + 1]);
  }
  if (packing) x = packing->Pack(x);
  Exprs outputs = {is_batch_first ? x.Transpose({1, 0, 2}) : x};
  for (const Exprs& state : last) outputs.push_back(Concat(state));
  return outputs;
}

Expr FromInput(Call& c) { return Linear(c["input"], c["w_ih"], c.Optional("b_ih")); }
Expr FromState(Call& c, const Expr& state) { return Linear(state, c["w_hh"], c.Optional("b_hh")); }

Exprs LstmCell(Call& c) {
  const Exprs state = c.Items("hx");
  Require(state.size() == 2, "its state must be two tensors");
  const Exprs gates = SplitEvenly(FromInput(c) + FromState(c, state[0]), -1, 4);
  const Expr cell = gates[1].Op(kSigmoid) * state[1] + gates[0].Op(kSigmoid) * gates[2].Op(kTanh);
  return {gates[3].Op(kSigmoid) * cell.Op(kTanh), cell};
}

Expr GruCell(Call& c) {
  const Exprs input = SplitEvenly(FromInput(c), -1, 3);
  const Exprs state = SplitEvenly(FromState(c, c["hx"]), -1, 3);
  const Expr fresh = (input[2] + (input[0] + state[0]).Op(kSigmoid) * state[2]).Op(kTanh);
  return fresh + (input[1] + state[1]).Op(kSigmoid) * (c["hx"] - fresh);
}

}  // namespace

void AddRecurrent(Lowerings& table) {
  table.Add("lstm gru rnn_tanh rnn_relu", Layers);
  table.Add("_pack_padded_sequence", [](Call& c) -> Exprs {
    const Packing packing = Packing::OfLengths(c.As("lengths", kInt64));
    return {packing.Pack(c.Bool("batch_first") ? c["input"].SwapAxes(0, 1) : c["input"]),
            packing.BatchSizes()};
  });
  table.Add("_pad_packed_sequence", [](Call& c) -> Exprs {
    const Packing packing = Packing::OfBatchSizes(c["batch_sizes"]);
    const Expr padded =
        packing.Pad(c["data"], c.As("padding_value", c["data"].element()), c["total_length"]);
    return {c.Bool("batch_first") ? padded.SwapAxes(0, 1) : padded, packing.Lengths()};
  });
  table.Add("lstm_cell", LstmCell);
  table.Add("gru_cell", GruCell);
  table.Add("rnn_tanh_cell rnn_relu_cell", [](Call& c) {
    return (FromInput(c) + FromState(c, c["hx"])).Op(c.name() == "rnn_tanh_cell" ? kTanh : kRelu);
  });
}

}  // namespace tenon::torch
