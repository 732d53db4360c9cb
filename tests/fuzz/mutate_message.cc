#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "tests/fuzz/mutate.h"

namespace tenon::fuzz {
namespace {

using Field = google::protobuf::UnknownField;
using Message = google::protobuf::UnknownFieldSet;
// The numbers of the fields that lead to a field, and its place in each.
struct Place {
  std::vector<int> numbers;
  std::vector<int> indices;
};

constexpr size_t kDeepest = 12;

// Without the schema, a message is whatever parses as one and does not look like a name.
bool ParseMessage(std::string_view bytes, Message& message) {
  const bool is_name = std::ranges::all_of(bytes, [](char c) { return c >= ' '; });
  return !is_name && message.ParseFromString(std::string(bytes));
}

template <class Visit>
void ForEachField(const Message& message, Place& place, const Visit& visit) {
  for (int i = 0; i < message.field_count(); ++i) {
    const Field& field = message.field(i);
    place.numbers.push_back(field.number());
    place.indices.push_back(i);
    visit(field);
    if (Message inner; field.type() == Field::TYPE_LENGTH_DELIMITED &&
                       place.numbers.size() < kDeepest &&
                       ParseMessage(field.length_delimited(), inner)) {
      ForEachField(inner, place, visit);
    }
    place.numbers.pop_back();
    place.indices.pop_back();
  }
}

// Adds a field that `donor` has at such a place: the same field, or else one beside it.
void AddFieldOfDonor(Message& to, const Message& donor, const std::vector<int>& numbers,
                     bool same_field, Random& random) {
  Message candidates;
  Place place;
  ForEachField(donor, place, [&](const Field& field) {
    if (place.numbers.size() == numbers.size() &&
        std::equal(numbers.begin(), numbers.end() - (same_field ? 0 : 1), place.numbers.begin())) {
      candidates.AddField(field);
    }
  });
  if (candidates.empty()) return;
  to.AddField(candidates.field(static_cast<int>(random() % candidates.field_count())));
}

void AddChangedField(Message& to, const Field& field, const Message& donor, const Place& place,
                     Random& random) {
  const int64_t number = OddInteger(random);
  const bool holds_integers = field.type() == Field::TYPE_LENGTH_DELIMITED &&
                              field.length_delimited().size() % sizeof number == 0 &&
                              field.length_delimited().find('\0') != std::string_view::npos;
  if (field.type() == Field::TYPE_VARINT) {
    to.AddVarint(field.number(), number);
  } else if (holds_integers && random() % 4 != 0) {
    std::string bytes(field.length_delimited());
    const size_t index = random() % (bytes.size() / sizeof number);
    std::memcpy(bytes.data() + index * sizeof number, &number, sizeof number);
    to.AddLengthDelimited(field.number(), bytes);
  } else if (random() % 8 == 0) {
    to.AddLengthDelimited(field.number(), std::string());
  } else {
    AddFieldOfDonor(to, donor, place.numbers, /*same_field=*/true, random);
  }
}

std::string Rebuild(const Message& message, const Place& place, size_t depth, const Message& donor,
                    Random& random) {
  Message result;
  for (int i = 0; i < message.field_count(); ++i) {
    const Field& field = message.field(i);
    if (i != place.indices[depth]) {
      result.AddField(field);
    } else if (depth + 1 < place.indices.size()) {
      Message inner;
      ParseMessage(field.length_delimited(), inner);
      result.AddLengthDelimited(field.number(), Rebuild(inner, place, depth + 1, donor, random));
    } else if (const auto choice = random() % 8; choice < 5) {
      AddChangedField(result, field, donor, place, random);
    } else if (choice < 7) {
      result.AddField(field);
      AddFieldOfDonor(result, donor, place.numbers, /*same_field=*/choice == 5, random);
    }
  }
  std::string bytes;
  return result.SerializeToString(&bytes) ? bytes : "";
}

}  // namespace

std::string MutateMessage(std::string_view input, std::string_view donor, Random& random) {
  Message message;
  Message other;
  if (!ParseMessage(input, message) || !ParseMessage(donor, other)) return std::string(donor);
  Place place;
  Place chosen;
  size_t seen = 0;
  ForEachField(message, place, [&](const Field&) {
    if (random() % ++seen == 0) chosen = place;
  });
  return seen == 0 ? std::string(donor) : Rebuild(message, chosen, 0, other, random);
}

}  // namespace tenon::fuzz
