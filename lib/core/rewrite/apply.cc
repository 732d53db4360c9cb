#include "tenon/rewrite/apply.h"

#include <algorithm>

#include "lib/core/analysis/inferrer.h"
#include "lib/core/rewrite/matcher.h"
#include "lib/core/rewrite/rewrite_checks.h"
#include "lib/core/support/access.h"

namespace tenon {

bool ApplyRule(const Rule& rule, Node& root, const ShapeFacts& facts, PassContext& pass,
               absl::FunctionRef<void(const Replacement&)> substitute) {
  Module& module = root.module();
  const auto attempt = [&](std::span<const detail::Binding> bindings) {
    const RuleScope scope(module, rule.name, rule.where);
    Savepoint start(module);
    Node* const roots[] = {&root};
    Match match = detail::Access::Make<Match>(roots, bindings, facts, pass);
    const Replacement replacement = rule.rewrite(match);
    if (replacement.declines()) {
      start.Rollback();
      return false;
    }
    substitute(replacement);
    EraseLeftovers(start, rule.where);
    return true;
  };
  if (root.op().is_known) return ForEachMatch(rule.pattern, root, attempt);
  return std::ranges::count(RootOperators(rule.pattern), root.name()) > 0 && attempt({});
}

void InferShapes(Node& node, ShapeFacts& facts, Caller at) { Inferrer(&facts, at).Infer(node); }

}  // namespace tenon
