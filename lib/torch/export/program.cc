// A program's interface: its inputs, weights, outputs and conditions.

#include "lib/torch/export/program.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>

#include "lib/torch/export/conditions.h"
#include "lib/torch/export/graph_reader.h"
#include "lib/torch/export/tree.h"
#include "tenon/support/limits.h"
#include "tenon/support/refusal.h"
#include "tenon/torch/export.h"

namespace tenon::torch {
namespace exported {
namespace {

constexpr int64_t kSchemaMajorVersion = 8;
constexpr size_t kMaxGuards = 10'000;
// What expanded weights may add to the memory that they lie in.
constexpr int64_t kMaxWeightGrowth = int64_t{256} << 20;

class ProgramReader {
 public:
  ProgramReader(Module& module, Field program, std::vector<Diagnostic>* warnings)
      : graph_(module.main()),
        program_(program),
        fx_graph_(program["graph_module"]["graph"]),
        signature_(program["graph_module"]["signature"]),
        warnings_(warnings),
        symbols_(module.context()),
        out_(graph_) {}

  void Read(WeightFinder find_weight) {
    if (const std::optional<Field> guards = program_.Find("guards_code")) guards_ = guards->Items();
    if (guards_.size() > kMaxGuards)
      Refuse("the program has more guards than the limit of ", kMaxGuards);
    tree_ = Tree::OfInputs(program_["graph_module"], guards_);
    const std::vector<Field> specs = signature_["input_specs"].Items();
    DescribeInputs(specs);
    symbols_.FreeDerivedSizes();
    std::vector<Condition> conditions = ReadConditions();
    RelateSizes(conditions, symbols_);

    const Values inputs = BindInputs(specs, find_weight);
    const Values results = GraphReader(state_, fx_graph_, out_).Read(inputs);
    for (const Condition& condition :
         SiftConditions(std::move(conditions), symbols_, graph_, results)) {
      const auto value_of = [&](size_t symbol) -> Value& { return BuildSymbol(symbol); };
      out_.Require(condition.formula ? out_.Truth(condition.formula->Build(out_.builder, value_of))
                                     : out_.Constant(Attribute::None()),
                   condition.text);
    }
    AddOutputs(results);
    graph_.Annotate(kExported, true);
  }

 private:
  // A leaf of the arguments.
  struct Input {
    std::string name;
    // Unknown for a number, and for a constant, which has no sizes either.
    ElementType element = ElementType::kUnknown;
    // A number has its own value here.
    std::vector<Formula> sizes;
    Value* value = nullptr;
  };
  struct Weight {
    std::string_view name;
    StoredWeight stored;
    Value* value = nullptr;
  };

  static bool IsArgument(Field spec) {
    return spec.key() == "user_input" || spec.key() == "constant_input";
  }

  std::string DistinctPortName(std::string name) {
    while (name.empty() || !port_names_.insert(name).second) name += '_';
    return name;
  }

  void DescribeInputs(std::span<const Field> specs) {
    const std::vector<std::string> names = tree_.LeafNames();
    if (std::ranges::count_if(specs, [](Field spec) { return IsArgument(spec.Choice()); }) !=
        std::ssize(names)) {
      Refuse("the program is damaged: 'in_spec' does not have a leaf for each input");
    }
    for (const Field each : specs) {
      const Field spec = each.Choice();
      if (!IsArgument(spec)) continue;
      const size_t index = inputs_.size();
      Input& input = inputs_.emplace_back();
      if (spec.key() == "constant_input") continue;
      const Field argument = spec["arg"].Choice();
      const std::optional<std::string_view> name = NameIn(argument.key(), argument);
      if (!name && argument.key() != "as_custom_obj") continue;
      input.name = DistinctPortName(names[index]);
      if (argument.key() == "as_sym_int") {
        input.sizes = {symbols_.AddInputSize(fx_graph_["sym_int_values"][*name],
                                             {index, std::nullopt, input.name})};
        continue;
      }
      if (argument.key() != "as_tensor")
        Refuse("the input ", Named(input.name), " is neither a tensor nor an int");
      const Field meta = fx_graph_["tensor_values"][*name];
      input.element = DenseElementType(meta);
      for (const Field size : meta["sizes"].Items()) {
        if (input.sizes.size() == kMaxRank)
          Refuse("a tensor has more axes than the limit of ", kMaxRank);
        input.sizes.push_back(
            symbols_.AddInputSize(size, {index, std::ssize(input.sizes), input.name}));
      }
    }
  }

