#include "lib/debug/sampler.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <random>

#include "lib/core/support/status_macros.h"
#include "lib/core/support/strings.h"
#include "lib/debug/input_values.h"
#include "lib/debug/isolation.h"
#include "lib/debug/size_solver.h"
#include "tenon/debug/compare.h"
#include "tenon/ir/context.h"

namespace tenon::debug {
namespace {

using enum Tie;
using Ties = std::vector<Tie>;
using AxisSizes = std::vector<int64_t>;

// A model rarely says all that it needs of its inputs, so guesses are tried in turn.
struct Guess {
  // The first free axis's size, and what each further one adds.
  int64_t size;
  int64_t step;
  // Whether the same axis of different inputs gets one size.
  bool ties_places;
  // The size of an image's height and width.
  int64_t image;
  // As in ValueRecipe.
  int64_t lowest = 1;
  int64_t highest = 3;
  // If not 0, the length of a signal, such as a sound.
  int64_t signal = 0;
};

constexpr Guess kGuesses[] = {{2, 3, false, 32},
                              {3, 4, false, 64},
                              {2, 3, true, 32},
                              {3, 4, true, 64},
                              {2, 0, true, 224},
                              {4, 0, true, 256},
                              {8, 8, true, 96},
                              {16, 0, true, 128},
                              {2, 3, true, 32, 1, 1},
                              {3, 4, true, 64, 1, 1},
                              {2, 3, true, 32, 0, 0},
                              {3, 4, true, 64, 0, 0},
                              {1, 7, true, 224},
                              {1, 15, true, 320, 2, 2},
                              {2, 3, false, 32, 1, 3, 512},
                              {1, 7, false, 64, 1, 3, 16000}};
// Broadcasting and Squeeze treat a size of 1 differently, so it is always tried.
constexpr Guess kOnes = {1, 0, true, 32, 1, 1};
constexpr size_t kWantedSamples = 2;
// With so few floats in a run, whether a fault shows is chance, so such a run is repeated.
constexpr int64_t kFewFloats = 4;
constexpr int64_t kWantedFloats = 16;
// A decoder may have thousands of axes, most of which are alike. Each search picks this many.
constexpr size_t kMaxAxesTried = 12;

bool HasNan(const Values& values) {
  return std::ranges::any_of(values, [](const auto& named) {
    return Compare(named.second, named.second).nan_on_both_sides > 0;
  });
}

class Sampler {
 public:
  Sampler(const Graph& graph, Program& program, uint64_t seed, const SamplingOptions& options)
      : graph_(graph),
        program_(program),
        options_(options),
        problem_(FindSizeRelations(graph, options.other)),
        seeds_(seed) {}

  absl::Status AddGiven(const Values& given) {
    given_.clear();
    wishes_.clear();
    tried_.clear();
    error_ = absl::OkStatus();
    bool is_complete = true;
    for (const Value& input : graph_.arguments()) {
      const Port& port = graph_.input_ports()[input.index()];
      const auto found = given.find(port.name);
      const bool fits =
          found != given.end() && Agree(graph_.context().TypeOf(found->second), input.type()) &&
          Agree(graph_.context().TypeOf(found->second), problem_.types[input.index()]);
      if (fits) given_.insert(*found);
      is_complete &= fits || !port.default_value.is_null();
    }
    for (const InputAxis& axis : problem_.axes) {
      const auto found = given_.find(graph_.input_ports()[axis.input].name);
      if (found == given_.end() || found->second.kind() != AttributeKind::kTensor) continue;
      const Shape& shape = found->second.AsTensor().shape();
      if (axis.index < shape.size()) wishes_.push_back({axis.size, shape[axis.index]});
    }
    if (is_complete) return Try(AxisSizes(problem_.axes.size()), kOnes);
    return AddUsual(1);
  }

