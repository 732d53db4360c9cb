#include "lib/core/analysis/equations.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace tenon::detail {

Equations::Equations(AnyAnalysis& analysis, Cancellation& cancellation)
    : analysis_(analysis), cancellation_(cancellation), least_(analysis.Least()) {
  at(NewCell(0)).state = State::kKnown;
}

Equations::CellId Equations::NewCell(uint32_t level) {
  if (num_cells_ % kChunkSize == 0) {
    chunks_.push_back(std::make_unique<std::array<Cell, kChunkSize>>());
  }
  at(num_cells_).level = level;
  return num_cells_++;
}

void Equations::Touch(CellId cell) {
  Cell& touched = at(cell);
  if (touched.state != State::kKnown) return;
  touched.state = State::kTouched;
  ++touched.generation;
  Schedule(cell, 0);
}

void Equations::Register(CellId cell, Interests& interests) {
  if (interests.size() == interests.capacity()) {
    const auto has_lapsed = [this](Interest interest) { return !IsCurrent(interest); };
    interests.erase(std::remove_if(interests.begin(), interests.end(), has_lapsed),
                    interests.end());
    interests.reserve(2 * interests.size());
  }
  interests.push_back({cell, at(cell).generation});
}

void Equations::Wake(Interests& interests) {
  for (const Interest interest : interests) {
    if (IsCurrent(interest)) Touch(interest.cell);
  }
  interests.clear();
}

bool Equations::HasReaders(Cell& cell) {
  while (!cell.readers.empty() && !IsCurrent(cell.readers.back())) cell.readers.pop_back();
  return !cell.readers.empty();
}

void Equations::Schedule(CellId id, uint32_t round) {
  Cell& cell = at(id);
  if (cell.pending_from <= round) return;
  cell.pending_from = round;
  if (cell.level <= limit_) return Enqueue(id);
  waiting_.emplace_back(cell.level, id);
  std::ranges::push_heap(waiting_, std::greater());
}

void Equations::Enqueue(CellId id) {
  const Cell& cell = at(id);
  if (cell.pending_from == kNever) return;
  pending_.emplace_back(cell.pending_from, cell.rank, id);
  std::ranges::push_heap(pending_, std::greater());
}

void Equations::Resume(uint32_t level) {
  limit_ = level;
  while (!waiting_.empty() && waiting_.front().first <= level) {
    Enqueue(waiting_.front().second);
    std::ranges::pop_heap(waiting_, std::greater());
    waiting_.pop_back();
  }
}

// With all that it reads.
void Equations::Lower(CellId id, uint32_t level) {
  for (std::vector<CellId> above = {id}; !above.empty();) {
    if (++lowerings_ > kLoweringsPerCell * num_cells_) {
      has_levels_ = false;
      has_resumed_ = true;
      return Resume(kNever);
    }
    const CellId next = above.back();
    above.pop_back();
    Cell& cell = at(next);
    if (cell.level <= level) continue;
    if (std::exchange(cell.level, level) > limit_ && cell.pending_from != kNever) {
      has_resumed_ = true;
      Enqueue(next);
    }
    // Any other has yet to subscribe.
    if (cell.state == State::kKnown) {
      above.insert(above.end(), cell.sources.cells.begin(), cell.sources.cells.end());
    }
  }
}

Equations::CellId Equations::NextPending() {
  while (!pending_.empty()) {
    std::ranges::pop_heap(pending_, std::greater());
    const auto [round, rank, id] = pending_.back();
    pending_.pop_back();
    if (at(id).pending_from == round) return id;
  }
  return kNoCell;
}

void Equations::Subscribe(CellId id) {
  Cell& cell = at(id);
  cell.state = State::kKnown;
  for (const CellId source : cell.sources.cells) {
    if (source == kNoCell) continue;
    Register(id, at(source).readers);
    if (at(source).level > cell.level && has_levels_) Lower(source, cell.level);
  }
  if (cell.sources.first_late != kNever) late_edges_ += cell.sources.cells.size();
}

// Computes the stale cells that `root` reads, each after its sources. Late edges are followed
// afterwards, and what they bring is left pending.
void Equations::Activate(CellId root) {
  const auto open = [this](CellId id) {
    at(id).state = State::kOpen;
    Plan(id);
    path_.emplace_back(id, 0);
  };
  roots_.push_back(root);
  while (!roots_.empty()) {
    const CellId start = roots_.back();
    roots_.pop_back();
    if (at(start).state == State::kStale) open(start);
    while (!path_.empty()) {
      const CellId id = path_.back().first;
      const uint32_t next = path_.back().second++;
      Cell& cell = at(id);
      if (next == cell.sources.cells.size()) {
        path_.pop_back();
        cell.rank = next_rank_++;
        Subscribe(id);
        Evaluate(id, 0);
        continue;
      }
      const CellId source = cell.sources.cells[next];
      if (next >= cell.sources.first_late) {
        roots_.push_back(source);
      } else if (const State state = at(source).state; state == State::kStale) {
        open(source);
      } else if (state == State::kOpen) {
        Fail(source, Failure::kDependsOnItself);
      }
    }
  }
}

