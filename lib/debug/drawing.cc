#include "lib/debug/drawing.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <climits>
#include <map>
#include <optional>
#include <vector>

#include "lib/debug/html.h"
#include "lib/debug/observe.h"
#include "tenon/text/text.h"

namespace tenon::debug {
namespace {

constexpr int kSteps = 2;
constexpr size_t kMaxInRow = 5;
constexpr size_t kMaxCharacters = 26;
constexpr int kWidth = 190;
constexpr int kHeight = 62;
constexpr int kColumnPitch = kWidth + 18;
constexpr int kRowPitch = kHeight + 34;
// Room at each side for the edges that go round.
constexpr int kMargin = 24;

// A node, or an argument of a block.
struct Box {
  const Node* node = nullptr;
  const Value* argument = nullptr;
  int x = 0;
  int y = 0;

  bool Is(const Box& other) const { return node == other.node && argument == other.argument; }
  bool is_live_node() const { return node != nullptr && !node->is_erased(); }
};

Box SourceOf(const Value& value) {
  return {value.producer(), value.producer() == nullptr ? &value : nullptr};
}

// A node with blocks also gets their results.
std::vector<Box> Sources(const Box& box) {
  std::vector<Box> sources;
  if (!box.is_live_node()) return sources;
  for (const Value* input : box.node->inputs()) {
    if (input != nullptr) sources.push_back(SourceOf(*input));
  }
  for (const Block& block : box.node->children()) sources.push_back({&block.boundary()});
  return sources;
}

std::vector<Box> Readers(const Box& box) {
  std::vector<Box> readers;
  if (!box.is_live_node()) return readers;
  if (box.node->is_boundary()) {
    if (const Node* owner = box.node->block().owner()) readers.push_back({owner});
    return readers;
  }
  for (const Value& output : box.node->outputs()) {
    for (const Use& use : output.uses()) readers.push_back({&use.user()});
  }
  std::ranges::sort(readers, {}, [](const Box& reader) { return reader.node->id(); });
  return readers;
}

// Names differ at their end, and types at their start.
std::string Shorten(const std::string& text, bool keep_end) {
  if (text.size() <= kMaxCharacters) return text;
  size_t cut = keep_end ? text.size() - kMaxCharacters + 1 : kMaxCharacters - 1;
  while (cut < text.size() && (text[cut] & 0xC0) == 0x80) ++cut;
  return keep_end ? "…" + text.substr(cut) : text.substr(0, cut) + "…";
}

struct Caption {
  std::string title;
  std::string name;
  std::string type;
};

Caption CaptionOf(const Box& box) {
  if (box.argument != nullptr) {
    return {box.argument->block().owner() == nullptr ? "input" : "argument",
            ToString(*box.argument), ToString(box.argument->type())};
  }
  const Node& node = *box.node;
  if (node.is_erased()) return {ToString(node.name()), std::string(node.location().name), "erased"};
  if (node.is_boundary()) {
    return {node.block().owner() == nullptr ? "return" : "yield", std::string(node.block().label()),
            Plural(node.num_inputs(), "value")};
  }
  Caption caption = {ToString(node.name()), std::string(node.location().name)};
  if (node.num_outputs() > 0) {
    if (caption.name.empty()) caption.name = ToString(node.output());
    caption.type = ToString(node.output().type());
  }
  return caption;
}

class Drawing {
 public:
  Drawing(const Node& fault, const Node* culprit) : fault_(fault), culprit_(culprit) {
    rows_[0] = {{&fault}};
    for (int step = 0; step < kSteps; ++step) {
      Grow(-step, -step - 1, Sources);
      Grow(step, step + 1, Readers);
    }
    if (culprit != nullptr && Find({culprit}) == nullptr) rows_[0].push_back({culprit});
    RaiseSources();
    std::erase_if(rows_, [](const auto& row) { return row.second.empty(); });
    for (const auto& [level, row] : rows_)
      columns_ = std::max(columns_, static_cast<int>(row.size()));
    int y = kMargin / 2;
    for (auto& [level, row] : rows_) {
      int x = (columns_ - static_cast<int>(row.size())) * kColumnPitch / 2 +
              (kColumnPitch - kWidth) / 2 + kMargin;
      for (Box& box : row) {
        box.x = std::exchange(x, x + kColumnPitch);
        box.y = y;
      }
      y += kRowPitch;
    }
    height_ = y - kRowPitch + kHeight + kMargin / 2;
  }

  std::string ToSvg() const {
    std::string svg = absl::StrFormat(
        R"(<svg role="img" aria-label="The nodes around the fault" width="%1$d" )"
        R"(viewBox="0 0 %1$d %2$d"><marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" )"
        R"(markerWidth="6" markerHeight="6" orient="auto"><path d="M0 0L8 4L0 8z"/></marker>)",
        columns_ * kColumnPitch + 2 * kMargin, height_);
    for (const auto& [level, row] : rows_) {
      for (const Box& box : row) svg += DrawEdgesTo(box);
    }
    for (const auto& [level, row] : rows_) {
      for (const Box& box : row) svg += DrawBox(box);
    }
    return svg + "</svg>";
  }