  // Fails if it finds none.
  absl::Status AddUsual(size_t wanted) {
    const size_t before = sizes_.size();
    // What was read off the operators may be wrong.
    for (const Ties& ties : {Ties{kForced, kBroadcast, kLikely, kName},
                             Ties{kForced, kBroadcast, kName}, Ties{kName}}) {
      for (const Guess& guess : kGuesses) {
        if (sizes_.size() < before + wanted) TryGuess(guess, ties);
      }
      const bool wants_ones = wanted > 1 || sizes_.size() == before;
      if (wants_ones && !problem_.axes.empty()) TryGuess(kOnes, ties);
      if (sizes_.size() > before) return absl::OkStatus();
    }
    return error_;
  }

  void AddUnusual() {
    num_usual_ = sizes_.size();
    if (problem_.axes.empty()) return;
    TryEmptyCache();
    PartAxesOfOneName(/*to_one=*/false);
    PartAxesOfOneName(/*to_one=*/true);
    TrySecondSizes();
  }

  void RepeatIfTiny() {
    if (!result_.signed_sample) return;
    int64_t floats = 0;
    for (const auto& [name, input] : result_.samples[*result_.signed_sample].inputs) {
      if (input.kind() == AttributeKind::kTensor && IsFloat(input.AsTensor().element_type())) {
        floats += input.AsTensor().size();
      }
    }
    if (floats == 0 || floats > kFewFloats) return;
    const AxisSizes& sizes = sizes_[*result_.signed_sample];
    for (int64_t drawn = floats; drawn < kWantedFloats && !is_over_; drawn += floats) {
      absl::StatusOr<Sample> sample = Run(sizes, *signed_guess_, seeds_(), /*is_signed=*/true);
      if (!sample.ok()) return;
      result_.samples.push_back(*std::move(sample));
    }
  }

  Sampling Take() && {
    result_.num_usual = num_usual_.value_or(sizes_.size());
    return std::move(result_);
  }

 private:
  Solution Solve(std::span<const Wish> wishes, const Ties& ties, const Guess& guess) const {
    int64_t sizes_made = 0;
    return SolveSizes(problem_, wishes, ties, [&](size_t axis) {
      if (problem_.axes[axis].is_spatial) return guess.image;
      if (problem_.axes[axis].may_be_signal && guess.signal != 0) return guess.signal;
      // The cycle keeps a model with many axes small.
      return guess.size + guess.step * (sizes_made++ % 4);
    });
  }

  // As near to the first sample as the wishes allow.
  Solution Vary(std::span<const Wish> wishes, const Ties& ties) const {
    return SolveSizes(problem_, wishes, ties, [&](size_t axis) { return sizes_[0][axis]; });
  }

  void TryGuess(const Guess& guess, Ties ties) {
    if (is_over_) return;
    if (guess.ties_places) ties.push_back(kPlace);
    const bool is_first = sizes_.empty();
    if (Try(Solve(wishes_, ties, guess).sizes, guess).ok() && is_first) {
      guess_ = &guess;
      ties_ = std::move(ties);
    }
  }

  absl::StatusOr<Sample> Run(const AxisSizes& sizes, const Guess& guess, uint64_t seed,
                             bool is_signed) {
    const ValueRecipe recipe = {guess.size, guess.lowest, guess.highest, is_signed};
    TENON_ASSIGN_OR_RETURN(Values inputs,
                           MakeUpInputs(graph_, problem_, sizes, recipe, seed, given_));
    TENON_ASSIGN_OR_RETURN(Values outputs, program_.Run(inputs));
    return Sample{std::move(inputs), std::move(outputs)};
  }

