#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <dlfcn.h>
#include <onnxruntime_c_api.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>
#include <stdexcept>

#include "lib/core/support/strings.h"
#include "lib/debug/isolation.h"
#include "tenon/debug/executor.h"

namespace tenon::debug {
namespace {

// ONNX Runtime 1.16. Asking for no more than is used lets older libraries serve.
constexpr uint32_t kApiVersion = 16;

// Never leaves this file.
struct RuntimeError {
  absl::Status status;
};

template <class Work>
auto Catching(const Work& work) -> absl::StatusOr<decltype(work())> {
  try {
    return work();
  } catch (const RuntimeError& error) {
    return error.status;
  }
}

// By name, since the runtime numbers the newer types differently from ONNX.
struct SameType {
  ElementType ours;
  ONNXTensorElementDataType theirs;
};
constexpr SameType kElementTypes[] = {
    {ElementType::kFloat32, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT},
    {ElementType::kUInt8, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8},
    {ElementType::kInt8, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8},
    {ElementType::kUInt16, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16},
    {ElementType::kInt16, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16},
    {ElementType::kInt32, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32},
    {ElementType::kInt64, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64},
    {ElementType::kString, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING},
    {ElementType::kBool, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL},
    {ElementType::kFloat16, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16},
    {ElementType::kFloat64, ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE},
    {ElementType::kUInt32, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32},
    {ElementType::kUInt64, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64},
    {ElementType::kComplex64, ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX64},
    {ElementType::kComplex128, ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX128},
    {ElementType::kBFloat16, ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16},
    {ElementType::kFloat8E4M3FN, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E4M3FN},
    {ElementType::kFloat8E4M3FNUZ, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E4M3FNUZ},
    {ElementType::kFloat8E5M2, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E5M2},
    {ElementType::kFloat8E5M2FNUZ, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E5M2FNUZ},
#if ORT_API_VERSION >= 19
    {ElementType::kUInt4, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT4},
    {ElementType::kInt4, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4},
#endif
#if ORT_API_VERSION >= 24
    {ElementType::kFloat4E2M1, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT4E2M1},
    {ElementType::kUInt2, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2},
    {ElementType::kInt2, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2},
#endif
};

RuntimeError LacksType(ElementType type) {
  return {absl::UnimplementedError(
      absl::StrCat("ONNX Runtime takes no input of the element type ", ToString(type)))};
}

ONNXTensorElementDataType ToRuntimeType(ElementType type) {
  const auto* found = std::ranges::find(kElementTypes, type, &SameType::ours);
  if (found != std::end(kElementTypes)) return found->theirs;
  throw LacksType(type);
}

ElementType FromRuntimeType(ONNXTensorElementDataType type) {
  const auto* found = std::ranges::find(kElementTypes, type, &SameType::theirs);
  if (found != std::end(kElementTypes)) return found->ours;
  throw RuntimeError{absl::UnimplementedError("an output's element type is unknown")};
}

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// On made-up inputs, some kernels leave part of an output unwritten, or read past an operand. With
// zeros in and around each buffer they do so alike in both models.
struct ZeroingAllocator : OrtAllocator {
  // A multiple of the alignment. The block's address is kept at the start of the first margin.
  static constexpr size_t kMargin = 512;
  static constexpr size_t kAlignment = 64;

  explicit ZeroingAllocator(const OrtMemoryInfo* memory) : OrtAllocator{}, memory(memory) {
    version = kApiVersion;
    Alloc = [](OrtAllocator*, size_t size) -> void* {
      size_t space = size + 2 * kMargin + kAlignment;
      void* const block = space > size ? std::calloc(space, 1) : nullptr;
      if (block == nullptr) throw std::bad_alloc();
      void* start = block;
      std::align(kAlignment, size + 2 * kMargin, start, space);
      *static_cast<void**>(start) = block;
      return static_cast<char*>(start) + kMargin;
    };
    Free = [](OrtAllocator*, void* data) {
      if (data != nullptr) std::free(*reinterpret_cast<void**>(static_cast<char*>(data) - kMargin));
    };
    Info = [](const OrtAllocator* self) {
      return static_cast<const ZeroingAllocator*>(self)->memory;
    };
  }