  // `L['x']['mask'].size()[1]`, or `L['flat_args'][2].size()[1]`.
  std::optional<Formula> ResolveSource(std::span<const std::string> path) const {
    if (path.size() < 2 || path[0] != "L") return std::nullopt;
    std::span<const std::string> rest = path.subspan(1);
    std::optional<size_t> leaf = tree_.FindLeaf(rest);
    if (size_t flat = 0;
        !leaf && path[1] == "flat_args" && path.size() > 2 && absl::SimpleAtoi(path[2], &flat)) {
      leaf = flat;
      rest = path.subspan(3);
    } else if (!leaf) {
      // The first step is `**kwargs`, whatever its name.
      rest = path.subspan(2);
      leaf = tree_.FindLeaf(rest);
    }
    if (!leaf || *leaf >= inputs_.size()) return std::nullopt;
    const Input& input = inputs_[*leaf];
    size_t axis = 0;
    const bool fits =
        input.element == ElementType::kUnknown
            ? rest.empty()
            : rest.size() == 2 && rest[0] == "size" && absl::SimpleAtoi(rest[1], &axis);
    return fits && axis < input.sizes.size() ? std::optional(input.sizes[axis]) : std::nullopt;
  }

  void AddRange(Field range, std::vector<Condition>& conditions) const {
    // The range of a size that depends on data is asserted in the graph.
    const std::optional<Formula> size =
        ParseFormula(range.key(), [&](std::span<const std::string> path) {
          const std::optional<size_t> symbol = symbols_.Find(path[0]);
          return symbol && symbols_.all()[*symbol].source ? std::optional(Formula::Symbol(*symbol))
                                                          : std::nullopt;
        });
    if (!size) return;
    const std::string text = size->op == Formula::Op::kSymbol
                                 ? symbols_.all()[size->integer].Description()
                                 : std::string(range.key());
    if (const std::optional<Field> most = range.Find("max_val")) {
      conditions.push_back({Formula::Of(Formula::Op::kLessEqual, *size, Formula::Int(most->Int())),
                            absl::StrCat(text, " <= ", most->Int())});
    }
    if (const std::optional<Field> least = range.Find("min_val"); least && least->Int() > 2) {
      conditions.push_back({Formula::Of(Formula::Op::kLessEqual, Formula::Int(least->Int()), *size),
                            absl::StrCat(text, " >= ", least->Int()), Condition::Kind::kLeastSize});
    }
  }

  std::vector<Condition> ReadConditions() const {
    std::vector<Condition> conditions;
    for (size_t i = 0; i < symbols_.all().size(); ++i) {
      const Symbols::Symbol& symbol = symbols_.all()[i];
      if (symbol.scale == 1) continue;
      const Formula axis = inputs_[symbol.source->input].sizes[symbol.source->axis.value_or(0)];
      const int64_t rest = Mod(symbol.offset, symbol.scale).number();
      conditions.push_back(
          {Formula::Of(Formula::Op::kEqual,
                       Formula::Of(Formula::Op::kMod, axis, Formula::Int(symbol.scale)),
                       Formula::Int(rest)),
           absl::StrCat(symbols_.all()[axis.integer].Description(), " % ", symbol.scale,
                        " == ", rest),
           Condition::Kind::kMultiple});
    }
    // `from_torch` lists what the module's own code asked while it was captured.
    const std::optional<Field> branches = program_.Find("tenon_branches");
    for (const Field branch : branches ? branches->Items() : std::vector<Field>()) {
      conditions.push_back(ReadGuard(branch.Text(), Condition::Kind::kBranch));
    }
    for (const Field range : program_["range_constraints"].Members()) AddRange(range, conditions);
    for (const Field guard : guards_) {
      const std::string_view text = guard.Text();
      // An input of ONNX has no strides.
      if (absl::StrContains(text, ".stride()[") || absl::StrContains(text, ".storage_offset()") ||
          absl::StrContains(text, "IsNonOverlappingAndDense")) {
        continue;
      }
      conditions.push_back(
          ReadGuard(text, branches ? Condition::Kind::kOperators : Condition::Kind::kOther));
    }
    return conditions;
  }

  Condition ReadGuard(std::string_view text, Condition::Kind kind) const {
    return {
        ParseFormula(text, [&](std::span<const std::string> path) { return ResolveSource(path); }),
        absl::StrReplaceAll(text, {{"L['", ""}, {"']", ""}, {"['", "."}, {".size()[", ".shape["}}),
        kind};
  }

