#include "lib/onnx/io/names.h"

#include <array>
#include <utility>

#include "lib/onnx/io/copies.h"
#include "lib/onnx/io/refusal.h"
#include "tenon/text/text.h"

namespace tenon::onnx {

std::string_view NameSet::Fresh(std::string_view base) {
  size_t& suffix = last_suffix_[base];
  std::string& name = made_.emplace_back();
  if (taken_.is_large() && suffix > NameTable::kLookahead) {
    taken_.Prefetch(std::string_view(absl::StrCat(base, "_", suffix + NameTable::kLookahead)));
  }
  do {
    name = absl::StrCat(base, "_", ++suffix);
  } while (!Claim(name));
  return name;
}

std::string_view ValueNames::Of(const Value* value) const {
  if (value == nullptr || value->is_absent()) return {};
  const std::string_view name = names_[value->id()];
  if (name.empty()) Refuse(ToString(*value), " is used where it is not defined");
  return name;
}

std::vector<std::string_view> ValueNames::NamePorts(const Graph& graph) {
  // A function's ports go by position, so there a clash only costs a name.
  for (const Value& argument : graph.arguments()) {
    const std::string& name = graph.input_ports()[argument.index()].name;
    if (set_.Claim(name)) {
      names_[argument.id()] = name;
    } else if (!name.empty() && graph.is_main()) {
      Refuse("two inputs are named ", Named(name));
    }
  }
  std::vector<std::string_view> results(graph.num_results());
  absl::flat_hash_map<std::string_view, const Value*> outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string& name = graph.output_ports()[i].name;
    const Value& value = graph.result(i);
    const bool is_first = outputs.try_emplace(name, &value).second;
    if (set_.Claim(name)) {
      results[i] = name;
      if (CanBeResult(graph, value, i) && names_[value.id()].empty()) names_[value.id()] = name;
    } else if (!name.empty() && graph.is_main()) {
      if (is_first ? names_[value.id()] != name : outputs[name] != &value) {
        Refuse("the output ", Named(name), " has the name of another input or output");
      }
      results[i] = name;
    }
  }
  return results;
}

void ValueNames::NameValues(const Block& block, absl::FunctionRef<void(const Node&)> visit) {
  // All who can keep their name do so before any name is made up. Each waits its turn in a short
  // queue while its place in the table is fetched.
  constexpr size_t kManyValues = 100'000;
  std::vector<const Value*> unnamed;
  std::array<std::pair<const Value*, NameTable::Key>, NameTable::kLookahead> queue;
  size_t count = 0;
  const auto advance = [&](const Value* newcomer, NameTable::Key wish) {
    const auto [value, name] = std::exchange(queue[count++ % queue.size()], {newcomer, wish});
    if (value == nullptr) return;
    // A block this large likely has most of the module's values, which saves growing step by step.
    if (count == kManyValues && block.owner() == nullptr) set_.table().Reserve(names_.size() / 2);
    if (name.size > 0 && set_.table().Insert(name).second) {
      names_[value->id()] = name.name();
    } else {
      unnamed.push_back(value);
    }
  };
  const auto add = [&](const Value& value) {
    if (value.is_absent() || !names_[value.id()].empty()) return;
    const NameTable::Key name = value.name();
    set_.table().Prefetch(name);
    advance(&value, name);
  };
  for (const Value& argument : block.arguments()) add(argument);
  for (const Node& node : block.nodes()) {
    for (const Value& output : node.outputs()) add(output);
    visit(node);
  }
  const size_t waiting = std::min(count, queue.size());
  if (count < queue.size()) count = 0;
  for (size_t i = 0; i < waiting; ++i) advance(nullptr, {});
  for (const Value* value : unnamed) {
    std::string_view base = value->name();
    if (base.empty())
      base = value->producer() != nullptr ? value->producer()->name().name() : "input";
    names_[value->id()] = Fresh(base);
  }
}

std::vector<std::string_view> ValueNames::Enter(const Block& block,
                                                absl::FunctionRef<void(const Node&)> visit) {
  scope_starts_.push_back(set_.table().size());
  std::vector<std::string_view> results = block.owner() == nullptr
                                              ? NamePorts(block.graph())
                                              : std::vector<std::string_view>(block.num_results());
  NameValues(block, visit);
  absl::flat_hash_set<std::string_view> returned(results.begin(), results.end());
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].empty()) continue;
    const Value& value = block.result(i);
    const std::string_view own = Of(&value);
    const bool is_direct = CanBeResult(block, value, i) && !IsHoisted(value);
    results[i] = is_direct && returned.insert(own).second ? own : Fresh(own);
  }
  return results;
}

void ValueNames::Hoist(const Value& value) {
  const std::string_view name = value.name();
  names_[value.id()] = set_.Claim(name) ? name : Fresh(name.empty() ? "constant" : name);
  hoisted_.insert(&value);
}

void ValueNames::Leave() {
  if (scope_starts_.size() == 1) {
    set_ = {};
  } else {
    set_.table().Truncate(scope_starts_.back());
  }
  scope_starts_.pop_back();
}

void SizeNames::ReserveSymbols(Type type) {
  for (const Type part : type.parts()) ReserveSymbols(part);
  if (!type.has_rank()) return;
  for (const Dim dim : type.dims()) set_.Claim(dim.symbol());
}

std::string_view SizeNames::Of(Dim expression) {
  if (names_.empty()) {
    const auto reserve = [&](const Value& value) {
      ReserveSymbols(value.type());
      ReserveSymbols(value.declared_type());
    };
    for (const Graph* graph : module_.graphs()) {
      for (const Port& port : graph->input_ports()) ReserveSymbols(port.type);
      for (const Port& port : graph->output_ports()) ReserveSymbols(port.type);
      for (const Value& argument : graph->arguments()) reserve(argument);
      for (const Node& node : graph->Walk()) {
        for (const Value& output : node.outputs()) reserve(output);
        for (const Block& block : node.children()) {
          for (const Value& argument : block.arguments()) reserve(argument);
        }
      }
    }
  }
  const auto [entry, is_new] = names_.try_emplace(ToString(expression));
  if (is_new) {
    const std::string_view text = texts_.emplace_back(entry->first);
    entry->second = set_.Claim(text) ? text : set_.Fresh(text);
  }
  return entry->second;
}

}  // namespace tenon::onnx
