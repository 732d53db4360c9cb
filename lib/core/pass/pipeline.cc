#include "tenon/pass/pipeline.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "lib/core/support/limits.h"
#include "lib/core/support/scanner.h"
#include "lib/core/support/status_macros.h"
#include "lib/core/support/strings.h"

namespace tenon {
namespace {

constexpr std::string_view kPunctuation = " \t\r\n,(){}[]=\"";

class PipelineReader {
 public:
  PipelineReader(std::string_view text, const Registry& registry, size_t depth)
      : in_(text, Spacing::kAnyWhitespace), registry_(registry), depth_(depth) {}

  absl::StatusOr<Pipeline> ReadAll() {
    TENON_ASSIGN_OR_RETURN(Pipeline pipeline, ReadSteps());
    if (!in_.at_end()) return Error("expected ',' or the end");
    return pipeline;
  }

 private:
  std::string_view TakeWord() { return in_.Take(in_.rest().find_first_of(kPunctuation)); }

  static absl::Status ErrorAt(size_t offset, std::string_view message) {
    return absl::InvalidArgumentError(
        absl::StrCat("column ", offset + 1, " of the pipeline: ", message));
  }
  absl::Status Error(std::string_view message) const { return ErrorAt(in_.offset(), message); }
  // About a word that was taken.
  absl::Status Error(std::string_view message, std::string_view word) const {
    return ErrorAt(word.data() - in_.text().data(), message);
  }

  absl::StatusOr<Pipeline> ReadSteps() {
    if (++depth_ > kMaxNestingDepth) {
      return ErrorAt(in_.EndOfLastToken(), "it is nested too deeply, or includes itself");
    }
    Pipeline pipeline;
    do {
      TENON_RETURN_IF_ERROR(ReadStep(pipeline));
    } while (in_.Consume(','));
    --depth_;
    return pipeline;
  }

  absl::Status ReadStep(Pipeline& pipeline) {
    const std::string_view name = TakeWord();
    if (name.empty()) return Error("expected the name of a pass, or 'none'");
    if (name == "none") return absl::OkStatus();
    if (name == "repeat") return ReadRepeat(pipeline.emplace_back());
    if (const NamedPipeline* named = registry_.FindPipeline(name)) {
      TENON_ASSIGN_OR_RETURN(Pipeline steps,
                             PipelineReader(named->text, registry_, depth_).ReadAll());
      std::ranges::move(steps, std::back_inserter(pipeline));
      return absl::OkStatus();
    }
    PipelineStep& step = pipeline.emplace_back(PipelineStep{.pass = registry_.FindPass(name)});
    if (step.pass != nullptr) return ReadOptions(name, step.pass->options, step);
    std::vector<std::string> known = {"repeat", "none"};
    for (const Pass* pass : registry_.passes()) known.push_back(pass->name);
    for (const NamedPipeline* named : registry_.pipelines()) known.push_back(named->name);
    return Error(absl::StrCat("unknown pass '", name, "'", Suggest(name, known)), name);
  }

  absl::Status ReadRepeat(PipelineStep& step) {
    TENON_RETURN_IF_ERROR(ReadOptions("repeat", {{"max", step.max_rounds, ""}}, step));
    for (const auto& option : std::exchange(step.options, {})) {
      const int64_t rounds = option.second.AsInt();
      if (rounds < 1 || rounds > 1'000'000) {
        return ErrorAt(in_.EndOfLastToken(), "'max' must be from 1 to 1000000");
      }
      step.max_rounds = static_cast<int>(rounds);
    }
    if (!in_.Consume('(')) return Error("expected '(' after 'repeat'");
    TENON_ASSIGN_OR_RETURN(step.repeated, ReadSteps());
    return in_.Consume(')') ? absl::OkStatus() : Error("expected ',' or ')'");
  }

  absl::Status ReadOptions(std::string_view owner, const std::vector<PassOption>& declared,
                           PipelineStep& step) {
    if (!in_.Consume('{') || in_.Consume('}')) return absl::OkStatus();
    do {
      const std::string_view name = TakeWord();
      const auto option = std::ranges::find(declared, name, &PassOption::name);
      if (option == declared.end()) {
        std::vector<std::string> known(declared.size());
        std::ranges::transform(declared, known.begin(), &PassOption::name);
        return Error(absl::StrCat("'", owner, "' has no option '", name, "'", Suggest(name, known)),
                     name);
      }
      if (std::ranges::any_of(step.options,
                              [&](const auto& given) { return given.first == name; })) {
        return Error(absl::StrCat("the option '", name, "' is given twice"), name);
      }
      TENON_ASSIGN_OR_RETURN(Attribute value, ReadValue(*option));
      step.options.emplace_back(name, std::move(value));
    } while (in_.Consume(','));
    return in_.Consume('}') ? absl::OkStatus() : Error("expected ',' or '}'");
  }

