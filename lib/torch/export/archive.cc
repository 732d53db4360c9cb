// A `.pt2` file is a zip archive, with all its entries in one folder of any name:
//
//     models/NAME.json                           the program
//     data/weights/NAME_weights_config.json      which entry holds each weight, and in what layout
//     data/constants/NAME_constants_config.json  the same for constants, and buffers that are not
//     saved

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include <map>

#include "lib/torch/export/program.h"
#include "lib/unzip/zip_archive.h"
#include "tenon/ir/dim.h"
#include "tenon/support/refusal.h"
#include "tenon/torch/export.h"

namespace tenon::torch {
namespace exported {
namespace {

template <class T>
T ValueOrRefuse(absl::StatusOr<T> result) {
  if (!result.ok()) Refuse(result.status().message());
  return *std::move(result);
}

struct UnpackedEntry final : TensorOwner {
  explicit UnpackedEntry(std::string unpacked) : bytes(std::move(unpacked)) {}
  std::string bytes;
};

class ArchiveReader {
 public:
  explicit ArchiveReader(const std::shared_ptr<const InputFile>& file)
      : file_(file), zip_(ValueOrRefuse(ZipArchive::Open(file->bytes(), file.get()))) {
    const std::string_view folder = FindFolder();
    for (size_t i = 0; i < zip_.entries().size(); ++i) {
      std::string_view name = zip_.entries()[i].name;
      if (absl::ConsumePrefix(&name, folder) && !entries_.try_emplace(name, i).second) {
        Refuse("the archive has the entry ", Named(name), " twice");
      }
    }
  }

  std::unique_ptr<Module> Read(Context& context, std::vector<Diagnostic>* warnings) {
    if (entries_.contains("byteorder") && Text("byteorder") != "little") {
      Refuse("the archive was written on a big-endian machine, which is not supported");
    }
    const std::string name = ChooseProgram();
    const std::string path = absl::StrCat("models/", name, ".json");
    const Document program = Document::Parse(Text(path), path);
    RequireKnownSchema(program.root());
    for (const std::string_view kind : {"weights", "constants"}) ReadIndex(name, kind);
    const auto find_weight = [this](std::string_view weight, Field) { return FindWeight(weight); };
    return BuildModule(context, program.root(), find_weight, warnings);
  }

 private:
  struct Memory {
    std::span<const std::byte> bytes;
    std::shared_ptr<const TensorOwner> owner;
  };
  struct Payload {
    std::string folder;
    Field description;
  };

  // With its slash. Empty if the entries are at the top.
  std::string_view FindFolder() const {
    const auto folder_of = [&](std::string_view file) -> std::optional<std::string_view> {
      for (const ZipArchive::Entry& entry : zip_.entries()) {
        std::string_view name = entry.name;
        if (absl::ConsumeSuffix(&name, file) && (name.empty() || name.ends_with('/'))) return name;
      }
      return std::nullopt;
    };
    if (const std::optional<std::string_view> folder = folder_of("archive_format")) return *folder;
    if (folder_of("serialized_exported_program.json")) {
      Refuse(
          "the weights in 'serialized_state_dict.pt' are a pickle, and Tenon unpickles "
          "nothing; save the program with PyTorch 2.9 or later");
    }
    if (folder_of("data.pkl")) {
      Refuse(
          "the file is a PyTorch checkpoint or a TorchScript archive, whose 'data.pkl' is a "
          "pickle; save the model with torch.export.save, or use tenon.from_torch");
    }
    Refuse("the file is a zip archive, and no .pt2 file of torch.export.save; unpack it first");
  }

  std::string ChooseProgram() const {
    std::vector<std::string> names;
    for (auto [entry, index] : entries_) {
      std::string_view name = entry;
      if (!absl::ConsumePrefix(&name, "models/") || !absl::ConsumeSuffix(&name, ".json")) continue;
      if (name == "model") return std::string(name);
      names.emplace_back(name);
    }
    if (names.size() == 1) return names[0];
    if (names.empty())
      Refuse("the archive has no program in 'models/'; it may hold only compiled code");
    Refuse("the archive has several programs (", Named(absl::StrJoin(names, ", ")),
           "); save one alone");
  }

