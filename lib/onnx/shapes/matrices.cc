// Matrix products, and the operators that are built on them.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>

#include "lib/onnx/shapes/helpers.h"
#include "tenon/onnx/ops.h"

namespace tenon::onnx::shapes {
namespace {

using enum ElementType;

Type InputType(const Node& node, size_t index) {
  const Value* value = node.optional_input(index);
  return value != nullptr ? value->type() : Type();
}

void FailProduct(const Node& node, Inference& inference, size_t right, std::string_view why) {
  inference
      .Fail(absl::StrCat(node.name().name(), " cannot multiply ", ToString(inference.input(0)),
                         " by ", ToString(inference.input(right)), ": ", why))
      .About(node.input())
      .About(node.input(right));
}

bool CheckInnerSizes(const Node& node, Inference& inference, size_t right, Dim a, Dim b) {
  RequireEqual(inference, a, b);
  if (!Conflict(a, b)) return true;
  FailProduct(node, inference, right,
              absl::StrCat("the inner sizes ", ToString(a), " and ", ToString(b), " differ"));
  return false;
}

void Multiply(const Node& node, Inference& inference, size_t right, ElementType element) {
  const Type a = inference.input(0);
  const Type b = inference.input(right);
  if (!a.has_rank() || !b.has_rank()) return SetUnranked(inference, 0, element);
  SetTensorOrUnranked(inference, 0, element,
                      MultipliedSizes(node, inference, a.dims(), b.dims(), right));
}

ElementType EitherElementType(const Inference& inference) {
  const ElementType first = inference.input(0).element_type();
  return first != kUnknown ? first : inference.input(1).element_type();
}

void MatMul(const Node& node, Inference& inference) {
  Multiply(node, inference, 1, EitherElementType(inference));
}
void MatMulInteger(const Node& node, Inference& inference) { Multiply(node, inference, 1, kInt32); }
void QLinearMatMul(const Node& node, Inference& inference) {
  Multiply(node, inference, 3, inference.input(7).element_type());
}
Dim MatMulWork(const Node& node) {
  return node.output().type().num_elements() * DimOrUnknown(InputType(node, 0), -1);
}

Dim GemmSize(const Node& node, size_t operand, int64_t axis) {
  const bool is_transposed = node.IntOr(operand == 0 ? "transA" : "transB", 0) != 0;
  return DimOrUnknown(InputType(node, operand), is_transposed ? 1 - axis : axis);
}

void Gemm(const Node& node, Inference& inference) {
  // ONNX Runtime takes a vector for a row, unless it sees both ranks as it loads the model.
  if (inference.input(0).has_rank() && inference.input(0).rank() == 1 &&
      !inference.input(1).has_rank()) {
    return SetTensor(inference, 0, EitherElementType(inference), Dims(2));
  }
  if (!CheckRank(node, inference, 0, 2) || !CheckRank(node, inference, 1, 2) ||
      !CheckInnerSizes(node, inference, 1, GemmSize(node, 0, 1), GemmSize(node, 1, 0))) {
    return;
  }
  const Dims dims{GemmSize(node, 0, 0), GemmSize(node, 1, 1)};
  const Type bias = inference.input(2);
  const auto clashes = [&](int64_t axis) {
    const Dim size = DimOrUnknown(bias, axis - 2);
    return size != 1 && Conflict(size, dims[axis]);
  };
  if (bias.has_rank() && (bias.rank() > 2 || clashes(0) || clashes(1))) {
    inference
        .Fail(absl::StrCat("Gemm's bias ", ToString(bias), " does not broadcast to its product ",
                           Describe(dims)))
        .About(node.input(2));
    return;
  }
  SetTensor(inference, 0, EitherElementType(inference), dims);
}
Dim GemmWork(const Node& node) {
  return GemmSize(node, 0, 0) * Unify(GemmSize(node, 0, 1), GemmSize(node, 1, 0)) *
         GemmSize(node, 1, 1);
}

// The sizes that an Einsum's equation gives its labels.
class Equation {
 public:
  // Nothing if an operand has no rank; otherwise `problem()` says whether the equation fits.
  static std::optional<Equation> Of(const Node& node) {
    std::string text(node.StringOr("equation", ""));
    std::erase(text, ' ');
    const size_t arrow = text.find("->");
    const std::vector<std::string> terms = absl::StrSplit(text.substr(0, arrow), ',');
    Equation equation;
    if (terms.size() != node.num_inputs()) {
      equation.problem_ =
          absl::StrCat("it has ", terms.size(), " terms for ", node.num_inputs(), " inputs");
      return equation;
    }
    for (size_t i = 0; i < terms.size(); ++i) {
      if (!InputType(node, i).has_rank()) return std::nullopt;
      equation.Bind(terms[i], InputType(node, i));
    }
    equation.ReadOutput(arrow != std::string::npos ? text.substr(arrow + 2)
                                                   : equation.ImplicitOutput());
    return equation;
  }

