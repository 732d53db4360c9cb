#pragma once

// Keeps the least solution of a changing system of equations, one for each cell.
//
// On demand. A cell is stale until it is asked for, or a cell that reads it is.
//
// Exact in cycles. A fact that has lost its cause could keep itself alive in a cycle. So each cycle
// has a late edge, which gives what its source held a round earlier, and a cell keeps its history:
// the rounds in which its fact rose. The equations on histories have just one solution, so a repair
// that comes to rest has found what a fresh start would.
//
// No further than asked. Each cell has a level, which is never below that of a source. So a
// question needs no repair above its own level, and those wait. A pass that moves along the graph
// never pays for the facts that it leaves behind. The levels are a guess that is corrected edge by
// edge.
//
// Eager while that is cheaper. After a change, its readers are computed again for as long as they
// change too. Once that has cost more than all that depends on them would, those are made stale.

#include <absl/container/inlined_vector.h>

#include <any>
#include <array>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "lib/core/ir/cancellation.h"
#include "tenon/analysis/dataflow.h"

namespace tenon::detail {

class Equations {
 public:
  Equations(const Equations&) = delete;
  Equations& operator=(const Equations&) = delete;
  virtual ~Equations() = default;

 protected:
  using CellId = uint32_t;
  // Always holds the least fact.
  static constexpr CellId kNoCell = 0;
  static constexpr uint32_t kNever = std::numeric_limits<uint32_t>::max();

  struct Sources {
    absl::InlinedVector<CellId, 4> cells;
    // The edges from here on are late.
    uint32_t first_late = kNever;
  };
  // A cell's interest in something. It lapses when the cell is touched or goes stale.
  struct Interest {
    CellId cell;
    uint32_t generation;
  };
  using Interests = absl::InlinedVector<Interest, 2>;
  enum class Failure : uint8_t { kRisesForEver, kDependsOnItself };

  Equations(AnyAnalysis& analysis, Cancellation& cancellation);

  // Brings sources(cell) up to date. It may make cells.
  virtual void Plan(CellId cell) = 0;
  virtual std::any Compute(CellId cell, std::span<const std::any* const> facts) = 0;
  // Must throw. After any exception, the object is of no more use.
  virtual void Fail(CellId cell, Failure failure) = 0;

  CellId NewCell(uint32_t level);
  uint32_t level(CellId cell) { return at(cell).level; }
  Sources& sources(CellId cell) { return at(cell).sources; }
  const std::any& least() const { return least_; }
  // Says that the cell's equation may be another one now.
  void Touch(CellId cell);
  void Register(CellId cell, Interests& interests);
  // Touches the cells, and empties the list.
  void Wake(Interests& interests);

  // Takes in the touches that can concern the cell.
  void Repair(CellId asked);
  // Call Repair first. Null if it must be called once more.
  const std::any* Solve(CellId cell);

 private:
  // Trying to make cells stale has a cost of its own, which a small repair is spared.
  static constexpr size_t kWorkBeforeFirstTry = 32;
  // Many small repairs are the usual case, and should seldom add up to a fresh start.
  static constexpr size_t kEarlierWorkDivisor = 16;
  // Past this, correcting the levels costs more than they save, and they are given up.
  static constexpr size_t kLoweringsPerCell = 4;
  static constexpr size_t kChunkSize = 256;

  enum class State : uint8_t { kStale, kOpen, kTouched, kKnown };
  struct Rise {
    uint32_t round;
    std::any fact;
  };
  using History = absl::InlinedVector<Rise, 1>;
  struct Cell {
    Sources sources;
    Interests readers;
    History history;
    uint32_t generation = 0;
    // Above that of its sources, as they were when it was last stale.
    uint32_t rank = 0;
    uint32_t level = 0;
    // The first round that may be out of date.
    uint32_t pending_from = kNever;
    State state = State::kStale;
    bool is_marked = false;
  };
  // The round, the rank and the cell.
  using Task = std::tuple<uint32_t, uint32_t, CellId>;

  Cell& at(CellId cell) { return (*chunks_[cell / kChunkSize])[cell % kChunkSize]; }
  bool IsCurrent(Interest interest) { return at(interest.cell).generation == interest.generation; }
  bool HasReaders(Cell& cell);
  void Schedule(CellId id, uint32_t round);
  void Enqueue(CellId id);
  void Resume(uint32_t level);
  void Lower(CellId id, uint32_t level);
  CellId NextPending();
  void Subscribe(CellId id);
  void Activate(CellId root);
  size_t Evaluate(CellId id, uint32_t from);
  void Record(Cell& cell, size_t kept, History& later);
  void MakeStale(Cell& cell);
  bool MakePendingStale(size_t budget);

  AnyAnalysis& analysis_;
  Cancellation& cancellation_;
  std::any least_;
  std::vector<std::unique_ptr<std::array<Cell, kChunkSize>>> chunks_;
  CellId num_cells_ = 0;
  uint32_t next_rank_ = 0;
  size_t late_edges_ = 0;
  // A heap, with the least first.
  std::vector<Task> pending_;
  // Another, of the levels and cells of the tasks that lie above `limit_`.
  std::vector<std::pair<uint32_t, CellId>> waiting_;
  uint32_t limit_ = 0;
  size_t lowerings_ = 0;
  bool has_levels_ = true;
  // A task that waited has turned out to concern the question.
  bool has_resumed_ = false;
  // Of the repairs since cells were last made stale.
  size_t earlier_work_ = 0;
  size_t next_try_ = kWorkBeforeFirstTry;
  // Kept for their capacity.
  std::vector<const std::any*> facts_;
  std::vector<std::pair<CellId, uint32_t>> path_;
  std::vector<CellId> roots_;
};

}  // namespace tenon::detail
