#pragma once

#include <cstdint>

#include "tenon/pass/pass.h"

namespace tenon::onnx {

/// What a pass of the interface has done to the inputs, as far as the numeric check must know.
enum class InputChange : uint8_t {
  kNone,       ///< The model before it takes the same inputs.
  kNewInputs,  ///< The model before it computed some of them.
  kNewBatch,   ///< The model before it takes them one old batch at a time.
};

/// Tells the host, if that has lent an InputChange.
inline void DeclareInputChange(const PassContext& context, InputChange change) {
  if (auto* declared = context.host<InputChange>()) *declared = change;
}

}  // namespace tenon::onnx