  Value& BuildSymbol(size_t index) {
    const Symbols::Symbol& symbol = symbols_.all()[index];
    const Type type = out_.Simple(TypeKind::kInt);
    Value* value = inputs_[symbol.source.value().input].value;
    if (symbol.source->axis)
      value = &out_.Make("aten::size", {value, out_.Constant(*symbol.source->axis)}, type);
    if (symbol.offset != 0)
      value = &out_.Make("aten::sub", {value, out_.Constant(symbol.offset)}, type);
    if (symbol.scale != 1)
      value = &out_.Make("aten::floordiv", {value, out_.Constant(symbol.scale)}, type);
    return *value;
  }

  Value* AddInput(Input& input) {
    if (input.name.empty()) return nullptr;
    std::vector<Dim> dims;
    dims.reserve(input.sizes.size());
    for (const Formula& size : input.sizes) dims.push_back(symbols_.ToDim(size));
    const bool is_tensor = input.element != ElementType::kUnknown;
    if (is_tensor && std::ranges::any_of(dims, [](Dim size) { return size.upper_bound() < 0; })) {
      Refuse("the program is damaged: a size is negative");
    }
    input.value =
        &graph_.AddInput(input.name, is_tensor ? graph_.context().TensorType(input.element, dims)
                                               : out_.Simple(TypeKind::kInt));
    input.value->SetName(input.name);
    return input.value;
  }

  // Tied weights are one value, so that a write through one name is seen by the other.
  Value& AddWeight(std::string_view name, StoredWeight stored, Field meta) {
    std::vector<size_t>& at_that_place = weights_by_start_[stored.bytes().data()];
    for (const size_t i : at_that_place) {
      if (!weights_[i].stored.IsTiedTo(stored)) continue;
      return *(weight_values_[name] = weights_[i].value);
    }
    if (stored.growth() > kMaxWeightGrowth - growth_) {
      Refuse("expanding the weight ", Named(name), " would pass the limit of ",
             kMaxWeightGrowth >> 20, " MiB");
    }
    growth_ += stored.growth();
    Value& value = out_.Constant(stored.ToTensor());
    value.SetName(name);
    std::vector<Dim> dims;
    for (const Field size : meta["sizes"].Items()) dims.push_back(symbols_.SizeOf(size));
    if (const Type wanted = graph_.context().TensorType(DenseElementType(meta), dims);
        !Agree(wanted, value.type())) {
      Refuse("the weight ", Named(name), " is ", ToString(value.type()), ", but the graph needs ",
             ToString(wanted));
    }
    if (!stored.bytes().empty()) at_that_place.push_back(weights_.size());
    weights_.push_back({name, std::move(stored), &value});
    return *(weight_values_[name] = &value);
  }

  void FindOverlaps() {
    std::erase_if(weights_, [](const Weight& weight) { return weight.stored.bytes().empty(); });
    std::ranges::stable_sort(weights_, {},
                             [](const Weight& weight) { return weight.stored.bytes().data(); });
    const auto end_of = [](const Weight& weight) {
      return std::to_address(weight.stored.bytes().end());
    };
    const Weight* furthest = nullptr;
    for (const Weight& weight : weights_) {
      if (furthest != nullptr && std::less()(weight.stored.bytes().data(), end_of(*furthest))) {
        const std::pair<std::string, std::string> names(furthest->name, weight.name);
        state_.overlaps[weight.value] = names;
        state_.overlaps[furthest->value] = names;
      }
      if (furthest == nullptr || std::less()(end_of(*furthest), end_of(weight))) furthest = &weight;
    }
  }

  Values BindInputs(std::span<const Field> specs, WeightFinder find_weight) {
    Values values;
    auto input = inputs_.begin();
    for (const Field each : specs) {
      const Field spec = each.Choice();
      if (IsArgument(spec)) {
        values.push_back(AddInput(*input++));
        continue;
      }
      if (spec.key() == "token") {
        values.push_back(&out_.Constant(Attribute::None()));
        continue;
      }
      const std::string_view name = spec[absl::StrCat(spec.key(), "_name")].Text();
      if (spec.key() == "custom_obj") {
        Refuse("the object ", Named(name), " is a pickle, and Tenon unpickles nothing");
      }
      const Field meta = fx_graph_["tensor_values"][spec["arg"]["name"].Text()];
      values.push_back(&AddWeight(name, find_weight(name, meta), meta));
    }
    FindOverlaps();
    return values;
  }

