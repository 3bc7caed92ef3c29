#include "races/history.h"

#include <algorithm>
#include <utility>

namespace ptxscope {
namespace {

// Past this many unordered writes to one word, older ones are retired; without a bound, a counter
// that every thread updates is quadratic. A weak one is dropped, being in a conflict already.
constexpr size_t kMostWrites = 64;

bool are_morally_strong(const Accessor& by, const Access& a, const Access& b) {
  return a.order != Order::weak && b.order != Order::weak &&
         by.order.are_morally_strong(a.thread, a.scope, b.thread, b.scope);
}

bool agree(const Access& a, const Access& b) {
  return ((a.value ^ b.value) & a.bits & b.bits) == 0;
}

// Whether all that would conflict with `older` also conflicts with `newer`.
bool covers(const Accessor& by, const Access& newer, const Access& older) {
  if ((older.bits & ~newer.bits) != 0) return false;
  return newer.order == Order::weak ||
         (older.scope >= newer.scope && are_morally_strong(by, newer, older));
}

void report(const Accessor& by, ConflictKind kind, const Access& earlier, const Access& later) {
  by.conflicts.try_emplace({kind, earlier.site, later.site},
                           Conflict{kind, by.address, earlier, later});
}

// For one pass over a word's accesses. Most repeat the last one's conflict, as when every warp of a
// block stores the same sum.
class Reporter {
 public:
  explicit Reporter(const Accessor& by) : by_(by) {}

  void operator()(ConflictKind kind, const Access& earlier, const Access& later) {
    if (const std::pair key{kind, earlier.site}; std::exchange(last_, key) != key) {
      report(by_, kind, earlier, later);
    }
  }