  absl::StatusOr<Attribute> ReadValue(const PassOption& option) {
    const AttributeKind kind = option.default_value.kind();
    if (!in_.Consume('=')) {
      if (kind == AttributeKind::kBool) return Attribute(true);
      return Error(absl::StrCat("expected '=' and a value for '", option.name, "'"));
    }
    if (kind == AttributeKind::kInts)
      return ReadList(option, AttributeKind::kInt, &Attribute::AsInt);
    if (kind == AttributeKind::kStrings) {
      return ReadList(option, AttributeKind::kString, &Attribute::AsString);
    }
    return ReadScalar(option, kind);
  }

  // One item needs no brackets.
  template <class Item>
  absl::StatusOr<Attribute> ReadList(const PassOption& option, AttributeKind kind,
                                     Item (Attribute::*get)(Caller) const) {
    std::vector<std::remove_cvref_t<Item>> items;
    const bool bracketed = in_.Consume('[');
    if (bracketed && in_.Consume(']')) return Attribute(std::move(items));
    do {
      TENON_ASSIGN_OR_RETURN(const Attribute item, ReadScalar(option, kind));
      items.push_back((item.*get)(Caller::current()));
    } while (bracketed && in_.Consume(','));
    if (bracketed && !in_.Consume(']')) return Error("expected ',' or ']'");
    return Attribute(std::move(items));
  }

  absl::StatusOr<Attribute> ReadScalar(const PassOption& option, AttributeKind kind) {
    if (kind == AttributeKind::kString) {
      if (std::optional<std::string> quoted = in_.TakeQuoted())
        return Attribute(*std::move(quoted));
    }
    const std::string_view word = TakeWord();
    int64_t integer = 0;
    double real = 0;
    bool flag = false;
    if (kind == AttributeKind::kString && !word.empty()) return Attribute(word);
    if (kind == AttributeKind::kInt && absl::SimpleAtoi(word, &integer)) return Attribute(integer);
    if (kind == AttributeKind::kFloat && absl::SimpleAtod(word, &real)) return Attribute(real);
    if (kind == AttributeKind::kBool && absl::SimpleAtob(word, &flag)) return Attribute(flag);
    return Error(absl::StrCat("the option '", option.name, "' takes ",
                              kind == AttributeKind::kInt ? "an " : "a ", ToString(kind), ", not '",
                              word, "'"),
                 word);
  }

  Scanner in_;
  const Registry& registry_;
  size_t depth_;
};

void AppendWord(std::string* out, const std::string& word) {
  const bool is_plain = !word.empty() && word.find_first_of(kPunctuation) == std::string::npos;
  *out += is_plain ? word : Quote(word);
}

void AppendOption(std::string* out, const std::pair<std::string, Attribute>& option) {
  const auto& [name, value] = option;
  absl::StrAppend(out, name, "=");
  switch (value.kind()) {
    case AttributeKind::kBool:
      *out += value.AsBool() ? "true" : "false";
      break;
    case AttributeKind::kInt:
      absl::StrAppend(out, value.AsInt());
      break;
    case AttributeKind::kFloat:
      absl::StrAppendFormat(out, "%.17g", value.AsFloat());
      break;
    case AttributeKind::kInts:
      absl::StrAppend(out, "[", absl::StrJoin(value.AsInts(), ","), "]");
      break;
    case AttributeKind::kStrings:
      absl::StrAppend(out, "[", absl::StrJoin(value.AsStrings(), ",", AppendWord), "]");
      break;
    default:
      AppendWord(out, value.AsString());
  }
}

void AppendStep(std::string* out, const PipelineStep& step) {
  if (step.pass == nullptr) {
    const bool is_default = step.max_rounds == PipelineStep().max_rounds;
    absl::StrAppend(out, "repeat", is_default ? "" : absl::StrCat("{max=", step.max_rounds, "}"),
                    "(", ToString(step.repeated), ")");
    return;
  }
  *out += step.pass->name;
  if (!step.options.empty())
    absl::StrAppend(out, "{", absl::StrJoin(step.options, ",", AppendOption), "}");
}

}  // namespace

absl::StatusOr<Pipeline> ParsePipeline(std::string_view text, const Registry& registry) {
  return PipelineReader(text, registry, 0).ReadAll();
}

std::string ToString(const Pipeline& pipeline) {
  return pipeline.empty() ? "none" : absl::StrJoin(pipeline, ",", AppendStep);
}

}  // namespace tenon