  const std::string& problem() const { return problem_; }
  const Dims& output() const { return output_; }
  Dim Volume() const {
    Dim volume = Product(ellipsis_);
    for (const Label& label : labels_) volume = volume * label.size;
    return volume;
  }

 private:
  static constexpr std::string_view kEllipsis = "...";
  struct Label {
    Dim size = 1;
    int uses = 0;
  };

  Label& LabelOf(char letter) { return labels_[static_cast<unsigned char>(letter) % 128]; }

  void Bind(std::string term, Type type) {
    const size_t dots = term.find(kEllipsis);
    if (dots != std::string::npos) term.erase(dots, kEllipsis.size());
    const int64_t hidden = type.rank() - std::ssize(term);
    if (hidden < 0 || (hidden > 0 && dots == std::string::npos)) {
      problem_ = absl::StrCat("'", term, "' does not fit ", ToString(type));
      return;
    }
    if (hidden > 0 && BroadcastInto(ellipsis_, type.dims().subspan(dots, hidden))) {
      problem_ = absl::StrCat("the '...' of ", ToString(type), " does not broadcast");
    }
    for (size_t i = 0; i < term.size(); ++i) {
      Label& label = LabelOf(term[i]);
      Dims size{label.size};
      const Dim own = type.dim(i < dots ? i : i + hidden);
      if (BroadcastInto(size, Dims{own})) {
        problem_ = absl::StrCat("'", term.substr(i, 1), "' is both ", ToString(label.size), " and ",
                                ToString(own));
      }
      label = {size.front(), label.uses + 1};
    }
  }

  std::string ImplicitOutput() const {
    std::string term(kEllipsis);
    for (size_t letter = 0; letter < labels_.size(); ++letter) {
      if (labels_[letter].uses == 1) term.push_back(static_cast<char>(letter));
    }
    return term;
  }

  void ReadOutput(std::string_view term) {
    while (!term.empty() && problem_.empty()) {
      if (term.starts_with(kEllipsis)) {
        output_.insert(output_.end(), ellipsis_.begin(), ellipsis_.end());
        term.remove_prefix(kEllipsis.size());
        continue;
      }
      const Label& label = LabelOf(term.front());
      if (label.uses == 0) problem_ = absl::StrCat("no input has '", term.substr(0, 1), "'");
      output_.push_back(label.size);
      term.remove_prefix(1);
    }
  }

