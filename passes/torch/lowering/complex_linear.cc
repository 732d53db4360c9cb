// Operators that are linear in their complex operands. The lowering for real numbers serves them,
// once for each part, or for each product of parts.

#include <algorithm>
#include <bit>

#include "passes/torch/lowering/complex.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

using ArgumentNames = std::initializer_list<std::string_view>;

// Each doubles the number of real products.
constexpr int kMaxComplexFactors = 6;

// A number stays a number, and a list a list.
Value& PartOfOperand(Builder& builder, Value& value, bool is_imaginary) {
  if (IsNone(value) || (!is_imaginary && !HoldsComplex(value))) return value;
  if (IsList(value.type())) {
    const Node* list = value.ProducedBy(kListConstruct);
    Require(list != nullptr, "the length of a complex list must be known before run time");
    std::vector<Value*> items = list->inputs().ToVector();
    for (Value*& item : items) item = &PartOfOperand(builder, *item, is_imaginary);
    return MakeContainer(builder, kListConstruct, items, {});
  }
  const Complex z = PartsOf(builder, value);
  const Expr part = is_imaginary ? z.ImOrZeros() : z.re;
  return IsPythonNumber(value) ? FromOnnx(part, builder.context().SimpleType(TypeKind::kFloat))
                               : *part.value();
}

// Null if the overload has no such argument, or it is None.
Value* OperandNamed(const Call& c, std::string_view name) {
  const std::optional<size_t> position = c.signature().Position(name);
  return position && c.Has(*position) ? &c.Raw(*position) : nullptr;
}

void RequireRealOperand(const Call& c, size_t position) {
  if (!HoldsComplex(c.node().input(position))) return;
  Refuse("its argument ", Named(c.Declared(position).name), " must not be complex");
}

Type TypeOfPart(Type whole) {
  if (IsList(whole)) return whole.context().ListType(TypeOfPart(whole.part(0)));
  return whole.is_tensor() ? whole.WithElementType(PartType(whole.element_type())) : whole;
}

// The operator on one part of each of `data`. Of `other` it reads only the shape or the type.
Expr LowerPart(const Call& c, ArgumentNames data, bool is_imaginary) {
  std::vector<Value*> operands = c.node().inputs().ToVector();
  for (size_t i = 0; i < operands.size(); ++i) {
    const std::string& name = c.Declared(i).name;
    const bool is_data = std::ranges::count(data, name) != 0;
    if (is_data || name == "other") {
      operands[i] = &PartOfOperand(c.builder(), *operands[i], is_data && is_imaginary);
    } else if (name == "dtype" && c.Has(i) && IsComplex(DtypeOfNumber(c.Int(i)))) {
      operands[i] = &MakeConstant(c.builder(), DtypeNumber(PartType(DtypeOfNumber(c.Int(i)))));
    } else {
      RequireRealOperand(c, i);
    }
  }
  return LowerAgain(c, operands, TypeOfPart(c.output_type()));
}

// Unless a dtype is given, the result has the type of `model`. Without either it is promoted.
bool GivesComplex(const Call& c, std::string_view model) {
  if (const Value* dtype = OperandNamed(c, "dtype")) {
    return IsComplex(DtypeOfNumber(ConstantInt(*dtype).value_or(-1)));
  }
  const Value* operand = OperandNamed(c, model);
  return operand == nullptr || HoldsComplex(*operand);
}

Expr ByParts(const Call& c, ArgumentNames data, std::string_view model) {
  const Expr re = LowerPart(c, data, false);
  if (GivesComplex(c, model)) return FromParts({re, LowerPart(c, data, true)});
  return re.is_bool() ? re | LowerPart(c, data, true) : re;
}

Expr KeepingType(Call& c) {
  Require(OperandNamed(c, "reduce") == nullptr,
          "its reduction is not supported for complex numbers");
  return ByParts(c, {"self", "input", "src", "source", "value", "values", "fill_value"}, "self");
}

// For an operator that gives a list: the pieces of a tensor, or an item for each of a list.
Expr PiecesByParts(Call& c) {
  const std::string_view data = c.Declared(0).name;
  const Node* re = LowerPart(c, {data}, false).value()->ProducedBy(kListConstruct);
  const Node* im = LowerPart(c, {data}, true).value()->ProducedBy(kListConstruct);
  Require(re != nullptr && im != nullptr && re->num_inputs() == im->num_inputs(),
          "the length of a complex list must be known before run time");
  const Node* given = c.Raw(0).ProducedBy(kListConstruct);
  Exprs items;
  for (size_t i = 0; i < re->num_inputs(); ++i) {
    const Complex item{{c.builder(), re->input(i)}, {c.builder(), im->input(i)}};
    items.push_back(given == nullptr || HoldsComplex(given->input(i)) ? FromParts(item) : item.re);
  }
  return c.List(items);
}

// A sum of products of its tensors, to which it may add one more.
class ComplexProduct {
 public:
  explicit ComplexProduct(const Call& c) : c_(c) {
    const bool adds_self = c.signature().Position("beta").has_value();
    addend_ = c.signature().Position(adds_self ? "self" : "bias");
    for (size_t i = 0; i < c.node().num_inputs(); ++i) {
      if (c.Declared(i).kind != Argument::Kind::kTensor) RequireRealOperand(c, i);
    }
  }

