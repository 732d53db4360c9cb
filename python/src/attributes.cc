#include "python/src/attributes.h"

#include <absl/strings/str_cat.h>
#include <nanobind/stl/vector.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <deque>

#include "tenon/support/limits.h"
#include "tenon/text/text.h"

namespace tenon::python {
namespace {

// What a NumPy array is a view of.
struct TensorData {
  Tensor tensor;
  std::span<const std::byte> bytes = tensor.bytes();
  // Null unless it came from a model.
  std::shared_ptr<WatchedFiles> watched;
  std::shared_ptr<const LentBytes> lent;
};

// An attribute as `.tir` writes it.
struct Spelling {
  std::string text;
};

struct TableHandle : Handle<Table> {
  TableHandle(ModuleHandle& home, Table parts) : Handle(home, &table), table(std::move(parts)) {}
  Table table;
};

// NumPy's `ufunc.at` writes even to a read-only array. A file's mapping is private, so with this
// that changes a copy of the page, where it would end the process.
void SurviveWrites(std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  const size_t offset = reinterpret_cast<uintptr_t>(bytes.data()) % sysconf(_SC_PAGESIZE);
  mprotect(const_cast<std::byte*>(bytes.data()) - offset, bytes.size() + offset,
           PROT_READ | PROT_WRITE);
}

// A copy does not know the file that its tensor was read from, so ask once it is made.
void RequireUnchangedFile(const TensorData& data) {
  if (data.watched == nullptr) return;
  if (const absl::Status status = CheckSourceOf(data.tensor); !status.ok()) {
    throw IrError(absl::StrCat("the array is a view of a model's file: ", status.message()));
  }
}

TensorData LendTensor(const Workspace& workspace, const Tensor& tensor) {
  return {.tensor = tensor,
          .watched = workspace.watched,
          .lent = std::make_shared<LentBytes>(tensor, workspace.lent_tensors, workspace.watched)};
}

int GetTensorBuffer(PyObject* self, Py_buffer* view, int flags) {
  const std::span<const std::byte> bytes =
      nb::inst_ready(self) ? nb::inst_ptr<TensorData>(self)->bytes : std::span<const std::byte>();
  SurviveWrites(bytes);
  return PyBuffer_FillInfo(view, self, const_cast<std::byte*>(bytes.data()), std::ssize(bytes),
                           /*readonly=*/1, flags);
}

Tensor CopyOf(ElementType type, const Shape& shape, std::span<const std::byte> bytes) {
  if (type == ElementType::kString || CountBytes(type, shape) != std::ssize(bytes)) {
    throw IrError("a tensor's bytes do not fit its element type and shape");
  }
  const auto [tensor, storage] = Tensor::Allocate(type, shape);
  std::ranges::copy(bytes, storage.begin());
  return tensor;
}

nb::object MakeTensorData(int64_t element_type, const Shape& shape, nb::handle buffer) {
  Py_buffer view;
  if (PyObject_GetBuffer(buffer.ptr(), &view, PyBUF_SIMPLE) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> held(&view, PyBuffer_Release);
  const std::span bytes(static_cast<const std::byte*>(view.buf), static_cast<size_t>(view.len));
  return nb::cast(TensorData{CopyOf(ElementTypeFromNumber(element_type).value(), shape, bytes)});
}

nb::object MakeStringData(const Shape& shape, const std::vector<Text>& texts) {
  std::vector<std::string> strings(texts.size());
  std::ranges::transform(texts, strings.begin(), &Text::bytes);
  return nb::cast(TensorData{Tensor::Strings(shape, std::move(strings))});
}

template <class Items, class Convert>
nb::list ListOf(const Items& items, const Convert& convert) {
  nb::list list;
  for (const auto& item : items) list.append(convert(item));
  return list;
}

// The narrowest kind of list that holds the items.
Attribute ListFrom(std::vector<Attribute> items) {
  const auto all_are = [&](AttributeKind kind, AttributeKind other) {
    return std::ranges::all_of(
        items, [=](const Attribute& item) { return item.kind() == kind || item.kind() == other; });
  };
  const auto collect = [&](auto get) {
    std::vector<decltype(get(items[0]))> all(items.size());
    std::ranges::transform(items, all.begin(), get);
    return Attribute(std::move(all));
  };
  using enum AttributeKind;
  if (all_are(kInt, kInt)) return collect([](const Attribute& item) { return item.AsInt(); });
  if (all_are(kString, kString)) {
    return collect([](const Attribute& item) { return item.AsString(); });
  }
  if (!all_are(kInt, kFloat)) return Attribute::List(std::move(items));
  return collect([](const Attribute& item) {
    return item.kind() == kInt ? static_cast<double>(item.AsInt()) : item.AsFloat();
  });
}

Attribute AttributeFrom(const Workspace& workspace, nb::handle value, size_t depth) {
  if (depth > kMaxNestingDepth) {
    throw IrError(absl::StrCat("attributes nest at most ", kMaxNestingDepth, " deep"));
  }
  PyObject* const object = value.ptr();
  if (value.is_none()) return Attribute::None();
  if (PyBool_Check(object)) return object == Py_True;
  if (PyFloat_Check(object)) return PyFloat_AS_DOUBLE(object);
  if (PyLong_Check(object)) {
    const int64_t number = PyLong_AsLongLong(object);
    if (number == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
    return number;
  }
  if (Text text; (PyUnicode_Check(object) || PyBytes_Check(object)) && nb::try_cast(value, text)) {
    return std::move(text.bytes);
  }
  if (PyList_Check(object) || PyTuple_Check(object)) {
    std::vector<Attribute> items;
    for (const nb::handle item : ItemsOf(value)) {
      items.push_back(AttributeFrom(workspace, item, depth + 1));
    }
    return ListFrom(std::move(items));
  }
  if (PyDict_Check(object)) {
    std::deque<Text> names;
    std::vector<NamedAttribute> fields;
    for (const nb::handle item : nb::borrow<nb::dict>(value).items()) {
      if (!nb::try_cast(item[0], names.emplace_back())) {
        throw nb::type_error("the keys of a dict in an attribute are strings");
      }
      fields.push_back({names.back().bytes, AttributeFrom(workspace, item[1], depth + 1)});
    }
    return Attribute::Record(fields);
  }
  if (const TensorData* data = nullptr; nb::try_cast(value, data)) {
    // This model does not watch the files of another.
    const Tensor& tensor = data->tensor;
    const bool is_foreign =
        data->watched != nullptr && data->watched != workspace.watched && !data->bytes.empty();
    if (!is_foreign) return tensor;
    const Tensor copy = CopyOf(tensor.element_type(), tensor.shape(), data->bytes);
    RequireUnchangedFile(*data);
    return copy;
  }
  if (const Spelling* spelling = nullptr; nb::try_cast(value, spelling)) {
    const absl::StatusOr<Attribute> parsed = ParseAttribute(*workspace.context, spelling->text);
    if (!parsed.ok()) throw IrError(std::string(parsed.status().message()));
    return *parsed;
  }
  return AttributeFrom(workspace, AskBridge("plain_attribute", value), depth + 1);
}

void BindTable(nb::module_& module) {
  nb::class_<TableHandle>(module, "Table", Owned<TableHandle>())
      .def("names",
           [](const TableHandle& self) {
             return ListOf(Reading(self)->read(),
                           [](const NamedAttribute& entry) { return ToStr(entry.name); });
           })
      .def("has",
           [](const TableHandle& self, const Text& name) {
             return Reading(self)->read().Find(name.bytes) != nullptr;
           })
      .def(
          "get",
          [](const TableHandle& self, const Text& name, nb::handle fallback) {
            std::optional<Attribute> copy;
            if (const Reading table(self);
                const Attribute* found = table->read().Find(name.bytes)) {
              copy = *found;
            }
            return copy ? ToPython(self.module.workspace, *copy) : nb::borrow(fallback);
          },
          nb::arg(), nb::arg().none())
      .def(
          "set",
          [](const TableHandle& self, const Text& name, nb::handle value) {
            const Editing table(self);
            table->write(name.bytes, ToAttribute(self.module.workspace, value), table.at);
          },
          nb::arg(), nb::arg().none())
      .def("remove", [](const TableHandle& self, const Text& name) {
        const Editing table(self);
        table->write(name.bytes, {}, table.at);
      });
}

}  // namespace

nb::object ToPython(const Workspace& workspace, const Attribute& attribute) {
  switch (attribute.kind()) {
    case AttributeKind::kNull:
    case AttributeKind::kNone:
      return nb::none();
    case AttributeKind::kBool:
      return nb::cast(attribute.AsBool());
    case AttributeKind::kInt:
      return nb::cast(attribute.AsInt());
    case AttributeKind::kFloat:
      return nb::cast(attribute.AsFloat());
    case AttributeKind::kString:
      return ToStr(attribute.AsString());
    case AttributeKind::kTensor:
      return AskBridge("array_of", nb::cast(LendTensor(workspace, attribute.AsTensor())));
    case AttributeKind::kType:
      return ToPython(attribute.AsType());
    case AttributeKind::kInts:
      return nb::cast(attribute.AsInts());
    case AttributeKind::kFloats:
      return nb::cast(attribute.AsFloats());
    case AttributeKind::kStrings:
      return ListOf(attribute.AsStrings(), ToStr);
    case AttributeKind::kList:
      return ListOf(attribute.AsList(),
                    [&](const Attribute& item) { return ToPython(workspace, item); });
    case AttributeKind::kRecord: {
      nb::dict fields;
      for (const auto& [name, field] : attribute.AsRecord()) {
        fields[ToStr(name)] = ToPython(workspace, field);
      }
      // A dict cannot hold a name twice.
      if (fields.size() == attribute.AsRecord().size()) return fields;
      break;
    }
    case AttributeKind::kReference:
    case AttributeKind::kCustom:
      break;
  }
  return AskBridge("Attribute", ToStr(ToString(attribute)));
}

Attribute ToAttribute(const Workspace& workspace, nb::handle value) {
  return AttributeFrom(workspace, value, 0);
}

Attribute ToOptionalAttribute(const Workspace& workspace, nb::handle value) {
  return value.is_none() ? Attribute() : ToAttribute(workspace, value);
}

void ExportAnnotation(Context& context, std::string_view key) {
  if (key.starts_with("onnx.") || key.starts_with("tenon.") ||
      context.registry().annotation_policy(key).is_exported) {
    return;
  }
  try {
    context.registry().AddAnnotation(key, {.is_exported = true});
  } catch (const IrError&) {
    return;  // its dialect has decided otherwise
  }
}

nb::object MakeMapping(ModuleHandle& module, Table table) {
  return AskBridge("Attributes", MakeObject<TableHandle>(module, std::move(table)));
}

void BindAttributes(nb::module_& module) {
  static const PyType_Slot kBuffer[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(GetTensorBuffer)},
                                        {}};
  nb::class_<TensorData>(module, "TensorData", nb::type_slots(kBuffer))
      .def_static("of_bytes", MakeTensorData)
      .def_static("of_strings", MakeStringData)
      .def_prop_ro(
          "element_type",
          [](const TensorData& self) { return static_cast<int>(self.tensor.element_type()); })
      .def_prop_ro("shape", [](const TensorData& self) { return self.tensor.shape(); })
      .def("require_unchanged_file", RequireUnchangedFile)
      .def("strings", [](const TensorData& self) { return ListOf(self.tensor.strings(), ToStr); });
  nb::class_<Spelling>(module, "Spelling").def("__init__", [](Spelling* self, const Text& text) {
    new (self) Spelling{text.bytes};
  });
  BindTable(module);
}

}  // namespace tenon::python