  // After run_decompositions(), what was written to a buffer or an input is an output.
  void WarnOfWrite(Field spec) const {
    const bool is_input = spec.key() == "user_input_mutation";
    const std::string_view kind = spec.key().substr(0, spec.key().rfind('_'));
    const std::string_view name = spec[absl::StrCat(kind, "_name")].Text();
    if (const auto weight = weight_values_.find(name);
        !is_input && weight != weight_values_.end()) {
      state_.RequireOwnMemory(*weight->second);
    }
    if (warnings_ == nullptr) return;
    warnings_->push_back(
        {.severity = Severity::kWarning,
         .title = absl::StrCat("the program writes to ", Named(name),
                               "; in ONNX neither the caller nor the next run sees that"),
         .code = "torch-write-outside"});
  }

  void AddOutputs(const Values& results) {
    const std::vector<Field> specs = signature_["output_specs"].Items();
    const std::vector<std::string> names = Tree::OfOutputs(program_["graph_module"]).LeafNames();
    Values returned;
    for (size_t i = 0; i < specs.size() && i < results.size(); ++i) {
      const Field spec = specs[i].Choice();
      if (spec.key() == "user_output" || spec.key() == "loss_output") {
        returned.push_back(results[i]);
      } else if (spec.key().ends_with("_mutation")) {
        WarnOfWrite(spec);
      } else if (spec.key() != "token") {
        Refuse("the program computes gradients, which are not supported");
      }
    }
    if (specs.size() != results.size() || returned.size() != names.size()) {
      Refuse("the program is damaged: its signature does not describe each output");
    }
    for (size_t i = 0; i < names.size(); ++i) {
      if (returned[i]->type().kind() == TypeKind::kNone) continue;
      graph_.AddOutput(DistinctPortName(names[i]), out_.Checked(*returned[i]));
    }
  }

  Graph& graph_;
  Field program_;
  Field fx_graph_;
  Field signature_;
  std::vector<Diagnostic>* warnings_;
  Symbols symbols_;
  ProgramState state_{symbols_};
  BlockWriter out_;

  std::vector<Field> guards_;
  Tree tree_;
  std::vector<Input> inputs_;
  absl::flat_hash_set<std::string> port_names_;
  std::vector<Weight> weights_;
  absl::flat_hash_map<const std::byte*, std::vector<size_t>> weights_by_start_;
  absl::flat_hash_map<std::string_view, Value*> weight_values_;
  int64_t growth_ = 0;
};

struct LentWeight final : TensorOwner {
  explicit LentWeight(Tensor lent) : tensor(std::move(lent)) {}
  Tensor tensor;
};

}  // namespace

void RequireKnownSchema(Field program) {
  const Field version = program["schema_version"];
  const int64_t major = version.is_int() ? version.Int() : version["major"].Int();
  if (major == kSchemaMajorVersion) return;
  Refuse("the program has version ", major, " of PyTorch's schema, and Tenon reads version ",
         kSchemaMajorVersion, "; save it with PyTorch 2.9 or 2.10");
}

std::unique_ptr<Module> BuildModule(Context& context, Field program, WeightFinder find_weight,
                                    std::vector<Diagnostic>* warnings) {
  auto module = std::make_unique<Module>(context);
  ProgramReader(*module, program, warnings).Read(find_weight);
  return module;
}

}  // namespace exported

absl::StatusOr<std::unique_ptr<Module>> ReadProgram(Context& context, std::string_view json,
                                                    const Weights& weights,
                                                    std::vector<Diagnostic>* warnings) {
  const auto find_weight = [&](std::string_view name, exported::Field meta) {
    const auto found = weights.tensors.find(name);
    if (found == weights.tensors.end()) Refuse("the weight ", Named(name), " is missing");
    return exported::StoredWeight(name, meta, found->second.bytes(),
                                  std::make_shared<exported::LentWeight>(found->second));
  };
  try {
    const auto document = exported::Document::Parse(json, "program");
    exported::RequireKnownSchema(document.root());
    return exported::BuildModule(context, document.root(), find_weight, warnings);
  } catch (const Refusal& refusal) {
    return absl::InvalidArgumentError(refusal.what());
  }
}

}  // namespace tenon::torch
