#pragma once

#include "tenon/pass/registry.h"
#include "tenon/rewrite/rule.h"

namespace tenon::onnx::rules {

// The rules of the group "attention". They read the options of `fuse-attention`.
void AddAttentionFusions(RuleSet& rules);
void AddRotaryFusions(RuleSet& rules);

void RegisterFuseAttention(Registry& registry);

}  // namespace tenon::onnx::rules
