#pragma once

// How the IR holds what ONNX has and it has no field for. docs/reference/onnx.md lists these too.

#include <string_view>

#include "tenon/ir/node.h"
#include "tenon/onnx/descriptions.h"

namespace tenon::onnx {

/// A sparse weight. Its attribute `value` is the record {values, indices, dims}.
inline constexpr OpName kSparseInitializer("tenon", "SparseInitializer");

/// It refers to values by name, from its attributes.
inline constexpr OpName kGradient("ai.onnx.preview.training", "Gradient");

/// Ends the label of a block that is one of an attribute's list of graphs.
inline constexpr std::string_view kGraphListSuffix = "[]";

namespace key {

/// Starts each of these keys.
inline constexpr std::string_view kPrefix = "onnx.";

/// On anything.
inline constexpr std::string_view kDoc = "onnx.doc";
inline constexpr std::string_view kMetadata = "onnx.metadata";
inline constexpr std::string_view kName = "onnx.name";
inline constexpr std::string_view kUnknownFields = "onnx.unknown_fields";
inline constexpr std::string_view kUnknownInMetadata = "onnx.unknown_in_metadata";

/// On the module.
inline constexpr std::string_view kIrVersion = "onnx.ir_version";
inline constexpr std::string_view kProducerName = "onnx.producer_name";
inline constexpr std::string_view kProducerVersion = "onnx.producer_version";
inline constexpr std::string_view kDomain = "onnx.domain";
inline constexpr std::string_view kModelVersion = "onnx.model_version";
inline constexpr std::string_view kTrainingInfo = "onnx.training_info";
inline constexpr std::string_view kDataFiles = "onnx.data_files";

/// On blocks.
inline constexpr std::string_view kUntyped = "onnx.untyped";
inline constexpr std::string_view kUnknownInOpsets = "onnx.unknown_in_opsets";

/// On nodes.
inline constexpr std::string_view kSpelling = "onnx.spelling";
inline constexpr std::string_view kAttributes = "onnx.attributes";
inline constexpr std::string_view kInputPosition = "onnx.input_position";

/// On values and ports.
inline constexpr std::string_view kType = "onnx.type";
inline constexpr std::string_view kTensor = "onnx.tensor";
inline constexpr std::string_view kHidden = "onnx.hidden";
inline constexpr std::string_view kStacked = "onnx.stacked";

}  // namespace key
}  // namespace tenon::onnx
