#include "tenon/torch/lowerings.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_split.h>

namespace tenon::torch {

Exprs Lowering::operator()(Call& call) const {
  const absl::Cleanup restore = [&call, outer = std::exchange(call.lowering_, this)] {
    call.lowering_ = outer;
  };
  if (in_float32_) call.ComputeInFloat32();
  const Node& node = call.node();
  const auto* one = std::get_if<0>(&function_);
  Require(one == nullptr || node.num_outputs() == 1, "it must have one output");
  Exprs results = one != nullptr ? Exprs{(*one)(call)} : std::get<1>(function_)(call);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i] && call.IsUsed(i) && node.output(i).type().is_tensor()) {
      results[i] = call.Narrowed(results[i]);
    }
  }
  return results;
}

std::vector<std::string> Lowering::names() const {
  std::vector<std::string> names = absl::StrSplit(names_, ' ', absl::SkipEmpty());
  for (std::string& name : names) {
    if (name.find("::") == std::string::npos) name.insert(0, "aten::");
  }
  return names;
}

Lowerings& Lowerings::Of(Registry& registry) {
  auto& table = registry.shared<Lowerings>();
  if (table.signatures_ == nullptr) table.signatures_ = &Signatures::Of(registry);
  return table;
}

Lowering& Lowerings::Insert(std::string_view names, Lowering::Function function, Caller at) {
  std::string stored(names);
  if (names.find('(') != std::string_view::npos) {
    const Signature& signature = signatures_->Add(names, at);
    stored = absl::StrCat(signature.name, ".",
                          signature.overload.empty() ? "default" : signature.overload);
  }
  const std::scoped_lock lock(mutex_);
  return all_.emplace_back(std::move(stored), std::move(function), at);
}

const Lowering* Lowerings::Find(const Signature& overload) const {
  const std::string name = overload.overload.empty() ? "default" : overload.overload;
  return Find(overload.name, &name);
}

const Lowering* Lowerings::Find(const OpName& op) const { return Find(ToString(op), nullptr); }

const Lowering* Lowerings::Find(std::string_view name, const std::string* overload) const {
  const std::scoped_lock lock(mutex_);
  for (; indexed_ < all_.size(); ++indexed_) {
    for (const std::string& full : all_[indexed_].names()) {
      const std::pair<std::string, std::string> parts = absl::StrSplit(full, '.');
      by_name_.emplace(parts.first, std::pair(parts.second, &all_[indexed_]));
    }
  }
  const Lowering* newest = nullptr;
  for (auto [entry, end] = by_name_.equal_range(name); entry != end; ++entry) {
    const auto& [only, lowering] = entry->second;
    if (overload == nullptr || only.empty() || only == *overload) newest = lowering;
  }
  return newest;
}

}  // namespace tenon::torch
