#include "tenon/rewrite/apply.h"

#include <optional>

#include "lib/core/analysis/inferrer.h"
#include "lib/core/ir/trail_mark.h"
#include "lib/core/rewrite/explainer.h"
#include "lib/core/rewrite/matcher.h"
#include "lib/core/rewrite/rewrite_checks.h"
#include "lib/core/rewrite/substitution.h"
#include "lib/core/rewrite/user_search.h"
#include "lib/core/support/access.h"

namespace tenon {
namespace {

// Lasts from one call to the next, unless something else edits the module in between.
struct KeptSearch {
  std::unique_ptr<UserSearch> search;
  uint64_t revision = 0;
};

class Application {
 public:
  Application(const Rule& rule, const ShapeFacts& facts, PassContext& pass,
              absl::FunctionRef<void(const Replacement&)> substitute)
      : rule_(rule), facts_(facts), pass_(pass), substitute_(substitute) {}

  bool TryAt(Node& root) {
    if (!CanBeRootOf(PartOf(rule_.pattern), root)) return false;
    if (detail::Access::run(pass_).pipeline.options.explain.empty()) return Search(root);
    Explainer& explainer = explainer_.emplace(pass_, root.module().node_id_limit());
    explainer.Offer(rule_);
    explainer.Examine(rule_, root);
    const bool has_fired = Search(root);
    explainer.Conclude();
    return has_fired;
  }

 private:
  bool Search(Node& root) {
    const detail::MatchingMark mark(detail::Editor::State(root.module()),
                                    {rule_.name, rule_.where});
    const auto attempt = [this](const WholeMatch& match) { return Attempt(match); };
    Node* const roots[] = {&root};
    if (!root.op().is_known) return Attempt({.roots = roots});
    if (PartOf(rule_.pattern).is_plain) return ForEachPlainMatch(rule_.pattern, root, attempt);

    const Module& module = root.module();
    KeptSearch own;
    KeptSearch& kept = &module == &pass_.module() ? pass_.shared<KeptSearch>() : own;
    // Taken out, since the rule may call ApplyRule itself.
    search_ = std::move(kept.search);
    if (search_ == nullptr || kept.revision != module.revision()) {
      search_ = std::make_unique<UserSearch>(module.node_id_limit());
    }
    const bool has_fired = ForEachMatch(rule_.pattern, root, *search_, nullptr, attempt);
    kept = {std::move(search_), module.revision()};
    return has_fired;
  }

  bool Attempt(const WholeMatch& found) {
    Module& module = found.roots.front()->module();
    const RuleScope scope(module, rule_.name, rule_.where);
    Savepoint start(module);
    Match match = detail::Access::Make<Match>(found.roots, found.bindings, facts_, pass_);
    const Replacement replacement = rule_.rewrite(match);
    if (replacement.declines()) {
      if (explainer_) explainer_->Declined(rule_, replacement);
      start.Rollback();
      return false;
    }
    if (const std::string_view refusal = Put(found, replacement, start); !refusal.empty()) {
      if (explainer_) explainer_->Refused(rule_, Explainer::Stage::kBuilt, refusal);
      start.Rollback();
      return false;
    }
    EraseLeftovers(start, rule_.where);
    if (search_ != nullptr) search_->Update(start.edits());
    if (explainer_) explainer_->Fired(rule_.name, start.edits());
    return true;
  }

  std::string_view Put(const WholeMatch& found, const Replacement& replacement,
                       const Savepoint& start) {
    if (!replacement.pairs().empty()) return Substitute(rule_, found, replacement, start, nullptr);
    if (replacement.in_place() || PartOf(rule_.pattern).is_plain) {
      substitute_(replacement);
      return {};
    }
    const OutputValues values = ValuesByOutput(rule_, found, replacement);
    const std::string_view refusal = PrepareRoot(rule_, *found.roots.front(), values, start);
    if (refusal.empty()) substitute_(std::vector<Value*>(values.begin(), values.end()));
    return refusal;
  }

  const Rule& rule_;
  const ShapeFacts& facts_;
  PassContext& pass_;
  absl::FunctionRef<void(const Replacement&)> substitute_;
  std::unique_ptr<UserSearch> search_;
  std::optional<Explainer> explainer_;
};

}  // namespace

bool ApplyRule(const Rule& rule, Node& root, const ShapeFacts& facts, PassContext& pass,
               absl::FunctionRef<void(const Replacement&)> substitute) {
  return Application(rule, facts, pass, substitute).TryAt(root);
}

void InferShapes(Node& node, ShapeFacts& facts, Caller at) { Inferrer(&facts, at).Infer(node); }

}  // namespace tenon