  size_t IndexOf(std::string_view path) const {
    const auto found = entries_.find(path);
    if (found == entries_.end()) Refuse("the archive lacks the entry ", Named(path));
    return found->second;
  }

  std::string Text(std::string_view path) {
    const size_t index = IndexOf(path);
    if (zip_.entries()[index].size > kMaxJsonBytes) {
      Refuse(Named(path), " is larger than the limit of ", kMaxJsonBytes >> 20, " MiB");
    }
    return ValueOrRefuse(zip_.Unpack(index));
  }

  void ReadIndex(std::string_view program, std::string_view kind) {
    const std::string folder = absl::StrCat("data/", kind, "/");
    const std::string path = absl::StrCat(folder, program, "_", kind, "_config.json");
    if (const std::string pickle = absl::StrCat(folder, program, ".pt");
        entries_.contains(pickle)) {
      Refuse("the entry ", Named(pickle),
             " is a pickle, and Tenon unpickles nothing; save the "
             "program with PyTorch 2.9 or later");
    }
    const std::string_view lasting = entries_.contains(path) ? entries_.find(path)->first : "";
    const Document& index = indexes_.emplace_back(Document::Parse(Text(path), lasting));
    for (const Field payload : index.root()["config"].Members()) {
      payloads_.try_emplace(payload.key(), Payload{folder, payload});
    }
  }

  const Memory& MemoryOf(const std::string& path) {
    const size_t index = IndexOf(path);
    Memory& memory = memories_[index];
    if (memory.owner != nullptr) return memory;
    if (!zip_.entries()[index].is_compressed) {
      return memory = {std::as_bytes(std::span(ValueOrRefuse(zip_.Locate(index)))), file_};
    }
    const auto unpacked = std::make_shared<UnpackedEntry>(ValueOrRefuse(zip_.Unpack(index)));
    return memory = {std::as_bytes(std::span(unpacked->bytes)), unpacked};
  }

  StoredWeight FindWeight(std::string_view name) {
    const auto found = payloads_.find(name);
    if (found == payloads_.end()) Refuse("the weight ", Named(name), " is missing");
    const auto& [folder, description] = found->second;
    const std::string path = absl::StrCat(folder, description["path_name"].Text());
    if (description["use_pickle"].Bool()) {
      Refuse("the weight ", Named(name), " in ", Named(path),
             " is a pickle, and Tenon unpickles "
             "nothing; replace tensor subclasses with plain tensors before exporting");
    }
    const Field meta = description["tensor_meta"];
    const Memory& memory = MemoryOf(path);
    const Dim start =
        Dim(meta["storage_offset"]["as_int"].Int()) * (BitWidth(DenseElementType(meta)) / 8);
    // An empty tensor may start anywhere.
    const bool is_inside =
        start.is_number() && start.number() >= 0 && start.number() <= std::ssize(memory.bytes);
    return {name, meta, is_inside ? memory.bytes.subspan(start.number()) : memory.bytes.first(0),
            memory.owner};
  }

  std::shared_ptr<const InputFile> file_;
  ZipArchive zip_;
  // By their paths in the folder.
  std::map<std::string_view, size_t> entries_;
  std::vector<Document> indexes_;
  absl::flat_hash_map<std::string_view, Payload> payloads_;
  absl::flat_hash_map<size_t, Memory> memories_;
};

}  // namespace
}  // namespace exported

absl::StatusOr<std::unique_ptr<Module>> ReadArchive(Context& context,
                                                    const std::shared_ptr<const InputFile>& file,
                                                    std::vector<Diagnostic>* warnings) {
  try {
    return exported::ArchiveReader(file).Read(context, warnings);
  } catch (const Refusal& refusal) {
    if (absl::Status changed = file->CheckUnchanged(); !changed.ok()) return changed;
    return absl::InvalidArgumentError(absl::StrCat(file->name(), ": ", refusal.what()));
  }
}

}  // namespace tenon::torch
