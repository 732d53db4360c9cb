// RNN, GRU and LSTM with their default activations.

#include <algorithm>
#include <numeric>

#include "lib/onnx/kernels/numbers.h"

namespace tenon::onnx::kernels {
namespace {

using Vector = std::vector<double>;

// The parameters of one direction.
struct Cell {
  // The share of the input, and of a hidden state, in one unit of a gate, each with its bias.
  double FromInput(int64_t gate, int64_t unit, const double* x) const {
    const int64_t row = gate * units + unit;
    return std::inner_product(x, x + features, input_weights + row * features, biases[row]);
  }
  double FromHidden(int64_t gate, int64_t unit, const Vector& hidden) const {
    const int64_t row = gate * units + unit;
    return std::inner_product(hidden.begin(), hidden.end(), hidden_weights + row * units,
                              biases[gates * units + row]);
  }
  double Gate(int64_t gate, int64_t unit, const double* x, const Vector& hidden) const {
    return FromInput(gate, unit, x) + FromHidden(gate, unit, hidden);
  }

  int64_t gates;
  int64_t units;
  int64_t features;
  const double* input_weights;
  const double* hidden_weights;
  const double* biases;
  const double* peepholes;
  bool linear_before_reset;
};

// Each returns the next hidden state.
using Step = Vector (*)(const Cell& cell, const double* x, const Vector& hidden, double* memory);

Vector RnnStep(const Cell& cell, const double* x, const Vector& hidden, double*) {
  Vector next(cell.units);
  for (int64_t u = 0; u < cell.units; ++u) next[u] = std::tanh(cell.Gate(0, u, x, hidden));
  return next;
}

Vector GruStep(const Cell& cell, const double* x, const Vector& hidden, double*) {
  Vector reset(cell.units);
  Vector masked(cell.units);
  for (int64_t u = 0; u < cell.units; ++u) {
    reset[u] = Sigmoid(cell.Gate(1, u, x, hidden));
    masked[u] = reset[u] * hidden[u];
  }
  Vector next(cell.units);
  for (int64_t u = 0; u < cell.units; ++u) {
    const double recalled = cell.linear_before_reset ? reset[u] * cell.FromHidden(2, u, hidden)
                                                     : cell.FromHidden(2, u, masked);
    next[u] = std::lerp(std::tanh(cell.FromInput(2, u, x) + recalled), hidden[u],
                        Sigmoid(cell.Gate(0, u, x, hidden)));
  }
  return next;
}

Vector LstmStep(const Cell& cell, const double* x, const Vector& hidden, double* memory) {
  constexpr int64_t kInput = 0, kOutput = 1, kForget = 2, kCandidate = 3;
  Vector next(cell.units);
  for (int64_t u = 0; u < cell.units; ++u) {
    const auto opening = [&](int64_t gate) {
      return Sigmoid(cell.Gate(gate, u, x, hidden) +
                     cell.peepholes[gate * cell.units + u] * memory[u]);
    };
    memory[u] = opening(kForget) * memory[u] +
                opening(kInput) * std::tanh(cell.Gate(kCandidate, u, x, hidden));
    next[u] = opening(kOutput) * std::tanh(memory[u]);
  }
  return next;
}

// Zeros if it is absent.
Vector ReadOperand(const Call& call, size_t index, const Shape& shape) {
  if (call.optional_input(index) == nullptr) return Vector(Product(shape));
  Require(call.matching_input(index).shape() == shape);
  return ReadFinite(call.input(index));
}

void Recur(Call& call, int64_t gates, Step step) {
  if (call.Find("activations") != nullptr || call.Find("clip") != nullptr ||
      call.Flag("input_forget")) {
    Decline("no kernel for these attributes");
  }
  const std::string_view direction = call.String("direction", "forward");
  Require(direction == "forward" || direction == "reverse" || direction == "bidirectional");
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const bool batch_first = call.Flag("layout");
  const Tensor& input = call.input();
  Require(input.rank() == 3 && input.size() > 0 && call.input(1).size() > 0 &&
          call.input(2).rank() == 3);
  const int64_t steps = input.shape()[batch_first ? 1 : 0];
  const int64_t batch = input.shape()[batch_first ? 0 : 1];
  const int64_t features = input.shape()[2];
  const int64_t units = call.input(2).shape()[2];
  const int64_t rows = gates * units;
  Require(call.Int("hidden_size", units) == units);

  const ElementType type = input.element_type();
  Result<double> all(
      call, type,
      batch_first ? Shape{batch, steps, directions, units} : Shape{steps, directions, batch, units},
      gates * (features + units));
  const Shape state_shape =
      batch_first ? Shape{batch, directions, units} : Shape{directions, batch, units};
  const Vector x = ReadFinite(input);
  const Vector w = ReadOperand(call, 1, {directions, rows, features});
  const Vector r = ReadOperand(call, 2, {directions, rows, units});
  const Vector biases = ReadOperand(call, 3, {directions, 2 * rows});
  const Shape lengths = call.Ints("sequence_lens", 4).value_or(Shape(batch, steps));
  Vector hiddens = ReadOperand(call, 5, state_shape);
  Vector memories = ReadOperand(call, 6, state_shape);
  const Vector peepholes = ReadOperand(call, 7, {directions, 3 * units});
  Require(std::ssize(lengths) == batch);

  for (int64_t d = 0; d < directions; ++d) {
    const Cell cell{gates,
                    units,
                    features,
                    &w[d * rows * features],
                    &r[d * rows * units],
                    &biases[d * 2 * rows],
                    &peepholes[d * 3 * units],
                    call.Flag("linear_before_reset")};
    for (int64_t b = 0; b < batch; ++b) {
      Require(lengths[b] >= 0 && lengths[b] <= steps);
      if (lengths[b] == 0) DeclineDisputed("the state after an empty sequence");
      const int64_t state = (batch_first ? b * directions + d : d * batch + b) * units;
      Vector hidden(hiddens.begin() + state, hiddens.begin() + state + units);
      for (int64_t i = 0; i < lengths[b]; ++i) {
        const int64_t t = d == 1 || direction == "reverse" ? lengths[b] - 1 - i : i;
        hidden = step(cell, &x[(batch_first ? b * steps + t : t * batch + b) * features], hidden,
                      &memories[state]);
        const int64_t to =
            batch_first ? (b * steps + t) * directions + d : (t * directions + d) * batch + b;
        std::ranges::copy(hidden, &all[to * units]);
      }
      std::ranges::copy(hidden, &hiddens[state]);
    }
  }
  call.SetOutput(all.Finish());
  for (size_t output = 1; output < call.num_outputs(); ++output) {
    call.SpendOn(type, state_shape);
    call.SetOutput(output, Write(type, state_shape, output == 1 ? hiddens : memories));
  }
}

constexpr Kernel kRecurrentKernels[] = {
    {"GRU", [](Call& call) { Recur(call, 3, GruStep); }},
    {"LSTM", [](Call& call) { Recur(call, 4, LstmStep); }},
    {"RNN", [](Call& call) { Recur(call, 1, RnnStep); }},
};

}  // namespace

Kernels RecurrentKernels() { return kRecurrentKernels; }

}  // namespace tenon::onnx::kernels