  const OrtMemoryInfo* memory;
};

// The C API, with errors as exceptions and values as attributes.
class Runtime {
 public:
  explicit Runtime(const OrtApi& api)
      : api_(api),
        memory_(Get(api.CreateCpuMemoryInfo, OrtDeviceAllocator, OrtMemTypeDefault),
                api.ReleaseMemoryInfo),
        zeroing_(memory_.get()) {
    env_.reset(Get(api_.CreateEnv, ORT_LOGGING_LEVEL_FATAL, "tenon"));
    Check(api_.RegisterAllocator(env_.get(), allocator_));
  }

  const OrtApi& api() const { return api_; }
  OrtEnv* env() const { return env_.get(); }
  Owned<OrtValue> Own(OrtValue* value) const { return {value, api_.ReleaseValue}; }

  void Check(OrtStatus* status) const {
    if (status == nullptr) return;
    const Owned<OrtStatus> owned(status, api_.ReleaseStatus);
    const std::string_view message = absl::StripAsciiWhitespace(api_.GetErrorMessage(status));
    const bool is_lacking = api_.GetErrorCode(status) == ORT_NOT_IMPLEMENTED ||
                            absl::StrContains(message, "is not a registered function/op");
    throw RuntimeError{{is_lacking ? absl::StatusCode::kUnimplemented : absl::StatusCode::kUnknown,
                        absl::StrCat("ONNX Runtime: ", Printable(message))}};
  }

  // Calls a function whose last parameter is its result.
  template <class... Parameters, class... Arguments>
  auto Get(OrtStatus* (*function)(Parameters...) noexcept, Arguments... arguments) const
      -> std::remove_pointer_t<
          std::tuple_element_t<sizeof...(Arguments), std::tuple<Parameters...>>> {
    decltype(Get(function, arguments...)) result = {};
    Check(function(arguments..., &result));
    return result;
  }

  template <class Count, class Name>
  void AppendNames(const OrtSession* session, Count count, Name name,
                   std::vector<std::string>& names) const {
    for (size_t i = 0, size = Get(count, session); i < size; ++i) {
      char* text = Get(name, session, i, allocator_);
      names.emplace_back(text);
      Check(api_.AllocatorFree(allocator_, text));
    }
  }

  Owned<OrtValue> ToValue(const Attribute& attribute) const {
    if (attribute.kind() == AttributeKind::kTensor) return ToValue(attribute.AsTensor());
    if (attribute.kind() != AttributeKind::kList) {
      throw RuntimeError{absl::UnimplementedError("an input is no tensor or sequence")};
    }
    std::vector<Owned<OrtValue>> owned;
    std::vector<const OrtValue*> items;
    for (const Attribute& item : attribute.AsList()) {
      items.push_back(owned.emplace_back(ToValue(item)).get());
    }
    return Own(Get(api_.CreateValue, items.data(), items.size(), ONNX_TYPE_SEQUENCE));
  }

  // A map becomes the list of its keys and its values.
  Attribute ToAttribute(OrtValue* value) const {
    if (value == nullptr || Get(api_.HasValue, value) == 0) return Attribute::None();
    if (Get(api_.IsTensor, value) != 0) return ToTensor(value);
    std::vector<Attribute> items;
    for (size_t i = 0, size = Get(api_.GetValueCount, value); i < size; ++i) {
      items.push_back(
          ToAttribute(Own(Get(api_.GetValue, value, static_cast<int>(i), allocator_)).get()));
    }
    return Attribute::List(std::move(items));
  }

 private:
  Owned<OrtTensorTypeAndShapeInfo> InfoOf(const OrtValue* value) const {
    return {Get(api_.GetTensorTypeAndShape, value), api_.ReleaseTensorTypeAndShapeInfo};
  }