 private:
  const Accessor& by_;
  std::optional<std::pair<ConflictKind, u32>> last_;
};

void mark_racy(const Accessor& by, const Access& read) {
  by.evidence.racy_reads.insert(Evidence::key(read.site, read.thread, by.address));
}

}  // namespace

bool History::follows_observer(const Accessor& by, const Write& write) {
  if (write.observers->contains(by.order.thread(by.lane))) return true;
  by.steps += write.observers->size();
  return std::any_of(write.observers->begin(), write.observers->end(), [&](const auto& each) {
    return by.order.knows(by.lane, each.first, Group::thread, each.second);
  });
}

// Whether one has another value than this, and conflicts. Only a weak access looks, so atomics stay
// cheap.
bool History::check_retired(const Accessor& by, const Access& access, u32 value,
                            ConflictKind kind) const {
  if (retired_.empty() || access.order != Order::weak) return false;
  // A later write may show the conflict itself. If it was observed, so were those before it.
  auto settles = [&](const Write& each) { return !by.follows(each); };
  if (writes_.size() > 1 && std::any_of(writes_.begin() + 1, writes_.end(), settles)) return false;
  by.steps += retired_.size();
  for (const auto& [number, block] : retired_) {
    if (by.order.knows(by.lane, number << kBlockShift, Group::block, block.latest)) continue;
    by.steps += block.by_thread.size();
    for (const auto& [thread, write] : block.by_thread) {
      if (((write.value ^ value) & write.bits & access.bits) == 0 || by.follows(write)) continue;
      report(by, kind, write, access);
      return true;
    }
  }
  return false;
}

u32 History::read(const Accessor& by, const Access& access, u32 word) {
  Read read{access, {}};
  for (const Write& write : writes_) {
    if ((access.bits & ~write.bits) == 0 && by.follows(write)) read.source = write;
  }
  const bool observes = !writes_.empty() && are_morally_strong(by, access, writes_.back());
  for (Write& write : writes_) {
    if ((write.bits & access.bits) == 0 || by.follows(write)) continue;
    if (!are_morally_strong(by, access, write)) {
      if (!is_ordered(by, write)) {
        const bool repeats = read.source && !access.is_atomic && agree(*read.source, write);
        report(by, repeats ? ConflictKind::repeat : ConflictKind::read, write, access);
        if (!repeats) mark_racy(by, access);
      }
    } else if (access.order == Order::volatile_ && &write == &writes_.back() &&
               !(write.observers && write.observers->contains(access.thread))) {
      report(by, ConflictKind::volatiles, write, access);
      mark_racy(by, access);
      if (by.is_adversarial) word = (word & ~write.bits) | (write.previous & write.bits);
    }
    if (observes && write.is_current) {
      if (!write.observers) write.observers = std::make_unique<std::unordered_map<u32, u32>>();
      write.observers->try_emplace(access.thread, access.time);
    }
  }
  by.steps += writes_.size();
  if (check_retired(by, access, word, ConflictKind::read)) mark_racy(by, access);
  if (!access.is_atomic) remember(read);  // an atomic is remembered as a write
  return word;
}

// Only a thread's latest read at each site is needed; the rest are weeded out now and then.
void History::remember(const Read& read) {
  reads_.push_back(read);
  if (reads_.size() < 2 * distinct_reads_ + kLanes) return;
  auto name = [](const Read& each) { return std::tie(each.thread, each.site, each.bits); };
  std::reverse(reads_.begin(), reads_.end());
  std::stable_sort(reads_.begin(), reads_.end(),
                   [&](const Read& a, const Read& b) { return name(a) < name(b); });
  reads_.erase(std::unique(reads_.begin(), reads_.end(),
                           [&](const Read& a, const Read& b) { return name(a) == name(b); }),
               reads_.end());
  distinct_reads_ = reads_.size();
}

void History::check_reads(const Accessor& by, const Access& access) {
  by.steps += reads_.size();
  Reporter report_once(by);
  std::erase_if(reads_, [&](const Read& read) {
    if ((read.bits & access.bits) == 0) return false;
    if (by.follows(read)) return access.order == Order::weak && covers(by, access, read);
    if (by.order.has_issued(read.thread, read.time)) return false;
    if (are_morally_strong(by, read, access)) {
      if (read.order == Order::volatile_) {
        report(by, ConflictKind::volatiles, read, access);
        mark_racy(by, read);
      }
      return false;
    }
    // A store that follows the one which was read begins a new value, even if it is equal today.
    const bool repeats = read.source && agree(*read.source, access) && !by.follows(*read.source);
    report_once(repeats ? ConflictKind::repeat : ConflictKind::read, read, access);
    if (!repeats) mark_racy(by, read);
    // One that repeats is safe while its source is remembered, since any other value conflicts.
    return true;
  });
}

u32 History::write(const Accessor& by, const Access& access, u32 word) {
  check_reads(by, access);
  check_retired(by, access, access.value, ConflictKind::overwrite);
  if (access.order == Order::weak && access.bits == ~0U) retired_.clear();
  Write added{access, word, true, false, {}};
  const bool continues =
      access.is_atomic && !writes_.empty() && are_morally_strong(by, access, writes_.back());
  bool loses = false;
  Reporter report_once(by);
  by.steps += writes_.size();
  std::erase_if(writes_, [&](Write& write) {
    if ((write.bits & access.bits) == 0) return false;
    write.is_current = write.is_current && continues;
    const bool is_strong = are_morally_strong(by, write, access);
    if (is_ordered(by, write)) {
      return covers(by, access, write);
    }
    if (is_strong && (write.order != Order::volatile_ || access.order != Order::volatile_)) {
      return false;
    }
    const bool differs = !agree(write, access);
    const auto racing = differs ? ConflictKind::overwrite : ConflictKind::repeat;
    report_once(is_strong ? ConflictKind::volatiles : racing, write, access);
    // A volatile flag that two threads pass back and forth must keep its order.
    if (is_strong) return false;
    loses = loses || write.sticks;
    added.sticks = added.sticks || differs;
    return false;
  });
  loses = loses && by.is_adversarial;
  added.sticks = added.sticks || loses;
  if (writes_.size() >= kMostWrites) {
    if (const Access& old = writes_[1]; old.order != Order::weak) {
      Retired& block = retired_[old.thread >> kBlockShift];
      block.latest = std::max(block.latest, old.time);
      block.by_thread[old.thread] = old;
    }
    writes_.erase(writes_.begin() + 1);
  }
  writes_.push_back(std::move(added));
  return loses ? word : access.value;
}

void History::forget_before(u32 time) {
  if (time == horizon_) return;
  horizon_ = time;
  std::erase_if(reads_, [&](const Read& each) { return each.time < time; });
  std::erase_if(writes_, [&](const Write& each) { return each.time < time; });
  std::erase_if(retired_, [&](const auto& each) { return each.second.latest < time; });
}

}  // namespace ptxscope
