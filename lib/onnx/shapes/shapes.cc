#include "lib/onnx/shapes/shapes.h"

void tenon::onnx::AddShapeRules(std::string_view, int64_t, OpDef&) {}