  // Some versions, such as 1.24, take ONNX's number here and yet report their own. So the tensor
  // is asked for its type.
  Owned<OrtValue> Allocate(ElementType type, const Shape& shape) const {
    const ONNXTensorElementDataType wanted = ToRuntimeType(type);
    for (const auto number : {wanted, static_cast<ONNXTensorElementDataType>(type)}) {
      absl::StatusOr<Owned<OrtValue>> value = Catching([&] {
        return Own(
            Get(api_.CreateTensorAsOrtValue, allocator_, shape.data(), shape.size(), number));
      });
      if (!value.ok() && !absl::IsUnimplemented(value.status())) throw RuntimeError{value.status()};
      if (value.ok() && Get(api_.GetTensorElementType, InfoOf(value->get()).get()) == wanted) {
        return *std::move(value);
      }
    }
    throw LacksType(type);
  }

  Owned<OrtValue> ToValue(const Tensor& tensor) const {
    Owned<OrtValue> value = Allocate(tensor.element_type(), tensor.shape());
    if (tensor.element_type() == ElementType::kString) {
      std::vector<const char*> strings;
      for (const std::string& text : tensor.strings()) strings.push_back(text.c_str());
      Check(api_.FillStringTensor(value.get(), strings.data(), strings.size()));
    } else if (tensor.size() > 0) {
      std::memcpy(Get(api_.GetTensorMutableData, value.get()), tensor.bytes().data(),
                  tensor.bytes().size());
    }
    return value;
  }

  Tensor ToTensor(OrtValue* value) const {
    const Owned<OrtTensorTypeAndShapeInfo> info = InfoOf(value);
    Shape shape(Get(api_.GetDimensionsCount, info.get()));
    Check(api_.GetDimensions(info.get(), shape.data(), shape.size()));
    const ElementType type = FromRuntimeType(Get(api_.GetTensorElementType, info.get()));
    if (type == ElementType::kString) {
      std::vector<std::string> strings(Get(api_.GetTensorShapeElementCount, info.get()));
      for (size_t i = 0; i < strings.size(); ++i) {
        strings[i].resize(Get(api_.GetStringTensorElementLength, value, i));
        Check(api_.GetStringTensorElement(value, strings[i].size(), i, strings[i].data()));
      }
      return Tensor::Strings(std::move(shape), std::move(strings));
    }
    auto [tensor, bytes] = Tensor::Allocate(type, std::move(shape));
    if (!bytes.empty())
      std::memcpy(bytes.data(), Get(api_.GetTensorMutableData, value), bytes.size());
    return tensor;
  }

  const OrtApi& api_;
  Owned<OrtMemoryInfo> memory_;
  ZeroingAllocator zeroing_;
  OrtAllocator* allocator_ = &zeroing_;
  Owned<OrtEnv> env_{nullptr, api_.ReleaseEnv};
};

class Session final : public Program {
 public:
  Session(std::shared_ptr<const Runtime> runtime, OrtSession* session, size_t unwanted_outputs)
      : runtime_(std::move(runtime)), session_(session, runtime_->api().ReleaseSession) {
    const OrtApi& api = runtime_->api();
    runtime_->AppendNames(session, api.SessionGetInputCount, api.SessionGetInputName, inputs_);
    runtime_->AppendNames(session, api.SessionGetOverridableInitializerCount,
                          api.SessionGetOverridableInitializerName, inputs_);
    runtime_->AppendNames(session, api.SessionGetOutputCount, api.SessionGetOutputName, outputs_);
    outputs_.resize(outputs_.size() - unwanted_outputs);
  }

  absl::StatusOr<Values> Run(const Values& inputs) override {
    return Catching([&] { return RunOrThrow(inputs); });
  }

