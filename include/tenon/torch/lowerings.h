#pragma once

// How PyTorch's operators become ONNX:
//
//     torch::Lowerings& table = torch::Lowerings::Of(registry);
//     table.Add("silu", [](torch::Call& c) { return c["self"] * c["self"].Op("Sigmoid"); });
//     table.Add("mine::scale(Tensor x, float by=2.) -> Tensor",
//               [](torch::Call& c) { return c["x"] * c.Float("by"); });

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "tenon/pass/registry.h"
#include "tenon/torch/call.h"

namespace tenon::torch {

/// A function that builds the results of one or more operators. It calls Refuse or Require for
/// what it cannot do, and all that it built is then taken back.
class Lowering {
 public:
  /// Gives the only result, or each. One that is not used may be absent.
  using Function = std::variant<std::function<Expr(Call&)>, std::function<Exprs(Call&)>>;

  /// Use Lowerings::Add.
  Lowering(std::string names, Function function, Caller at)
      : names_(std::move(names)), function_(std::move(function)), where_(at) {}

  /// Two calls may give different results. That goes without saying if it takes a Generator.
  Lowering& Random() {
    is_random_ = true;
    return *this;
  }

  /// Runs it. A lowering that replaces another can hand a call on in this way.
  Exprs operator()(Call& call) const;

  /// Each with its domain, and with its overload if it was added for one.
  std::vector<std::string> names() const;
  /// As it was added.
  Caller where() const { return where_; }
  bool is_random() const { return is_random_; }

 private:
  friend class Lowerings;

  std::string names_;
  Function function_;
  Caller where_;
  bool in_float32_ = false;
  bool is_random_ = false;
};

/// The lowerings of a context. Add to them after torch::Register, and before a model is read.
class Lowerings {
 public:
  /// The table of that registry.
  static Lowerings& Of(Registry& registry);

  /// `names` is the signature of a custom operator, or names that are separated by spaces:
  /// "relu", "prim::abs", or "add.Scalar" for that overload alone. Without a domain they are in
  /// `aten`. `lower` takes a `Call&`, and returns an Expr or Exprs. It replaces what they had, and
  /// serves their in-place forms too.
  template <class Function>
  Lowering& Add(std::string_view names, Function lower, Caller at = Caller::current()) {
    using Result = std::invoke_result_t<Function&, Call&>;
    // Lambdas that capture nothing then share one instantiation of std::function.
    using Plain = Result (*)(Call&);
    using Stored = std::conditional_t<std::is_convertible_v<Function, Plain>, Plain, Function>;
    return Insert(names, std::function<Result(Call&)>(Stored(std::move(lower))), at);
  }
  /// The same for a formula of several steps, which half floats would round or overflow at each.
  /// See Call::ComputeInFloat32.
  template <class Function>
  Lowering& AddInFloat32(std::string_view names, Function lower, Caller at = Caller::current()) {
    Lowering& lowering = Add(names, std::move(lower), at);
    lowering.in_float32_ = true;
    return lowering;
  }

  /// The newest for that overload, or null. It stays valid when it is replaced.
  const Lowering* Find(const Signature& overload) const;
  /// The newest for any overload, or null.
  const Lowering* Find(const OpName& op) const;
  /// Oldest first, with those that were replaced.
  const std::deque<Lowering>& all() const { return all_; }

 private:
  Lowering& Insert(std::string_view names, Lowering::Function function, Caller at);
  const Lowering* Find(std::string_view name, const std::string* overload) const;

  Signatures* signatures_ = nullptr;
  std::deque<Lowering> all_;
  // Names are indexed when one is first looked up, which most runs never do.
  mutable std::mutex mutex_;
  mutable size_t indexed_ = 0;
  mutable std::multimap<std::string, std::pair<std::string, const Lowering*>, std::less<>> by_name_;
};

}  // namespace tenon::torch