// Renews the history from a round on, and returns the work that this took.
size_t Equations::Evaluate(CellId id, uint32_t from) {
  cancellation_.Step();
  Cell& cell = at(id);
  const auto count_before = [](const History& history, uint32_t round) {
    size_t count = history.size();
    while (count > 0 && history[count - 1].round >= round) --count;
    return count;
  };
  const auto fact_after = [this](const History& history, size_t count) {
    return count == 0 ? &least_ : &history[count - 1].fact;
  };
  const size_t kept = count_before(cell.history, from);
  History later;
  size_t work = 0;
  for (uint32_t round = from; round != kNever;) {
    uint32_t next_round = kNever;
    facts_.clear();
    for (const CellId source : cell.sources.cells) {
      const uint32_t delay = facts_.size() >= cell.sources.first_late ? 1 : 0;
      const History& history = at(source).history;
      const size_t count = count_before(history, round + 1 - delay);
      if (count < history.size()) next_round = std::min(next_round, history[count].round + delay);
      facts_.push_back(fact_after(history, count));
    }
    std::any fact = Compute(id, facts_);
    if (!analysis_.Equal(fact,
                         later.empty() ? *fact_after(cell.history, kept) : later.back().fact)) {
      later.push_back({round, std::move(fact)});
    }
    work += 1 + facts_.size();
    round = next_round;
  }
  if (!later.empty() || kept != cell.history.size()) Record(cell, kept, later);
  return work;
}

// Puts `later` in the place of all but the first `kept` rises, and tells the readers if it differs.
void Equations::Record(Cell& cell, size_t kept, History& later) {
  History& history = cell.history;
  size_t same = 0;
  while (same < later.size() && kept < history.size() && later[same].round == history[kept].round &&
         analysis_.Equal(later[same].fact, history[kept].fact)) {
    ++same;
    ++kept;
  }
  const uint32_t changed = std::min(same < later.size() ? later[same].round : kNever,
                                    kept < history.size() ? history[kept].round : kNever);
  if (changed == kNever) return;
  while (history.size() > kept) history.pop_back();
  for (; same < later.size(); ++same) history.push_back(std::move(later[same]));
  for (size_t i = cell.readers.size(); i-- > 0;) {
    if (IsCurrent(cell.readers[i])) {
      Schedule(cell.readers[i].cell, changed);
    } else {
      cell.readers[i] = cell.readers.back();
      cell.readers.pop_back();
    }
  }
}

void Equations::MakeStale(Cell& cell) {
  cell.state = State::kStale;
  cell.pending_from = kNever;
  ++cell.generation;
  cell.readers.clear();
  cell.history.clear();
}

// With all that reads them, unless computing those again would take more than `budget`.
bool Equations::MakePendingStale(size_t budget) {
  size_t cost = pending_.size();
  if (cost > budget) return false;
  std::vector<Cell*> reached;
  const auto reach = [&](Cell& cell) {
    if (!std::exchange(cell.is_marked, true)) reached.push_back(&cell);
  };
  for (const auto& [round, rank, id] : pending_) {
    if (at(id).pending_from != kNever) reach(at(id));
  }
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows
  for (size_t i = 0; i < reached.size(); ++i) {
    const Cell& cell = *reached[i];
    cost += std::max({size_t{1}, cell.readers.size(), cell.sources.cells.size()});
    if (cost > budget) break;
    for (const Interest reader : cell.readers) {
      if (IsCurrent(reader)) reach(at(reader.cell));
    }
  }
  for (Cell* cell : reached) cell->is_marked = false;
  if (cost > budget) return false;
  for (Cell* cell : reached) MakeStale(*cell);
  pending_.clear();
  return true;
}

void Equations::Repair(CellId asked) {
  Resume(has_levels_ ? level(asked) : kNever);
  size_t work = 0;
  while (const CellId id = NextPending()) {
    Cell& cell = at(id);
    if (!HasReaders(cell)) {
      MakeStale(cell);
      continue;
    }
    if (cell.state == State::kTouched) {
      Plan(id);
      for (const CellId source : cell.sources.cells) Activate(source);
      Subscribe(id);
    }
    work += Evaluate(id, std::exchange(cell.pending_from, kNever));
    const size_t budget = work + earlier_work_ / kEarlierWorkDivisor;
    if (budget < next_try_ || pending_.empty()) continue;
    next_try_ = 2 * budget;
    if (MakePendingStale(budget)) {
      work = earlier_work_ = 0;
      next_try_ = kWorkBeforeFirstTry;
    }
  }
  earlier_work_ += work;
}

const std::any* Equations::Solve(CellId cell) {
  has_resumed_ = false;
  if (at(cell).state == State::kStale) Activate(cell);
  if (has_resumed_) return nullptr;
  while (const CellId id = NextPending()) {
    const uint32_t round = std::exchange(at(id).pending_from, kNever);
    Evaluate(id, round);
    // Each round needs a rise on some late edge.
    if (at(id).history.size() > analysis_.height || round / (late_edges_ + 1) > analysis_.height) {
      Fail(id, Failure::kRisesForEver);
    }
  }
  // The touches that come before the next question wait for it.
  limit_ = 0;
  const History& history = at(cell).history;
  return history.empty() ? &least_ : &history.back().fact;
}

}  // namespace tenon::detail
