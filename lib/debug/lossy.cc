#include "lib/debug/lossy.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numbers>

#include "lib/core/support/status_macros.h"

namespace tenon::debug {
namespace {

using ElementTypes = std::map<std::string, ElementType>;

// The error's norm as a share of the signal's.
double ErrorShare(double snr_db) { return std::pow(10, -snr_db / 20); }

// Any error is past a bound of 0, and none is within it.
double ExcessOver(double error, double bound) {
  if (error == 0) return 0;
  return bound > 0 ? error / bound : std::numeric_limits<double>::infinity();
}

// Of the elements that are finite on both sides.
struct Distances {
  double error_share = 0;
  double cosine = 0;
};

Distances MeasureDistances(const std::vector<double>& wanted, const std::vector<double>& got) {
  const auto sum = [&](const auto& term) {
    long double total = 0;
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (std::isfinite(wanted[i]) && std::isfinite(got[i])) total += term(wanted[i], got[i]);
    }
    return total;
  };
  using Wide = long double;
  const Wide error = std::sqrt(sum([](Wide a, Wide b) { return (a - b) * (a - b); }));
  if (error == 0) return {};
  const Wide before = std::sqrt(sum([](Wide a, Wide) { return a * a; }));
  const Wide after = std::sqrt(sum([](Wide, Wide b) { return b * b; }));
  if (before == 0) return {std::numeric_limits<double>::infinity(), 1};
  const auto error_share = static_cast<double>(error / before);
  if (after == 0) return {error_share, 1};
  // Half the squared distance of the unit vectors, which unlike 1 - cos does not cancel.
  const Wide apart = sum([&](Wide a, Wide b) { return std::pow(a / before - b / after, 2); });
  return {error_share, static_cast<double>(apart / 2)};
}

ElementTypes InputTypesOf(const Graph& graph) {
  ElementTypes types;
  for (const Value& input : graph.arguments()) {
    Type type = input.type();
    while (type.kind() == TypeKind::kList || type.kind() == TypeKind::kOptional)
      type = type.part(0);
    types[graph.input_ports()[input.index()].name] = type.element_type();
  }
  return types;
}

Attribute WithElementType(const Attribute& value, ElementType type) {
  if (value.kind() == AttributeKind::kList) {
    std::vector<Attribute> items = value.AsList();
    for (Attribute& item : items) item = WithElementType(item, type);
    return Attribute::List(std::move(items));
  }
  if (value.kind() != AttributeKind::kTensor) return value;
  const Tensor& tensor = value.AsTensor();
  if (tensor.element_type() == type) return value;
  if (IsFloat(tensor.element_type()) && IsFloat(type)) {
    return Tensor::FromDoubles(type, tensor.shape(), tensor.ToDoubles());
  }
  if (IsInteger(tensor.element_type()) && IsInteger(type)) {
    return Tensor::FromInts(type, tensor.shape(), tensor.ToInts());
  }
  return value;
}

Values WithElementTypes(const ElementTypes& types, Values inputs) {
  for (auto& [name, value] : inputs) {
    if (const auto type = types.find(name); type != types.end()) {
      value = WithElementType(value, type->second);
    }
  }
  return inputs;
}

class ConvertingProgram final : public Program {
 public:
  ConvertingProgram(std::unique_ptr<Program> program, ElementTypes types)
      : program_(std::move(program)), types_(std::move(types)) {}

  absl::StatusOr<Values> Run(const Values& inputs) override {
    const Values converted = WithElementTypes(types_, inputs);
    for (const auto& [name, type] : types_) {
      const auto given = converted.find(name);
      if (given == converted.end() || given->second.kind() != AttributeKind::kTensor ||
          type == ElementType::kUnknown || given->second.AsTensor().element_type() == type) {
        continue;
      }
      return absl::UnimplementedError(absl::StrCat("the input '", name, "' has become ",
                                                   ToString(type), ", at an unknown scale"));
    }
    return program_->Run(converted);
  }

 private:
  std::unique_ptr<Program> program_;
  ElementTypes types_;
};

}  // namespace

Comparison CompareWithinLoss(const Tensor& expected, const Tensor& actual,
                             const AccuracyLoss& loss) {
  const std::vector<double> wanted = expected.ToDoubles();
  const std::vector<double> got = actual.ToDoubles();
  Comparison result = {.elements = expected.size()};
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (std::isfinite(wanted[i]) && std::isfinite(got[i])) {
      result.max_absolute_error = std::max(result.max_absolute_error, std::abs(got[i] - wanted[i]));
    } else if (std::isnan(wanted[i]) && std::isnan(got[i])) {
      ++result.nan_on_both_sides;
    } else if (wanted[i] != got[i]) {
      result.excess = result.max_absolute_error = std::numeric_limits<double>::infinity();
      result.description = absl::StrFormat("in element %d, %.7g became %.7g", i, wanted[i], got[i]);
      return result;
    }
  }
  const Distances distances = MeasureDistances(wanted, got);
  if (const std::optional<double> bound = loss.min_snr_db) {
    result.excess = ExcessOver(distances.error_share, ErrorShare(*bound));
    if (result.differs()) {
      result.description =
          absl::StrFormat("the signal-to-noise ratio is %.1f dB, and must be at least %g dB",
                          -20 * std::log10(distances.error_share), *bound);
    }
  }
  if (const std::optional<double> bound = loss.max_cosine_distance) {
    // The root grows as the error does, like every other excess.
    const double excess = std::sqrt(ExcessOver(distances.cosine, *bound));
    if (excess > 1 && !result.differs()) {
      result.description = absl::StrFormat("the cosine distance is %.3g, and may be at most %g",
                                           distances.cosine, *bound);
    }
    result.excess = std::max(result.excess, excess);
  }
  return result;
}

AccuracyLoss Compound(const AccuracyLoss& first, const AccuracyLoss& second) {
  AccuracyLoss both;
  if (first.min_snr_db && second.min_snr_db) {
    const double share = (1 + ErrorShare(*first.min_snr_db)) * (1 + ErrorShare(*second.min_snr_db));
    both.min_snr_db = -20 * std::log10(share - 1);
  }
  // How far a loss can turn an output. Angles add up.
  const auto angle = [](const AccuracyLoss& loss) {
    const double share = loss.min_snr_db ? ErrorShare(*loss.min_snr_db) : 1;
    return std::min(std::acos(std::clamp(1 - loss.max_cosine_distance.value_or(2), -1.0, 1.0)),
                    share < 1 ? std::asin(share) : std::numbers::pi);
  };
  if (first.max_cosine_distance || second.max_cosine_distance) {
    both.max_cosine_distance =
        1 - std::cos(std::min(angle(first) + angle(second), std::numbers::pi));
  }
  return both;
}

Values ConvertInputs(const Graph& graph, Values inputs) {
  return WithElementTypes(InputTypesOf(graph), std::move(inputs));
}

absl::StatusOr<std::unique_ptr<Program>> LoadConverting(Executor& executor, const Module& module) {
  TENON_ASSIGN_OR_RETURN(std::unique_ptr<Program> program, executor.Load(module));
  return std::make_unique<ConvertingProgram>(std::move(program), InputTypesOf(module.main()));
}

}  // namespace tenon::debug
