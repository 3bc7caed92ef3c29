// The second half of the race check: every access to one word that may still conflict with
// another. It finds the conflicts; emulator/races.py decides which of them matter.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <unordered_set>

#include "races/ordering.h"

namespace ptxscope {

constexpr u32 kWordBytes = 4;

struct Access {
  u32 thread = 0;
  u32 time = 0;
  u32 site = 0;
  u32 bits = 0;   // of the word, those that it touches
  u32 value = 0;  // for a write, the word with its bits in place
  Order order = Order::weak;
  Scope scope = Scope::gpu;
  bool is_atomic = false;
};

struct Conflict {
  ConflictKind kind;
  u64 address;
  Access earlier, later;
};

// What the runs of one launch have found so far.
struct Evidence {
  std::unordered_map<u64, std::vector<bool>> watched;  // by page, then by word
  std::unordered_set<u64> racy_reads;
  std::unordered_set<u64> written_buffers, marked_buffers, mixed_buffers;

  void watch(u64 page, const std::vector<bool>& words);
  void absorb(const Evidence& other);
  static u64 key(u32 site, u32 thread, u64 address) {
    constexpr u64 kOdd = 0x9e3779b97f4a7c15;  // multiplying by it spreads the bits
    const u64 mixed = (u64{site} << 32 | thread) * kOdd;
    return (mixed ^ mixed >> 29) + address;
  }
};

// One access in the making, and where its conflicts go.
struct Accessor {
  const WarpOrder& order;
  u32 lane;
  u64 address;
  // Takes the outcome that the plain order of events would not: a volatile read gives the value
  // before an unordered write, once; and of racing writes, the first with another value stays.
  bool is_adversarial;
  Evidence& evidence;
  std::map<std::tuple<ConflictKind, u32, u32>, Conflict>& conflicts;  // the first for two sites
  u64& steps;

  [[nodiscard]] bool follows(const Access& access) const {
    return order.knows(lane, access.thread, Group::thread, access.time);
  }
};

class History {
 public:
  static constexpr u64 kTypicalBytes = 512;

  // Each takes the word that memory holds. They give the word to read, and the word to leave.
  u32 read(const Accessor& by, const Access& access, u32 word);
  u32 write(const Accessor& by, const Access& access, u32 word);
  void forget_before(u32 time);

 private:
  struct Write : Access {
    u32 previous = 0;
    bool is_current = true;  // it is the last write, or only atomics have come since
    bool sticks = false;
    // When each thread first read it, morally strongly. Most have none, and are moved often.
    std::unique_ptr<std::unordered_map<u32, u32>> observers;
  };
  struct Read : Access {
    std::optional<Access> source;  // a write that it is ordered after
  };

  // A block's strong writes that are too old for `writes_`.
  struct Retired {
    u32 latest = 0;
    std::map<u32, Access> by_thread;
  };

  bool check_retired(const Accessor& by, const Access& access, u32 value, ConflictKind kind) const;
  // Causality order: by synchronisation, or by way of a read that observed the write.
  static bool is_ordered(const Accessor& by, const Write& write) {
    return by.follows(write) || (write.observers && follows_observer(by, write));
  }
  static bool follows_observer(const Accessor& by, const Write& write);
  void remember(const Read& read);
  void check_reads(const Accessor& by, const Access& access);

  std::vector<Write> writes_;
  std::map<u32, Retired> retired_;  // by block
  std::vector<Read> reads_;
  size_t distinct_reads_ = 0;
  u32 horizon_ = 0;
};

}  // namespace ptxscope
