#pragma once

// What must hold for every input that a reader accepts. A check that fails throws.

#include <absl/status/status.h>

#include <string_view>

#include "tenon/ir/module.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/support/file.h"

namespace tenon::fuzz {

void Expect(bool holds, std::string_view otherwise, std::string_view detail = "");

// A refusal has a message, and comes before memory runs out.
void CheckRefusal(const absl::Status& status);

// The module's `.tir` parses, and prints the same again.
void CheckPrinting(const Module& module);

// The writer refuses the module, or what it writes loads and verifies.
void CheckExport(const Module& module, FileFormat format);

// In a pipeline that the fuzzer made up, a pass may come before those that it needs.
enum class Order { kStock, kAny };

// The passes refuse the module, which gives false, or leave a valid one that prints and exports.
bool CheckPipeline(Module& module, const Pipeline& pipeline, Order order, RunOptions options = {});

}  // namespace tenon::fuzz