  // Runs the model, unless it has been run on the like, and keeps the sample.
  absl::Status Try(const AxisSizes& sizes, const Guess& guess) {
    if (is_over_) return error_;
    const auto [entry, is_new] = tried_.try_emplace(std::pair(sizes, &guess));
    if (!is_new) return entry->second;
    if (options_.progress) {
      options_.progress(absl::StrCat("running the original, try ", ++num_tries_));
    }
    const uint64_t seed = seeds_();
    // The second run has negative floats, unless they are outside the model's domain.
    const bool is_signed = sizes_.size() == 1 && given_.empty();
    absl::StatusOr<Sample> sample = Run(sizes, guess, seed, is_signed);
    if (is_signed && (sample.ok() ? HasNan(sample->outputs) : !GaveUp(sample.status()))) {
      sample = Run(sizes, guess, seed, /*is_signed=*/false);
    } else if (is_signed && sample.ok()) {
      result_.signed_sample = sizes_.size();
      signed_guess_ = &guess;
    }
    const absl::Status status = entry->second = sample.status();
    if (status.ok()) {
      result_.samples.push_back(*std::move(sample));
      sizes_.push_back(sizes);
    } else if (error_.ok() || GaveUp(status) || absl::IsAborted(status)) {
      error_ = status;
    }
    if (GaveUp(status)) result_.gave_up = status;
    is_over_ = GaveUp(status) || (absl::IsUnimplemented(status) && sizes_.empty());
    return status;
  }

  absl::Status TryNew(const AxisSizes& sizes) {
    return std::ranges::count(sizes_, sizes) > 0 ? absl::OkStatus() : Try(sizes, *guess_);
  }

  // A decoder's first step.
  void TryEmptyCache() {
    std::vector<Wish> wishes;
    for (const InputAxis& axis : problem_.axes) {
      if (axis.is_cache) wishes.push_back({axis.size, 0});
    }
    if (!wishes.empty()) TryNew(Vary(wishes, ties_).sizes).IgnoreError();
  }

  // The axes that share a name with another, taking the names in turn.
  std::vector<size_t> AxesWithNamesakes() const {
    absl::flat_hash_map<std::string_view, size_t> counts;
    std::vector<size_t> turn;
    turn.reserve(problem_.axes.size());
    for (const InputAxis& axis : problem_.axes) turn.push_back(counts[axis.name.symbol()]++);
    std::vector<size_t> axes;
    for (size_t i = 0; i < turn.size(); ++i) {
      const std::string_view name = problem_.axes[i].name.symbol();
      if (!name.empty() && counts[name] > 1) axes.push_back(i);
    }
    std::ranges::stable_sort(axes, {}, [&](size_t i) { return turn[i]; });
    return axes;
  }

  // No runtime checks that axes of one name have one size. So each gets a size that the others do
  // not have: a larger one, or 1, which may be broadcast.
  void PartAxesOfOneName(bool to_one) {
    const Ties ties = to_one ? Ties{kForced, kName, kBroadcast, kLikely}
                             : Ties{kForced, kBroadcast, kName, kLikely};
    std::vector<bool> has_moved(problem_.axes.size());
    size_t num_tried = 0;
    for (const size_t index : AxesWithNamesakes()) {
      const InputAxis& axis = problem_.axes[index];
      const int64_t usual = sizes_[0][index];
      if (has_moved[index] || is_over_) continue;
      if (++num_tried > kMaxAxesTried) break;
      const int64_t size = to_one ? 1 : axis.is_spatial ? 2 * usual : usual + 2;
      const Wish wishes[] = {{axis.size, size}, {axis.name, usual}};
      const Solution parted = Vary(wishes, ties);
      bool are_parted = false;
      for (size_t i = 0; i < has_moved.size(); ++i) {
        if (problem_.axes[i].name != axis.name) continue;
        are_parted |= parted.sizes[i] != size;
        if (parted.sizes[i] == size) has_moved[i] = true;
      }
      if (are_parted && parted.broken == nullptr) TryNew(parted.sizes).IgnoreError();
    }
  }

  bool HasOneSize(size_t axis) const {
    return std::ranges::all_of(
        sizes_, [&](const AxisSizes& sizes) { return sizes[axis] == sizes_[0][axis]; });
  }