  // Bit k of a term says which part of the k-th complex factor it takes.
  Expr Lower() {
    Complex sum{Term(0), {}};
    Require(factors_ > 0 && factors_ <= kMaxComplexFactors, "it needs 1 to 6 complex factors");
    for (uint32_t term = 1; term < 1U << factors_; ++term) {
      const int power_of_i = std::popcount(term);
      const bool is_conjugated = c_.name() == "vdot" && term % 2 == 1;
      const bool is_negative = (power_of_i % 4 >= 2) != is_conjugated;
      Expr& part = power_of_i % 2 == 0 ? sum.re : sum.im;
      const Expr product = Term(term);
      if (part) {
        part = is_negative ? part - product : part + product;
      } else {
        part = is_negative ? product.Op(kNeg) : product;
      }
    }
    return FromParts(sum);
  }

 private:
  Expr Term(uint32_t term) {
    factors_ = 0;
    std::vector<Value*> operands = c_.node().inputs().ToVector();
    for (size_t i = 0; i < operands.size(); ++i) {
      operands[i] = i == addend_ ? &Addend(i, term) : &Factor(*operands[i], term);
    }
    return LowerAgain(c_, operands, TypeOfPart(c_.output_type()));
  }

  Value& Factor(Value& value, uint32_t term) {
    if (!HoldsComplex(value)) return value;
    if (const Node* list = value.ProducedBy(kListConstruct)) {
      std::vector<Value*> items = list->inputs().ToVector();
      for (Value*& item : items) item = &Factor(*item, term);
      return MakeContainer(c_.builder(), kListConstruct, items, {});
    }
    const int bit = std::min(factors_++, kMaxComplexFactors);
    const Complex z = PartsOf(c_.builder(), value);
    return *((term >> bit) % 2 == 1 ? z.im : z.re).value();
  }

  // Its parts go into the first real term and the first imaginary one.
  Value& Addend(size_t position, uint32_t term) const {
    if (term < 2) return PartOfOperand(c_.builder(), c_.Raw(position), term == 1);
    if (c_.Declared(position).is_optional) return MakeConstant(c_.builder(), Attribute::None());
    return *PartsOf(c_, position).re.Like(0).value();
  }

  const Call& c_;
  std::optional<size_t> addend_;
  int factors_ = 0;
};

}  // namespace

void AddComplexLinear(Lowerings& table) {
  table.Add(
      "alias broadcast_to clone constant_pad_nd contiguous copy cpu cuda cumsum detach diag "
      "diag_embed diagonal dropout expand expand_as fft_fftshift fft_ifftshift fill flatten flip "
      "fliplr flipud full full_like gather index index_add index_copy index_fill index_put "
      "_index_put_impl index_select lift_fresh masked_fill masked_scatter masked_select mean "
      "movedim mT narrow new_full numpy_T pad permute pixel_shuffle pixel_unshuffle prim::data "
      "ravel reflection_pad1d reflection_pad2d reflection_pad3d repeat repeat_interleave "
      "replication_pad1d replication_pad2d replication_pad3d reshape reshape_as resolve_conj "
      "resolve_neg roll rot90 scatter scatter_add select select_scatter slice slice_scatter "
      "squeeze sum t take take_along_dim tile _to_copy trace transpose tril triu unflatten unfold "
      "_unsafe_view unsqueeze view view_as zero",
      KeepingType);
  table.Add("cat column_stack diff dstack hstack stack vstack where", [](Call& c) {
    return ByParts(c, {"self", "other", "tensors", "prepend", "append"}, "");
  });
  table.Add("as_tensor embedding scalar_tensor tensor tenon::after",
            [](Call& c) { return ByParts(c, {c.Declared(0).name}, ""); });
  table.Add("to type_as", [](Call& c) {
    return ByParts(c, {"self"}, OperandNamed(c, "other") != nullptr ? "other" : "self");
  });
  table.Add("mH matrix_H", [](Call& c) {
    return FromParts(
        Complex{LowerPart(c, {"self"}, false), LowerPart(c, {"self"}, true)}.Conjugate());
  });
  table.Add(
      "broadcast_tensors chunk meshgrid split split_with_sizes tensor_split unbind unsafe_chunk "
      "unsafe_split tenon::check",
      PiecesByParts);

  table.Add("dim len numel prim::shape _shape_as_tensor size",
            [](Call& c) { return LowerPart(c, {c.Declared(0).name}, false); });
  table.Add(
      "empty empty_like empty_permuted empty_strided eye new_empty new_ones new_zeros ones "
      "ones_like zeros zeros_like",
      [](Call& c) {
        const Expr re = LowerPart(c, {"self"}, false);
        return GivesComplex(c, "self") ? FromParts({re, {}}) : re;
      });

  table.Add(
      "addmm addmv baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d "
      "conv_transpose3d _convolution convolution cross dot einsum inner linalg_cross linear matmul "
      "mm mv outer tensordot vdot",
      [](Call& c) { return ComplexProduct(c).Lower(); });
}

}  // namespace tenon::torch
