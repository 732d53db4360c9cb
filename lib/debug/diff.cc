#include "tenon/debug/diff.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <ranges>

#include "lib/core/support/status_macros.h"
#include "lib/core/support/strings.h"
#include "lib/debug/observe.h"
#include "tenon/pass/census.h"
#include "tenon/text/text.h"

namespace tenon::debug {
namespace {

using Lines = std::vector<std::string>;

constexpr size_t kMaxChangedNodes = 10;
// An error below this share of the tolerance is rounding: what led to it did no harm.
constexpr double kHarmlessExcess = 0.05;

// Which value of one graph stands for each of another's, at any depth.
class Pairing {
 public:
  Pairing(const Graph& a, const Graph& b) {
    PairPorts(a.input_ports(), a.arguments().ToVector(), b.input_ports(), b.arguments().ToVector());
    PairPorts(a.output_ports(), a.results().ToVector(), b.output_ports(), b.results().ToVector());
    const auto in_b = UniqueNames(b);
    const auto in_a = UniqueNames(a);
    for (const Node& node : a.Walk()) {
      for (const Value& output : node.outputs()) {
        const auto found = in_b.find(output.name());
        if (found != in_b.end() && in_a.at(output.name()) != nullptr) Pair(&output, found->second);
      }
    }
    PairOperands(a);
  }

  // Null if it has no partner.
  const Value* operator()(const Value* value) const {
    const auto found = partners_.find(value);
    return found != partners_.end() ? found->second : nullptr;
  }
  bool IsTaken(const Value& value_of_b) const { return taken_.contains(&value_of_b); }

  // The node that computes the partner of one of `node`'s outputs.
  const Node* PartnerOf(const Node& node) const {
    for (const Value& output : node.outputs()) {
      if (const Value* partner = (*this)(&output)) return partner->producer();
    }
    return nullptr;
  }

 private:
  // Null for a name that repeats.
  static absl::flat_hash_map<std::string_view, const Value*> UniqueNames(const Graph& graph) {
    absl::flat_hash_map<std::string_view, const Value*> names = {{"", nullptr}};
    for (const Node& node : graph.Walk()) {
      for (const Value& output : node.outputs()) {
        const auto [entry, is_new] = names.emplace(output.name(), &output);
        if (!is_new) entry->second = nullptr;
      }
    }
    return names;
  }

  void Pair(const Value* a, const Value* b) {
    if (a == nullptr || b == nullptr) return;
    if (partners_.emplace(a, b).second) taken_.insert(b);
  }

  void PairPorts(std::span<const Port> ports_a, const std::vector<Value*>& a,
                 std::span<const Port> ports_b, const std::vector<Value*>& b) {
    absl::flat_hash_map<std::string_view, const Value*> by_name;
    for (size_t i = 0; i < b.size(); ++i) by_name.emplace(ports_b[i].name, b[i]);
    for (size_t i = 0; i < a.size(); ++i) Pair(a[i], by_name[ports_a[i].name]);
  }

  template <class Range>
  void PairInOrder(const Range& range_a, const Range& range_b) {
    const std::vector<Value*> a = range_a.ToVector();
    const std::vector<Value*> b = range_b.ToVector();
    for (size_t i = 0; i < a.size() && a.size() == b.size(); ++i) {
      if (a[i] != nullptr && b[i] != nullptr && !IsTaken(*b[i]) &&
          Agree(a[i]->type(), b[i]->type())) {
        Pair(a[i], b[i]);
      }
    }
  }

  // From the last node to the first, so that each pairing can lead to the next.
  void PairOperands(const Block& block) {
    for (const Node* node = block.last(); node != nullptr; node = node->previous()) {
      const Node* partner = PartnerOf(*node);
      if (partner == nullptr || !partner->Is(node->name())) continue;
      PairInOrder(node->outputs(), partner->outputs());
      PairInOrder(node->inputs(), partner->inputs());
      for (size_t i = 0; i < std::min(node->num_blocks(), partner->num_blocks()); ++i) {
        PairInOrder(node->child(i).arguments(), partner->child(i).arguments());
        PairInOrder(node->child(i).results(), partner->child(i).results());
        PairOperands(node->child(i));
      }
    }
  }

