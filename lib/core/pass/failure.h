#pragma once

#include <span>
#include <string>
#include <vector>

#include "tenon/pass/pass_manager.h"

namespace tenon {

// "pass 'dce' (2 of 5)".
std::string NamePass(const PassEvent& event);

// One diagnostic for each of the first violations, and a note that counts the rest.
std::vector<Diagnostic> DescribeAll(std::span<const Violation> violations,
                                    const std::string& title);

// The same, each blamed on the last of the event's edits that touched it.
std::vector<Diagnostic> BlameAll(std::span<const Violation> violations, const PassEvent& event);

// For a pass that threw or returned an error. `rule` and `where` are null if they are not known.
Diagnostic DescribeAbort(const PassEvent& event, std::string_view code, std::string message,
                         const RuleTag* rule, const Caller* where);

// For a pass that the host stopped, or else its `timeout`. `rule` is null if none was running.
Diagnostic DescribeCancellation(const PassEvent& event, const RuleTag* rule,
                                std::optional<double> timeout);

// Notes on each of the violations of a full verification that VerifyChanges does not find.
void NoteWhatChangesMiss(std::span<Violation> violations, const Savepoint& start);

}  // namespace tenon
