#pragma once

// The words for each way in which a part of a pattern can fail.

#include "lib/core/rewrite/matcher.h"

namespace tenon::mismatch {

using Part = detail::PatternNode;

// `value` is null for an absent operand.
Mismatch OtherValue(const Part& part, const Value* value);
Mismatch NoSuchOutput(const Part& part, const Node& node);
Mismatch Opaque(const Part& part, const Node& node);
Mismatch MoreOperands(const Part& part, const Node& node);
Mismatch NotOneUse(const Part& part, const Value& value);
Mismatch BoundOtherwise(const detail::Binding& binding, const Value& value);
Mismatch Guarded(const Part& part, const Part::Guard& guard, const Value& value);
Mismatch OtherAttribute(const Part& part, const Part::AttributeTest& test, const Attribute& wanted,
                        const Attribute& actual);
Mismatch NoUser(const Part::UserTest& test, const Value& value);
Mismatch OtherUser(const Part::UserTest& test, const Value& value, const Node& user);
Mismatch NoRoot(const Part& all_of, size_t index);

}  // namespace tenon::mismatch