  absl::flat_hash_map<const Value*, const Value*> partners_;
  absl::flat_hash_set<const Value*> taken_;
};

void DiffPorts(std::string_view kind, std::span<const Port> a, std::span<const Port> b,
               Lines& lines) {
  const auto index = [](std::span<const Port> ports) {
    absl::flat_hash_map<std::string_view, const Port*> by_name;
    for (const Port& port : ports) by_name.emplace(port.name, &port);
    return by_name;
  };
  const auto in_a = index(a);
  const auto in_b = index(b);
  const auto add = [&](const Port& port, std::string_view what) {
    lines.push_back(absl::StrCat(kind, " '", Printable(port.name), "' ", what));
  };
  const size_t lines_before = lines.size();
  for (const Port& port : a) {
    if (!in_b.contains(port.name)) {
      add(port, "is only in the first");
      continue;
    }
    const Port& other = *in_b.at(port.name);
    if (port.type != other.type) {
      add(port, absl::StrCat("is ", ToString(port.type), ", then ", ToString(other.type)));
    }
    if (port.default_value != other.default_value) add(port, "has another default");
  }
  for (const Port& port : b) {
    if (!in_a.contains(port.name)) add(port, "is only in the second");
  }
  if (lines.size() == lines_before && !std::ranges::equal(a, b, {}, &Port::name, &Port::name)) {
    lines.push_back(absl::StrCat("the ", kind, "s are in another order"));
  }
}

bool ComputeAlike(const Node& a, const Node& b, const Pairing& partner) {
  if (a.def().role == Role::kConstant && a.num_outputs() == 1 && a.output().constant() != nullptr) {
    return b.num_outputs() == 1 && b.output().constant() != nullptr &&
           *a.output().constant() == *b.output().constant();
  }
  const auto is_in_b = [&](const NamedAttribute& attribute) {
    const Attribute* other = b.FindAttribute(attribute.name);
    return other != nullptr && *other == attribute.value;
  };
  return a.name() == b.name() && a.attributes().size() == b.attributes().size() &&
         std::ranges::all_of(a.attributes(), is_in_b) &&
         std::ranges::equal(
             a.inputs().ToVector(), b.inputs().ToVector(),
             [&](const Value* in_a, const Value* in_b) { return partner(in_a) == in_b; });
}

void DiffNodes(const Graph& a, const Graph& b, Lines& lines, size_t& changed) {
  const Pairing partner(a, b);
  for (const Node& node : a.Walk()) {
    const Node* other = partner.PartnerOf(node);
    if (other == nullptr || ComputeAlike(node, *other, partner)) continue;
    if (++changed > kMaxChangedNodes) continue;
    // Large tensors are printed without their data.
    if (node.def().role == Role::kConstant && FirstLine(node) == FirstLine(*other)) {
      lines.push_back(absl::StrCat("the constant ", ToString(node.output()), " has other data"));
      continue;
    }
    lines.push_back(absl::StrCat(NameOf(node), " changed:\n  - ", FirstLine(node), "\n  + ",
                                 FirstLine(*other)));
  }
}

}  // namespace

Lines DiffInterfaces(const Module& a, const Module& b) {
  Lines lines;
  DiffPorts("input", a.main().input_ports(), b.main().input_ports(), lines);
  DiffPorts("output", a.main().output_ports(), b.main().output_ports(), lines);
  for (const Opset& opset : a.main().opsets()) {
    const int64_t other = b.main().opset(opset.domain);
    if (other == opset.version || other == 0) continue;
    lines.push_back(
        absl::StrCat("opset ", Quote(opset.domain), " is ", opset.version, ", then ", other));
  }
  return lines;
}

Lines DiffOperators(const Module& a, const Module& b) {
  std::map<std::string, std::pair<int64_t, int64_t>> counts;
  for (const auto& [name, count] : TakeCensus(a).by_name) counts[name].first = count;
  for (const auto& [name, count] : TakeCensus(b).by_name) counts[name].second = count;
  Lines lines;
  for (const auto& [name, count] : counts) {
    if (count.first == count.second) continue;
    lines.push_back(absl::StrCat(Printable(name), ": ", count.first, ", then ", count.second));
  }
  size_t changed = 0;
  for (const Graph* graph : a.graphs()) {
    const Graph* other = graph->is_main() ? &b.main() : b.FindFunction(graph->name());
    if (other != nullptr) DiffNodes(*graph, *other, lines, changed);
  }
  if (changed > kMaxChangedNodes) {
    lines.push_back(absl::StrCat(Plural(changed - kMaxChangedNodes, "more node"), " changed"));
  }
  return lines;
}

absl::StatusOr<std::optional<ValueDifference>> FindFirstDifference(const Module& a, const Module& b,
                                                                   Executor& executor,
                                                                   const Values& inputs,
                                                                   const Tolerance& tolerance) {
  const Pairing partner(a.main(), b.main());
  const auto run = [&](Program& program) -> absl::StatusOr<Sample> {
    TENON_ASSIGN_OR_RETURN(Values outputs, program.Run(inputs));
    return Sample{inputs, std::move(outputs)};
  };
  TENON_ASSIGN_OR_RETURN(const auto in_a, Observe(a, executor, run, [&](const Value& value) {
                           return partner(&value) != nullptr;
                         }));
  TENON_ASSIGN_OR_RETURN(const auto in_b, Observe(b, executor, run, [&](const Value& value) {
                           return partner.IsTaken(value);
                         }));

  // Back from the outputs, and never through a value that agrees: a rewrite may change what comes
  // before such a value, as fusing a BatchNormalization changes the weights of a Conv.
  std::vector<bool> matters(a.value_id_limit());
  for (const Value* result : a.main().results()) matters[result->id()] = true;
  std::optional<ValueDifference> first;
  for (const Node* node = a.main().last(); node != nullptr; node = node->previous()) {
    bool leads_on = false;
    for (const Value& output : node->outputs()) {
      if (!matters[output.id()]) continue;
      const Value* other = partner(&output);
      if (other == nullptr || in_a[output.id()].is_null() || in_b[other->id()].is_null()) {
        leads_on = true;
        continue;
      }
      Comparison comparison = Compare(in_a[output.id()], in_b[other->id()], tolerance);
      leads_on |= comparison.excess > kHarmlessExcess;
      if (comparison.differs()) first = {&output, other, std::move(comparison)};
    }
    if (!leads_on) continue;
    for (const Value* read : ValuesRead(*node)) matters[read->id()] = true;
  }
  return first;
}

std::string DescribeDifference(const ValueDifference& difference) {
  const Node& node = *difference.in_a->producer();
  const Node* other = difference.in_b->producer();
  return absl::StrCat("the first value that differs is ", ToString(*difference.in_a), ", of ",
                      NameOf(node), ":\n  ", difference.comparison.description, "\n  - ",
                      FirstLine(node), "\n  + ",
                      other != nullptr ? FirstLine(*other) : ToString(*difference.in_b));
}

}  // namespace tenon::debug