 private:
  const Box* Find(const Box& wanted) const {
    for (const auto& [level, row] : rows_) {
      for (const Box& box : row) {
        if (box.Is(wanted)) return &box;
      }
    }
    return nullptr;
  }

  void Grow(int from, int to, std::vector<Box> (*neighbours)(const Box&)) {
    std::vector<Box>& row = rows_[to];
    for (const Box& box : rows_[from]) {
      for (const Box& next : neighbours(box)) {
        const bool has_room =
            row.size() < kMaxInRow || (next.node != nullptr && next.node == culprit_);
        if (has_room && Find(next) == nullptr) row.push_back(next);
      }
    }
  }

  // Moves a box above the boxes that read it. A broken graph may have a cycle, hence the bound.
  void RaiseSources() {
    for (int level = kSteps; level >= -2 * kSteps; --level) {
      std::vector<Box> read;
      for (const Box& box : rows_[level]) std::ranges::copy(Sources(box), std::back_inserter(read));
      for (const Box& box : std::exchange(rows_[level], {})) {
        const bool is_read =
            std::ranges::any_of(read, [&](const Box& other) { return other.Is(box); });
        rows_[is_read ? level - 1 : level].push_back(box);
      }
    }
  }

  // The x at which an edge passes the rows between two boxes, if there are any.
  std::optional<int> Detour(const Box& from, const Box& to) const {
    int left = INT_MAX;
    int right = INT_MIN;
    for (const auto& [level, row] : rows_) {
      if (row[0].y <= from.y || row[0].y >= to.y) continue;
      left = std::min(left, row.front().x - kMargin * 2 / 3);
      right = std::max(right, row.back().x + kWidth + kMargin * 2 / 3);
    }
    if (left > right) return std::nullopt;
    return from.x + kWidth / 2 <= (left + right) / 2 ? left : right;
  }

  std::string DrawEdgesTo(const Box& box) const {
    std::vector<const Box*> drawn;
    for (const Box& source : Sources(box)) {
      const Box* from = Find(source);
      if (from != nullptr && std::ranges::find(drawn, from) == drawn.end()) drawn.push_back(from);
    }
    std::ranges::stable_sort(drawn, {}, [&](const Box* from) {
      return Detour(*from, box).value_or(from->x + kWidth / 2);
    });
    constexpr int kGap = kRowPitch - kHeight;
    const auto curve = [](int x0, int y0, int x1, int y1) {
      constexpr int kBend = kGap * 2 / 3;
      return absl::StrFormat("C%d %d %d %d %d %d", x0, y0 + kBend, x1, y1 - kBend, x1, y1);
    };
    std::string svg;
    for (size_t i = 0; i < drawn.size(); ++i) {
      int x = drawn[i]->x + kWidth / 2;
      int y = drawn[i]->y + kHeight;
      std::string path = absl::StrCat("M", x, " ", y);
      if (const std::optional<int> side = Detour(*drawn[i], box)) {
        absl::StrAppend(&path, curve(x, y, *side, y + kGap), "V", box.y - kGap);
        x = *side;
        y = box.y - kGap;
      }
      const int end = box.x + kWidth * static_cast<int>(i + 1) / static_cast<int>(drawn.size() + 1);
      absl::StrAppend(&svg, R"svg(<path class="edge" marker-end="url(#arrow)" d=")svg", path,
                      curve(x, y, end, box.y), "\"/>");
    }
    return svg;
  }

  std::string DrawBox(const Box& box) const {
    const bool is_culprit = box.node == (culprit_ != nullptr ? culprit_ : &fault_);
    const bool is_fault = box.node == &fault_ && !is_culprit;
    const Caption caption = CaptionOf(box);
    return absl::StrFormat(
        R"svg(<g class="node%s" transform="translate(%d %d)"><title>%s</title>)svg"
        R"(<rect width="%d" height="%d" rx="6"/><text class="op" x="10" y="19">%s</text>)"
        R"(<text x="10" y="36">%s</text><text x="10" y="52">%s</text>)"
        R"(<text class="tag" x="%d" y="19">%s</text></g>)",
        is_culprit ? " culprit"
        : is_fault ? " fault"
                   : "",
        box.x, box.y,
        EscapeHtml(box.node != nullptr ? Print(*box.node) : Printable(caption.name),
                   /*keep_newlines=*/true),
        kWidth, kHeight, EscapeHtml(Shorten(caption.title, true)),
        EscapeHtml(Shorten(caption.name, true)), EscapeHtml(Shorten(caption.type, false)),
        kWidth - 8,
        is_culprit ? "culprit"
        : is_fault ? "fails here"
                   : "");
  }

  const Node& fault_;
  const Node* culprit_;
  std::map<int, std::vector<Box>> rows_;
  int columns_ = 1;
  int height_ = 0;
};

}  // namespace

std::string DrawNeighbourhood(const Node& fault, const Node* culprit) {
  return Drawing(fault, culprit).ToSvg();
}

}  // namespace tenon::debug
