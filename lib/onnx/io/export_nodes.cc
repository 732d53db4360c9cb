// Exporter's work on nodes.

#include <absl/container/flat_hash_set.h>
#include <absl/strings/strip.h>

#include <algorithm>

#include "lib/core/ir/operands_ahead.h"
#include "lib/onnx/io/exporter.h"
#include "tenon/text/text.h"

namespace tenon::onnx {
namespace {

constexpr int64_t kOpsetWithSequenceIdentity = 14;
constexpr int64_t kOpsetWithOptionalIdentity = 16;

std::string NameInErrors(const Node& node) {
  std::string text = Printable(ToString(node.name()));
  if (const std::string place = ToString(node.location()); !place.empty()) {
    absl::StrAppend(&text, " (", Printable(place), ")");
  } else if (node.num_outputs() > 0) {
    absl::StrAppend(&text, " (which makes ", ToString(node.output()), ")");
  }
  return text;
}

void AddPlainNode(const OpName& op, std::initializer_list<std::string_view> inputs,
                  std::string_view output, int field, WireWriter& out,
                  const pb::AttributeProto* attribute = nullptr) {
  using Proto = pb::NodeProto;
  out.AddNested(field, [&] {
    for (const std::string_view input : inputs) out.AddText(Proto::kInputFieldNumber, input);
    out.AddText(Proto::kOutputFieldNumber, output);
    out.AddText(Proto::kOpTypeFieldNumber, op.name());
    if (attribute != nullptr) out.AddMessage(Proto::kAttributeFieldNumber, *attribute);
  });
}

// An attribute of a node that has blocks.
struct PendingAttribute {
  std::string_view name;
  // Undefined unless it is made of blocks, and then `fields` lacks what follows them.
  pb::AttributeProto::AttributeType type = pb::AttributeProto::UNDEFINED;
  WireWriter fields;
};

// The one that `block` goes into.
PendingAttribute& AttributeFor(const Block& block, std::vector<PendingAttribute>& attributes) {
  using Proto = pb::AttributeProto;
  std::string_view name = block.label();
  const bool is_listed = absl::ConsumeSuffix(&name, kGraphListSuffix);
  if (name.empty()) Refuse("a block needs a label, which becomes its attribute's name");
  for (PendingAttribute& other : attributes) {
    if (other.name != name) continue;
    if (is_listed && other.type == Proto::GRAPHS) return other;
    Refuse("another block or an attribute has the same name");
  }
  attributes.push_back({name, is_listed ? Proto::GRAPHS : Proto::GRAPH});
  attributes.back().fields.AddText(Proto::kNameFieldNumber, name);
  return attributes.back();
}

}  // namespace

void Exporter::AddConstant(const Attribute& data, std::string_view output, int field,
                           WireWriter& out) {
  Use("");
  attribute_in_hand_.Clear();
  WriteAttribute({IsDense(data) ? "value" : "sparse_value", data}, attribute_in_hand_,
                 write_tensor_);
  AddPlainNode(kConstant, {}, output, field, out, &attribute_in_hand_);
}

void Exporter::AddCopy(const Value& value, std::string_view output, int field, WireWriter& out) {
  const int64_t opset = Use("");
  const Type type = value.type();
  const std::string_view input = names_.Of(&value);
  if (type.kind() == TypeKind::kDict || type.kind() == TypeKind::kSparseTensor ||
      (type.kind() == TypeKind::kOptional && opset < kOpsetWithOptionalIdentity) ||
      (type.kind() == TypeKind::kList && opset < kOpsetWithSequenceIdentity &&
       type.part(0).element_type() == ElementType::kUnknown)) {
    Refuse("the result ", Named(output), " is a copy of ", Named(input), ", and opset ", opset,
           " has no Identity for ", ToString(type));
  }
  if (type.kind() != TypeKind::kList || opset >= kOpsetWithSequenceIdentity) {
    AddPlainNode(kIdentity, {input}, output, field, out);
    return;
  }
  // This Identity takes no sequence, so append an element and drop it again.
  const ElementType element = type.part(0).element_type();
  const std::string_view filler = names_.Fresh(output);
  const std::string_view longer = names_.Fresh(output);
  AddConstant(element == ElementType::kString ? Tensor::Strings({0}, {})
                                              : Tensor::Allocate(element, {0}).first,
              filler, field, out);
  AddPlainNode(kSequenceInsert, {input, filler}, longer, field, out);
  AddPlainNode(kSequenceErase, {longer}, output, field, out);
}

void Exporter::AddAttributeNotes(Attributes annotations, std::string_view name,
                                 pb::AttributeProto& proto) {
  const Attributes all = FieldsOf(annotations.Find(key::kAttributes));
  if (all.empty() || options_.for_text) return;
  WriteAttributeNotes(context_, FieldsOf(all.Find(name)), proto);
}

const pb::AttributeProto& Exporter::SpellAttribute(const Node& node, NamedAttribute attribute) {
  if (const Attribute* spelling = node.annotations().Find(key::kSpelling);
      spelling != nullptr && node.Is(kConstant) &&
      attribute.value.kind() == AttributeKind::kTensor) {
    const Attribute spelled = SpellConstant(attribute.value.AsTensor(), spelling->AsString());
    if (!spelled.is_null()) attribute = {spelling->AsString(), spelled};
  }
  attribute_in_hand_.Clear();
  WriteAttribute(attribute, attribute_in_hand_, write_tensor_);
  AddAttributeNotes(node.annotations(), attribute.name, attribute_in_hand_);
  return attribute_in_hand_;
}

void Exporter::WriteAttributesAndBlocks(const Node& node, WireWriter& out) {
  using Proto = pb::AttributeProto;
  std::vector<PendingAttribute> attributes;
  attributes.reserve(node.attributes().size() + node.num_blocks());
  for (const NamedAttribute& attribute : node.attributes()) {
    attributes.push_back({attribute.name});
    attributes.back().fields.AddFields(SpellAttribute(node, attribute));
  }
  for (const Block& block : node.children()) {
    Within([&] { return "in " + Printable(block.label()); },
           [&] {
             PendingAttribute& holder = AttributeFor(block, attributes);
             holder.fields.AddNested(
                 holder.type == Proto::GRAPH ? Proto::kGFieldNumber : Proto::kGraphsFieldNumber,
                 [&] { WriteGraph(block, holder.fields); });
           });
    names_.Leave();
  }
  // The IR does not keep the order of blocks among attributes, and ONNX's helpers sort by name.
  std::ranges::sort(attributes, {}, &PendingAttribute::name);
  for (PendingAttribute& attribute : attributes) {
    if (attribute.type != Proto::UNDEFINED) {
      attribute_in_hand_.Clear();
      attribute_in_hand_.set_type(attribute.type);
      AddAttributeNotes(node.annotations(), attribute.name, attribute_in_hand_);
      attribute.fields.AddFields(attribute_in_hand_);
    }
    out.AddText(pb::NodeProto::kAttributeFieldNumber, attribute.fields.bytes());
  }
}

void Exporter::WriteDevicesOf(const Node& node, WireWriter& out) const {
  pb::NodeProto proto;
  proto.set_op_type(std::string(node.name().name()));
  for (const Value* input : node.inputs()) proto.add_input(std::string(names_.Of(input)));
  for (const Value& output : node.outputs()) proto.add_output(std::string(names_.Of(&output)));
  WriteDevices(node, proto);
  proto.clear_op_type();
  proto.clear_input();
  proto.clear_output();
  out.AddFields(proto);
}

void Exporter::WriteNode(const Node& node, std::string_view name, WireWriter& out) {
  using Proto = pb::NodeProto;
  const std::string_view domain = node.name().domain();
  if ((domain == "aten" || domain == "prim" || domain == kInitializer.domain()) &&
      std::ranges::count(opsets_, domain, &Opset::domain) == 0) {
    Refuse("it is not an ONNX operator, and no pass lowered it to one");
  }
  has_old_nodes_ |= Use(domain) != node.op().version && node.op().version != 0;
  for (const Value* input : node.inputs()) out.AddText(Proto::kInputFieldNumber, names_.Of(input));
  for (const Value& output : node.outputs()) {
    if (!output.type().is_tensor() && !output.is_absent()) {
      pb::TypeProto refuses_foreign_types;
      WriteType(output.type(), refuses_foreign_types);
    }
    out.AddText(Proto::kOutputFieldNumber, names_.Of(&output));
  }
  if (!name.empty()) out.AddText(Proto::kNameFieldNumber, name);
  out.AddText(Proto::kOpTypeFieldNumber, node.name().name());
  if (node.num_blocks() > 0) {
    WriteAttributesAndBlocks(node, out);
  } else {
    for (const NamedAttribute& attribute : node.attributes()) {
      out.AddMessage(Proto::kAttributeFieldNumber, SpellAttribute(node, attribute));
    }
  }
  const Attributes notes = node.annotations();
  WriteDoc(notes, Proto::kDocStringFieldNumber, out);
  if (!domain.empty()) out.AddText(Proto::kDomainFieldNumber, domain);
  if (!node.name().overload().empty()) out.AddText(kNodeOverloadField, node.name().overload());
  WriteMetadata(notes, kNodeMetadataField, out);
  if (notes.Find(key::kDevices) != nullptr) WriteDevicesOf(node, out);
}

void Exporter::WriteNodes(const OpenBlock& open, Initializers* initializers, int field,
                          WireWriter& out) {
  auto renamed = open.renamed.begin();
  const auto write = [&](const Node& node) {
    if (IsWeight(node)) {
      if (names_.IsHoisted(node.output())) return;
      const std::string_view name = names_.Of(&node.output());
      if (initializers == nullptr) return AddConstant(node.attribute("value"), name, field, out);
      return WriteInitializer(name, node.attribute("value"), node.annotations(), *initializers);
    }
    std::string_view name = node.location().name;
    if (renamed != open.renamed.end() && renamed->first == &node) name = (renamed++)->second;
    out.AddNested(field, [&] { WriteNode(node, name, out); });
  };
  // An operand leads to its entry among the names, and that to the text.
  detail::OperandsAhead values(open.block, 12), entries(open.block, 8), texts(open.block, 4);
  for (const Node& node : open.block.nodes()) {
    values.Step();
    entries.Step([this](const Value& value) { __builtin_prefetch(&names_.EntryOf(value)); });
    texts.Step([this](const Value& value) { __builtin_prefetch(names_.EntryOf(value).data()); });
    Within([&] { return NameInErrors(node); }, [&] { write(node); });
  }

  absl::flat_hash_set<std::string_view> copied;
  for (size_t i = 0; i < open.results.size(); ++i) {
    const std::string_view result = open.results[i];
    if (result != names_.Of(&open.block.result(i)) && copied.insert(result).second) {
      AddCopy(open.block.result(i), result, field, out);
    }
  }
}

}  // namespace tenon::onnx
