#pragma once

// Load, Optimize and Save, for a model of any format. Link tenon::tenon.

#include "tenon/driver/inspect.h"
#include "tenon/driver/model.h"     // IWYU pragma: export
#include "tenon/driver/optimize.h"  // IWYU pragma: export
