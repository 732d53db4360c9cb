#pragma once

// All that a pass, a rule or an operator definition usually needs. To run passes, add
// tenon/pass/pass_manager.h; to read and write models, tenon/onnx/onnx.h or tenon/text/text.h.

#include "tenon/eval/folding.h"
#include "tenon/ir/annotation.h"
#include "tenon/ir/builder.h"
#include "tenon/ir/clone.h"
#include "tenon/ir/context.h"
#include "tenon/ir/control_flow.h"
#include "tenon/ir/journal.h"
#include "tenon/ir/module.h"
#include "tenon/pass/pass.h"
#include "tenon/pass/registry.h"
#include "tenon/rewrite/rewriter.h"
#include "tenon/shape/inference.h"
#include "tenon/verify/checker.h"
