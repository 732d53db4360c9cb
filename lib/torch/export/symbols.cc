#include "lib/torch/export/symbols.h"

#include <absl/strings/ascii.h>

#include "tenon/support/refusal.h"

namespace tenon::torch::exported {
namespace {

// Relating two takes time in proportion to all.
constexpr size_t kMaxInputSymbols = 2000;

Dim WithSymbolAs(Dim size, std::string_view symbol, Dim value, Context& context) {
  return Substitute(
      size, [&](std::string_view name) { return name == symbol ? value : context.Symbol(name); });
}

bool IsInSymbolName(char c) { return absl::ascii_isalnum(c) || c == '_'; }

}  // namespace

std::string Symbols::Symbol::Description() const {
  if (!source || scale != 1 || offset != 0) return name;
  return source->axis ? absl::StrCat(source->label, ".shape[", *source->axis, "]") : source->label;
}

std::optional<size_t> Symbols::Find(std::string_view name) const {
  const auto found = by_name_.find(std::string(name));
  return found != by_name_.end() ? std::optional(found->second) : std::nullopt;
}

size_t Symbols::Add(std::string name) {
  while (!by_name_.try_emplace(name, symbols_.size()).second) name += '_';
  const Dim size = context_.Symbol(name);
  symbols_.push_back({.name = std::move(name), .size = size});
  return symbols_.size() - 1;
}

std::optional<Formula> Symbols::Parse(std::string_view text) {
  return ParseFormula(text, [&](std::span<const std::string> path) -> std::optional<Formula> {
    if (path.size() != 1 || path[0].empty() || !std::ranges::all_of(path[0], IsInSymbolName)) {
      return std::nullopt;
    }
    const std::optional<size_t> known = Find(path[0]);
    return Formula::Symbol(known ? *known : Add(path[0]));
  });
}

Dim Symbols::ToDim(const Formula& formula) const {
  return formula.ToDim([&](size_t symbol) { return symbols_[symbol].size; });
}

Formula Symbols::AddInputSize(Field size, const Source& source) {
  const Field choice = size.Choice();
  if (choice.key() == "as_int") return Formula::Int(choice.Int());
  if (symbols_.size() > kMaxInputSymbols) {
    Refuse("the inputs have more symbolic sizes than the limit of ", kMaxInputSymbols);
  }
  const std::optional<Formula> formula = Parse(choice["expr_str"].Text());
  const Dim stated = formula ? ToDim(*formula) : Dim();
  if (stated.is_number()) return Formula::Int(stated.number());
  size_t index = 0;
  if (formula && formula->op == Formula::Op::kSymbol) {
    index = formula->integer;
  } else {
    std::string name = absl::StrCat(source.label, "_", source.axis.value_or(0));
    std::ranges::replace_if(name, std::not_fn(IsInSymbolName), '_');
    index = Add(std::move(name));
    if (!stated.is_unknown()) symbols_[index].size = stated;
  }
  if (!symbols_[index].source) symbols_[index].source = source;
  return Formula::Symbol(index);
}

void Symbols::Define(size_t symbol, Dim size) {
  const std::string& name = symbols_[symbol].name;
  for (Symbol& other : symbols_) {
    if (other.is_free() && other.name != name) continue;
    other.size = WithSymbolAs(other.size, name, size, context_);
  }
}

void Symbols::FreeDerivedSizes() {
  for (Symbol& axis : symbols_) {
    if (!axis.source) continue;
    const std::vector<Dim> mentioned = axis.size.Symbols();
    const auto is_hidden = [&](Dim each) { return !symbols_[Find(each.symbol()).value()].source; };
    if (std::ranges::none_of(mentioned, is_hidden)) continue;
    const Dim stated = std::exchange(axis.size, context_.Symbol(axis.name));
    const std::string_view name = mentioned[0].symbol();
    const Dim offset = WithSymbolAs(stated, name, 0, context_);
    const Dim scale = WithSymbolAs(stated, name, 1, context_) - offset;
    if (!offset.is_number() || !scale.is_number() || scale.number() < 1 ||
        !(stated == scale * mentioned[0] + offset)) {
      continue;
    }
    const size_t index = Find(name).value();
    symbols_[index].source = axis.source;
    symbols_[index].scale = scale.number();
    symbols_[index].offset = offset.number();
    Define(index, FloorDiv(axis.size - offset, scale));
  }
}

void Symbols::Relate(Dim difference) {
  const std::vector<Dim> mentioned = difference.Symbols();
  for (size_t i = mentioned.size(); i-- > 0;) {
    for (const Dim rest : {mentioned[i] - difference, mentioned[i] + difference}) {
      const std::vector<Dim> others = rest.Symbols();
      if (others.empty() || rest.lower_bound() < 0 ||
          std::ranges::count(others, mentioned[i]) > 0) {
        continue;
      }
      return Define(Find(mentioned[i].symbol()).value(), rest);
    }
  }
}

Dim Symbols::SizeOf(Field size) {
  const Field choice = size.Choice();
  if (choice.key() == "as_int") return choice.Int();
  const std::string_view text = choice["expr_str"].Text();
  const auto [entry, is_new] = sizes_by_text_.try_emplace(text);
  if (const std::optional<Formula> formula = is_new ? Parse(text) : std::nullopt) {
    entry->second = ToDim(*formula);
  }
  return entry->second;
}

std::optional<int64_t> Symbols::ExampleOf(Field size) {
  const Field choice = size.Choice();
  if (choice.key() == "as_int") return choice.Int();
  const std::optional<Field> hint = choice.Find("hint");
  if (!hint || !hint->Choice().is_int()) return std::nullopt;
  return hint->Choice().Int();
}

}  // namespace tenon::torch::exported