  std::array<Label, 128> labels_;
  Dims ellipsis_;
  Dims output_;
  std::string problem_;
};

void Einsum(const Node& node, Inference& inference) {
  const std::optional<Equation> equation = Equation::Of(node);
  if (!equation) return SetUnranked(inference, 0, EitherElementType(inference));
  if (!equation->problem().empty()) {
    inference.Fail(absl::StrCat("Einsum's equation '", node.StringOr("equation", ""),
                                "' is wrong: ", equation->problem()));
    return;
  }
  SetTensor(inference, 0, EitherElementType(inference), equation->output());
}
Dim EinsumWork(const Node& node) {
  if (node.num_inputs() < 2) return 0;
  const std::optional<Equation> equation = Equation::Of(node);
  return equation && equation->problem().empty() ? equation->Volume() : Dim();
}

void Dft(const Node& node, Inference& inference) {
  if (PassUnranked(inference)) return;
  const Type data = inference.input(0);
  const std::optional<bool> is_onesided = Flag(node, "onesided", false);
  const bool is_inverse = node.IntOr("inverse", 0) != 0;
  const Dim given = node.optional_input(2) != nullptr
                        ? ScalarOperand(inference, 2)
                        : Dim(node.IntOr("axis", Since(node, 20) ? -2 : 1));
  if (data.rank() < 3) return SetUnranked(inference, 0, data.element_type());
  const auto axis = given.is_number() ? NormalizeAxis(given.number(), data.rank()) : std::nullopt;
  Dims dims(data.rank());
  if (axis && *axis < data.rank() - 1) {
    dims = DimsOf(data);
    const Dim length =
        node.optional_input(1) != nullptr ? ScalarOperand(inference, 1) : dims[*axis];
    // Versions of the standard and of the runtime differ on a one-sided inverse.
    const bool is_agreed = is_onesided && !(*is_onesided && is_inverse);
    dims[*axis] = !is_agreed || length.upper_bound() < 0 ? Dim()
                  : *is_onesided                         ? FloorDiv(length, 2) + 1
                                                         : length;
    dims.back() = is_agreed ? 2 : Dim();
  }
  SetTensor(inference, 0, data.element_type(), dims);
}

// RNN, GRU and LSTM.
void Recurrent(const Node& node, Inference& inference) {
  for (size_t operand = 0; operand < 3; ++operand) {
    if (!CheckRank(node, inference, operand, 3)) return;
  }
  const Type data = inference.input(0);
  if (!CheckInnerSizes(node, inference, 1, DimOrUnknown(data, 2),
                       DimOrUnknown(inference.input(1), 2))) {
    return;
  }
  const bool batch_first = node.IntOr("layout", 0) != 0;
  const Dim steps = DimOrUnknown(data, batch_first ? 1 : 0);
  const Dim batch = DimOrUnknown(data, batch_first ? 0 : 1);
  const Dim directions = node.StringOr("direction", "") == "bidirectional" ? 2 : 1;
  const int64_t stated = node.IntOr("hidden_size", 0);
  const Dim hidden = stated > 0 ? stated : DimOrUnknown(inference.input(2), 2);
  const ElementType element = EitherElementType(inference);
  SetTensor(inference, 0, element,
            batch_first ? Dims{batch, steps, directions, hidden}
                        : Dims{steps, directions, batch, hidden});
  for (size_t i = 1; i < node.num_outputs(); ++i) {
    SetTensor(inference, i, element,
              batch_first ? Dims{batch, directions, hidden} : Dims{directions, batch, hidden});
  }
}
Dim RecurrentWork(const Node& node) {
  const Type data = InputType(node, 0);
  return DimOrUnknown(data, 0) * DimOrUnknown(data, 1) *
         (InputType(node, 1).num_elements() + InputType(node, 2).num_elements());
}

// The sizes of an Attention, whose operands are [batch, heads, length, width] or
// [batch, length, heads * width].
struct AttentionSizes {
  explicit AttentionSizes(const Node& node) {
    const auto unpack = [&](size_t operand, std::string_view heads_name) -> std::array<Dim, 3> {
      const Type type = InputType(node, operand);
      if (type.has_rank() && type.rank() == 4) return {type.dim(1), type.dim(2), type.dim(3)};
      const int64_t count = node.IntOr(heads_name, 0);
      if (!type.has_rank() || type.rank() != 3 || count <= 0) return {};
      return {count, type.dim(1), FloorDiv(type.dim(2), count)};
    };
    const std::array<Dim, 3> q = unpack(0, "q_num_heads");
    const std::array<Dim, 3> k = unpack(1, "kv_num_heads");
    batch = DimOrUnknown(InputType(node, 0), 0);
    heads = q[0];
    queries = q[1];
    key_heads = k[0];
    keys = node.optional_input(4) != nullptr ? k[1] + DimOrUnknown(InputType(node, 4), 2) : k[1];
    key_width = q[2];
    value_width = unpack(2, "kv_num_heads")[2];
  }
  Dim batch, heads, queries, key_heads, keys, key_width, value_width;
};

void Attention(const Node& node, Inference& inference) {
  const Type query = inference.input(0);
  const ElementType element = query.element_type();
  const AttentionSizes s(node);
  if (!PassUnranked(inference)) {
    if (query.rank() != 3 && !CheckRank(node, inference, 0, 4)) return;
    SetTensor(inference, 0, element,
              query.rank() == 3 ? Dims{s.batch, s.queries, s.heads * s.value_width}
                                : Dims{s.batch, s.heads, s.queries, s.value_width});
  }
  if (node.num_outputs() < 2) return;
  SetTensor(inference, 1, element, Dims{s.batch, s.key_heads, s.keys, s.key_width});
  SetTensor(inference, 2, inference.input(2).element_type(),
            Dims{s.batch, s.key_heads, s.keys, s.value_width});
  SetTensor(inference, 3, element, Dims{s.batch, s.heads, s.queries, s.keys});
}
Dim AttentionWork(const Node& node) {
  const AttentionSizes s(node);
  return s.batch * s.heads * s.queries * s.keys * (s.key_width + s.value_width);
}

// Its operands are [batch, length, heads * width].
void LinearAttention(const Node& node, Inference& inference) {
  const Type query = inference.input(0);
  const Dim batch = DimOrUnknown(query, 0);
  const Dim key_heads = node.IntOr("kv_num_heads", 0);
  const Dim key_width = FloorDiv(DimOrUnknown(inference.input(1), 2), key_heads);
  const Dim value_width = FloorDiv(DimOrUnknown(inference.input(2), 2), key_heads);
  SetTensor(inference, 0, query.element_type(),
            Dims{batch, DimOrUnknown(query, 1), value_width * node.IntOr("q_num_heads", 0)});
  SetTensor(inference, 1, inference.input(node.optional_input(3) != nullptr ? 3 : 0).element_type(),
            Dims{batch, key_heads, key_width, value_width});
}

constexpr ShapeRule kMatrixRules[] = {
    {"MatMul", MatMul, MatMulWork},
    {"MatMulInteger", MatMulInteger, MatMulWork},
    {"QLinearMatMul", QLinearMatMul, MatMulWork},
    {"Gemm", Gemm, GemmWork},
    {"Einsum", Einsum, EinsumWork},
    {"DFT", Dft},
    {"RNN", Recurrent, RecurrentWork},
    {"GRU", Recurrent, RecurrentWork},
    {"LSTM", Recurrent, RecurrentWork},
    {"Attention", Attention, AttentionWork},
    {"LinearAttention", LinearAttention},
};

}  // namespace

std::optional<Dims> MultipliedSizes(const Node& node, Inference& inference, std::span<const Dim> a,
                                    std::span<const Dim> b, size_t b_at) {
  if (a.empty() || b.empty()) {
    FailProduct(node, inference, b_at, "an operand has rank 0");
    return std::nullopt;
  }
  const auto batch = [](std::span<const Dim> sizes) {
    return sizes.first(std::max<size_t>(sizes.size(), 2) - 2);
  };
  const Dim rows_of_b = b[batch(b).size()];
  if (!CheckInnerSizes(node, inference, b_at, a.back(), rows_of_b)) return std::nullopt;
  Dims dims(batch(a).begin(), batch(a).end());
  if (BroadcastInto(dims, batch(b))) {
    FailProduct(node, inference, b_at, "the batch sizes do not broadcast");
    return std::nullopt;
  }
  // Where the inner size is 0, ONNX Runtime may keep the batch of the left operand.
  if (a.size() >= b.size() && !std::ranges::equal(dims, batch(a)) &&
      !inference.IsPositive(Unify(a.back(), rows_of_b))) {
    std::ranges::transform(dims, batch(a), dims.begin(),
                           [](Dim both, Dim left) { return both == left ? both : Dim(); });
  }
  if (a.size() > 1) dims.push_back(a[a.size() - 2]);
  if (b.size() > 1) dims.push_back(b.back());
  return dims;
}

std::span<const ShapeRule> MatrixRules() { return kMatrixRules; }

}  // namespace tenon::onnx::shapes
