#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/core/pass/explanations.h"
#include "lib/core/rewrite/user_search.h"
#include "tenon/rewrite/rule.h"

namespace tenon {

// Records why the rules in RunOptions::explain do not fire. It matches their patterns by itself, so
// that asking changes no result. A visit to a node is Examine for each rule, what became of them,
// and then Conclude. It ignores the rules that nobody asked about.
class Explainer {
 public:
  // How far a match came, from least to most.
  enum class Stage : uint8_t { kMatched, kCalled, kBuilt };

  Explainer(PassContext& pass, size_t num_nodes);

  // The pass has this rule.
  void Offer(const Rule& rule);
  // As UserSearch::Update.
  void Update(std::span<const Edit> edits) { search_.Update(edits); }

  // `obstacle` says why the rule will not be tried there, if it will not.
  void Examine(const Rule& rule, Node& root, std::string_view obstacle = {});
  // Of the rewriter.
  void Refused(const Rule& rule, Stage stage, std::string_view reason);
  void Declined(const Rule& rule, const Replacement& replacement);
  void CutShort(const Rule& rule);
  // Any rule, or the folder.
  void Fired(std::string_view rule, std::span<const Edit> edits);
  void Conclude();

 private:
  struct Attempt {
    const Rule* rule;
    detail::NearMiss miss;
    // Its pattern matches, and it has not had its turn.
    bool is_open = false;
  };

  bool IsAsked(std::string_view rule) const;
  void Close(const Rule& rule, int nearness, std::string_view title, std::string_view reason,
             const std::string& line);

  detail::Explanations& explanations_;
  std::vector<std::string_view> asked_;
  std::string_view pass_name_;
  UserSearch search_;
  uint32_t root_id_ = 0;
  std::vector<Attempt> attempts_;
};

}  // namespace tenon