 private:
  Values RunOrThrow(const Values& inputs) {
    std::vector<Owned<OrtValue>> owned;
    std::vector<const char*> input_names;
    std::vector<const OrtValue*> input_values;
    for (const std::string& name : inputs_) {
      const auto found = inputs.find(name);
      if (found == inputs.end() || found->second.kind() == AttributeKind::kNone) continue;
      input_names.push_back(name.c_str());
      input_values.push_back(owned.emplace_back(runtime_->ToValue(found->second)).get());
    }
    std::vector<const char*> output_names;
    output_names.reserve(outputs_.size());
    for (const std::string& name : outputs_) output_names.push_back(name.c_str());
    std::vector<OrtValue*> output_values(outputs_.size());
    runtime_->Check(runtime_->api().Run(
        session_.get(), nullptr, input_names.data(), input_values.data(), input_values.size(),
        output_names.data(), outputs_.size(), output_values.data()));
    owned.clear();
    for (OrtValue* value : output_values) owned.push_back(runtime_->Own(value));
    Values outputs;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      outputs[outputs_[i]] = runtime_->ToAttribute(owned[i].get());
      owned[i].reset();
    }
    return outputs;
  }

  std::shared_ptr<const Runtime> runtime_;
  Owned<OrtSession> session_;
  std::vector<std::string> inputs_;
  std::vector<std::string> outputs_;
};

std::unique_ptr<Program> OpenSession(const std::shared_ptr<const Runtime>& runtime, int threads,
                                     const ModelRequest& model) {
  const OrtApi& api = runtime->api();
  const Owned<OrtSessionOptions> owned(runtime->Get(api.CreateSessionOptions),
                                       api.ReleaseSessionOptions);
  OrtSessionOptions* options = owned.get();
  runtime->Check(api.SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_FATAL));
  runtime->Check(api.SetIntraOpNumThreads(options, threads));
  // Each session runs a few times at most, so preparing for many runs does not pay.
  runtime->Check(api.DisableCpuMemArena(options));
  runtime->Check(api.DisableMemPattern(options));
  runtime->Check(api.AddSessionConfigEntry(options, "session.use_env_allocators", "1"));
  if (!model.optimize) {
    runtime->Check(api.SetSessionGraphOptimizationLevel(options, ORT_DISABLE_ALL));
    runtime->Check(api.AddSessionConfigEntry(options, "session.disable_prepacking", "1"));
  }
  if (!model.bytes.empty() && !model.path.empty()) {
    runtime->Check(
        api.AddSessionConfigEntry(options, "session.model_external_initializers_file_folder_path",
                                  std::filesystem::absolute(model.path).parent_path().c_str()));
  }
  OrtSession* session =
      model.bytes.empty()
          ? runtime->Get(api.CreateSession, runtime->env(), model.path.c_str(), options)
          : runtime->Get(api.CreateSessionFromArray, runtime->env(), model.bytes.data(),
                         model.bytes.size(), options);
  return std::make_unique<Session>(runtime, session, model.unwanted_outputs);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Executor>> LoadOnnxRuntime(const OnnxRuntimeOptions& options) {
  const std::string library = options.library.empty() ? "libonnxruntime.so.1" : options.library;
  // Local, because the runtime holds its own ONNX and protobuf.
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = handle != nullptr ? dlsym(handle, "OrtGetApiBase") : nullptr;
  if (entry == nullptr) {
    return absl::NotFoundError(absl::StrCat("ONNX Runtime cannot be loaded: ", dlerror()));
  }
  const OrtApiBase& base = *reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
  const OrtApi* api = base.GetApi(kApiVersion);
  if (api == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        library, " is ONNX Runtime ", base.GetVersionString(), "; 1.", kApiVersion, " is needed"));
  }
  // The runtime starts only in the workers, so none is forked with one of its locks held.
  const auto open = [api, threads = options.threads, runtime = std::shared_ptr<const Runtime>()](
                        const ModelRequest& model) mutable {
    return Catching([&] {
      if (runtime == nullptr) runtime = std::make_shared<Runtime>(*api);
      return OpenSession(runtime, threads, model);
    });
  };
  return MakeIsolatedExecutor(open, options);
}

}  // namespace tenon::debug
