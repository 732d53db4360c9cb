#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <dlfcn.h>
#include <onnxruntime_c_api.h>

#include <cstring>
#include <stdexcept>

#include "lib/debug/scratch_folder.h"
#include "lib/support/status_macros.h"
#include "lib/support/strings.h"
#include "tenon/debug/executor.h"
#include "tenon/onnx/onnx.h"
#include "tenon/pass/census.h"

namespace tenon::debug {
namespace {

// ONNX Runtime 1.16. Asking for no more than is used lets older libraries serve.
constexpr uint32_t kApiVersion = 16;
// Protobuf's limit is 2 GiB, for the weights and all else.
constexpr int64_t kMaxBytesInMemory = int64_t{3} << 29;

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

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// The C API, with errors as exceptions and values as attributes.
class Runtime {
 public:
  explicit Runtime(const OrtApi& api) : api_(api) {
    env_.reset(Get(api_.CreateEnv, ORT_LOGGING_LEVEL_FATAL, "tenon"));
    allocator_ = Get(api_.GetAllocatorWithDefaultOptions);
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
  Owned<OrtValue> ToValue(const Tensor& tensor) const {
    Owned<OrtValue> value =
        Own(Get(api_.CreateTensorAsOrtValue, allocator_, tensor.shape().data(), tensor.rank(),
                static_cast<ONNXTensorElementDataType>(tensor.element_type())));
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
    const Owned<OrtTensorTypeAndShapeInfo> info(Get(api_.GetTensorTypeAndShape, value),
                                                api_.ReleaseTensorTypeAndShapeInfo);
    Shape shape(Get(api_.GetDimensionsCount, info.get()));
    Check(api_.GetDimensions(info.get(), shape.data(), shape.size()));
    const auto type = ElementTypeFromNumber(Get(api_.GetTensorElementType, info.get()));
    if (!type) throw RuntimeError{absl::UnimplementedError("an output's element type is unknown")};
    if (type == ElementType::kString) {
      std::vector<std::string> strings(Get(api_.GetTensorShapeElementCount, info.get()));
      for (size_t i = 0; i < strings.size(); ++i) {
        strings[i].resize(Get(api_.GetStringTensorElementLength, value, i));
        Check(api_.GetStringTensorElement(value, strings[i].size(), i, strings[i].data()));
      }
      return Tensor::Strings(std::move(shape), std::move(strings));
    }
    auto [tensor, bytes] = Tensor::Allocate(*type, std::move(shape));
    if (!bytes.empty())
      std::memcpy(bytes.data(), Get(api_.GetTensorMutableData, value), bytes.size());
    return tensor;
  }

  const OrtApi& api_;
  Owned<OrtEnv> env_{nullptr, api_.ReleaseEnv};
  OrtAllocator* allocator_ = nullptr;
};

class Session final : public Program {
 public:
  Session(std::shared_ptr<const Runtime> runtime, OrtSession* session)
      : runtime_(std::move(runtime)), session_(session, runtime_->api().ReleaseSession) {
    const OrtApi& api = runtime_->api();
    runtime_->AppendNames(session, api.SessionGetInputCount, api.SessionGetInputName, inputs_);
    runtime_->AppendNames(session, api.SessionGetOverridableInitializerCount,
                          api.SessionGetOverridableInitializerName, inputs_);
    runtime_->AppendNames(session, api.SessionGetOutputCount, api.SessionGetOutputName, outputs_);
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

class OnnxRuntime final : public Executor {
 public:
  OnnxRuntime(const OrtApi& api, int threads)
      : runtime_(std::make_shared<Runtime>(api)),
        options_(runtime_->Get(api.CreateSessionOptions), api.ReleaseSessionOptions) {
    runtime_->Check(api.SetSessionGraphOptimizationLevel(options_.get(), ORT_DISABLE_ALL));
    runtime_->Check(api.SetSessionLogSeverityLevel(options_.get(), ORT_LOGGING_LEVEL_FATAL));
    runtime_->Check(api.SetIntraOpNumThreads(options_.get(), threads));
    // Each session runs a few times at most, so preparing for many runs does not pay.
    runtime_->Check(api.DisableCpuMemArena(options_.get()));
    runtime_->Check(api.DisableMemPattern(options_.get()));
    runtime_->Check(api.AddSessionConfigEntry(options_.get(), "session.disable_prepacking", "1"));
  }

  absl::StatusOr<std::unique_ptr<Program>> Load(const Module& module) override {
    if (TakeCensus(module).weight_bytes > kMaxBytesInMemory) {
      const ScratchFolder folder;
      const std::string path = folder.Path("model.onnx");
      if (const absl::Status status = onnx::Save(module, path); !status.ok()) {
        return absl::UnimplementedError(status.message());
      }
      return LoadFile(path);
    }
    const absl::StatusOr<std::string> bytes = onnx::Serialize(module);
    if (!bytes.ok()) return absl::UnimplementedError(bytes.status().message());
    return Open(runtime_->api().CreateSessionFromArray, bytes->data(), bytes->size());
  }

  absl::StatusOr<std::unique_ptr<Program>> LoadFile(const std::string& path) override {
    return Open(runtime_->api().CreateSession, path.c_str());
  }

 private:
  template <class Create, class... Source>
  absl::StatusOr<std::unique_ptr<Program>> Open(Create create, Source... source) {
    return Catching([&]() -> std::unique_ptr<Program> {
      return std::make_unique<Session>(
          runtime_, runtime_->Get(create, runtime_->env(), source..., options_.get()));
    });
  }

  std::shared_ptr<const Runtime> runtime_;
  Owned<OrtSessionOptions> options_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Executor>> LoadOnnxRuntime(const OnnxRuntimeOptions& options) {
#ifdef __APPLE__
  const std::string library = options.library.empty() ? "libonnxruntime.dylib" : options.library;
#else
  const std::string library = options.library.empty() ? "libonnxruntime.so.1" : options.library;
#endif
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
  return Catching([&]() -> std::unique_ptr<Executor> {
    return std::make_unique<OnnxRuntime>(*api, options.threads);
  });
}

}  // namespace tenon::debug
