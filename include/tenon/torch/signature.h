#pragma once

// The signatures of PyTorch's operators, in the form that PyTorch prints them:
//
//     aten::softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor
//
// As in TorchScript, a node has the operator's name without the overload, and an operand for each
// argument, in order. Its overload follows from the types of those.

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/ir/builder.h"
#include "tenon/pass/registry.h"

namespace tenon::torch {

/// An argument or a result of an operator.
struct Argument {
  /// What a value is. A dtype, a layout and a memory format are PyTorch's numbers for them.
  enum class Kind : uint8_t {
    kTensor,
    kScalar,  ///< Any number.
    kInt,
    kFloat,
    kBool,
    kString,
    kDtype,
    kLayout,
    kMemoryFormat,
    kDevice,  ///< A string, such as "cpu".
    kGenerator,
    kAny,    ///< `Any`, or a type variable.
    kOther,  ///< A dict, a tuple, a complex number or an object.
  };

  /// Empty for most results.
  std::string name;
  /// That of the items, for a list.
  Kind kind = Kind::kAny;
  /// `int[]`
  bool is_list = false;
  /// The 2 of `int[2]`, for which one number stands for that many. Otherwise 0.
  int64_t list_size = 0;
  /// `int?` and `int[]?`: it may be None.
  bool is_optional = false;
  /// `Tensor?[]`
  bool has_optional_items = false;
  /// The `a` of `Tensor(a)`. What has the same one may share memory.
  std::string alias;
  /// `Tensor(a!)`
  bool is_written = false;
  /// Null if it has none, and `Attribute::None()` for None.
  Attribute default_value;
};

/// One overload of an operator.
struct Signature {
  /// "aten::softmax"
  std::string name;
  /// "int". Empty for the one that PyTorch calls "default".
  std::string overload;
  /// Keyword arguments count like the others.
  std::vector<Argument> arguments;
  std::vector<Argument> results;
  /// It ends in `...`, and takes any further operands.
  bool is_variadic = false;

  /// Which operand the argument is.
  std::optional<size_t> Position(std::string_view argument) const;
  /// Whether it writes to any argument, as in-place and `out=` forms do.
  bool writes() const;
};

/// Reads a signature. A name without a domain is in `aten`.
absl::StatusOr<Signature> ParseSignature(std::string_view text);

/// The operand for an argument that was left out. Null if it has no default.
Value* BuildDefault(Builder& builder, const Argument& argument);

/// The signatures that a context knows: PyTorch's own, each parsed when it is first asked for, and
/// those that were added. They live as long as the context. Threads may share it.
class Signatures {
 public:
  /// The table of that registry, or of that node's context.
  static Signatures& Of(Registry& registry) { return registry.shared<Signatures>(); }
  static const Signatures& Of(const Node& node);

  /// Use `Of`.
  Signatures();
  ~Signatures();

  /// Adds an overload, or replaces the one of that name. Throws IrError if it does not parse.
  const Signature& Add(std::string_view text, Caller at = Caller::current());

  /// Empty for an unknown operator.
  std::vector<const Signature*> Overloads(const OpName& op) const;
  /// Null if there is none. "default" is the same as "".
  const Signature* Find(const OpName& op, std::string_view overload) const;
  /// The overload that the operands fit best. Older versions of PyTorch have fewer arguments, so
  /// the last may be missing. Null if each overload has too few, or takes no tensor where one is.
  const Signature* Resolve(const Node& node) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tenon::torch