  void TrySecondSizes() {
    std::vector<bool> is_explained(problem_.axes.size());
    size_t num_tried = 0;
    for (size_t axis = 0; axis < is_explained.size() && num_tried < kMaxAxesTried; ++axis) {
      if (is_explained[axis] || !HasOneSize(axis)) continue;
      ++num_tried;
      TrySecondSize(axis, is_explained);
    }
  }

  // If none runs, it warns, and that also explains the axes that changed with this one.
  void TrySecondSize(size_t index, std::vector<bool>& is_explained) {
    const int64_t usual = sizes_[0][index];
    std::vector<Solution> solutions;
    for (const int64_t size : {usual + 1, 2 * usual, usual - 1, int64_t{1}}) {
      if (size < 1 || size == usual) continue;
      const Wish wish[] = {{problem_.axes[index].size, size}};
      solutions.push_back(Vary(wish, ties_));
      // Some operators take a second size on one axis only while the others are 1.
      if (solutions.size() == 1) solutions.push_back(Solve(wish, ties_, kOnes));
    }
    absl::Status failure;
    for (const Solution& solution : solutions) {
      // The executor is asked once about sizes that an operator is known to refuse.
      if (solution.sizes[index] == usual || (solution.broken != nullptr && !failure.ok())) continue;
      failure.Update(TryNew(solution.sizes));
      if (is_over_ || !HasOneSize(index)) return;
    }
    if (failure.ok()) return;
    const Solution& first = solutions.front();
    for (size_t i = 0; i < is_explained.size(); ++i) {
      if (first.sizes[i] != sizes_[0][i]) is_explained[i] = true;
    }
    const InputAxis& axis = problem_.axes[index];
    result_.warnings.push_back(
        {.severity = Severity::kWarning,
         .title = absl::StrCat("axis ", axis.index, " of the input '",
                               Printable(graph_.input_ports()[axis.input].name),
                               "' is dynamic, but the original ran only with the size ", usual),
         .code = "pinned-size",
         .message = first.broken != nullptr ? "it is pinned by " + first.broken->node
                                            : "it is pinned by the node that fails here",
         .notes = {absl::StrCat("with the size ", first.sizes[index], ": ", failure.message())}});
  }

  const Graph& graph_;
  Program& program_;
  const SamplingOptions& options_;
  const SizeRelations problem_;
  std::mt19937_64 seeds_;

  // The user's inputs for the run at hand, and their sizes.
  Values given_;
  std::vector<Wish> wishes_;
  absl::flat_hash_map<std::pair<AxisSizes, const Guess*>, absl::Status> tried_;
  int num_tries_ = 0;
  absl::Status error_;
  bool is_over_ = false;

  Sampling result_;
  // Those of each sample.
  std::vector<AxisSizes> sizes_;
  std::optional<size_t> num_usual_;
  // What gave the first.
  const Guess* guess_ = nullptr;
  Ties ties_;
  const Guess* signed_guess_ = nullptr;
};

}  // namespace

absl::StatusOr<Sampling> SampleRuns(const Graph& graph, Program& program,
                                    const InputOptions& inputs, const SamplingOptions& options) {
  Sampler sampler(graph, program, inputs.seed, options);
  for (const Values& given : inputs.given) {
    TENON_RETURN_IF_ERROR(sampler.AddGiven(given));
    if (options.wants_one) break;
  }
  if (inputs.given.empty()) {
    TENON_RETURN_IF_ERROR(sampler.AddUsual(options.wants_one ? 1 : kWantedSamples));
    if (!options.wants_one && !options.only_usual) {
      sampler.AddUnusual();
      sampler.RepeatIfTiny();
    }
  }
  return std::move(sampler).Take();
}

absl::StatusOr<std::vector<Sample>> MakeSamples(const Graph& graph, Program& program,
                                                const InputOptions& options) {
  TENON_ASSIGN_OR_RETURN(Sampling sampling, SampleRuns(graph, program, options, {}));
  return std::move(sampling.samples);
}

}  // namespace tenon::debug
