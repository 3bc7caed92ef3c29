// A run's own view of memory. What it writes stays in private pages until it is committed, so a
// launch can be run again under another schedule, and an interrupted one changes nothing.
#pragma once

#include <list>

#include "memory/arena.h"
#include "memory/device.h"
#include "races/history.h"
#include "races/marks.h"
#include "races/screen.h"

namespace ptxscope {

constexpr u32 kSharedOffsets = (1U << kSharedOffsetBits) - 1;

inline u32 rank_in(u64 shared_address) { return u32(shared_address) >> kSharedRankShift; }

// A local address is the number of its variable on the thread's stack, then an offset from the
// middle of that number's range.
constexpr u32 kLocalOffsetBits = 20;
constexpr u32 kLocalOrigin = 1U << (kLocalOffsetBits - 1);

struct Extent {
  u32 start = 0;
  u32 size = 0;
};

// A store of undefined bits, which is a fault if they are still there at the end.
struct UndefinedStore {
  u32 offset, bytes, thread, site;
};

// A set of a page's bytes.
class ByteSet {
 public:
  static constexpr u32 kWordBits = 64;

  // Gives how many are new.
  u32 add(u32 offset, u32 bytes) {
    u32 added = 0;
    for (const u32 end = offset + bytes; offset < end;) {
      const u32 length = std::min(kWordBits - offset % kWordBits, end - offset);
      const u64 bits = ~u64{0} >> (kWordBits - length) << offset % kWordBits;
      u64& word = words[offset / kWordBits];
      if ((bits & ~word) != 0) {
        added += __builtin_popcountll(bits & ~word);
        word |= bits;
      }
      offset += length;
    }
    size += added;
    return added;
  }
  // For a few bytes that no word's edge parts. It has no branch, since they are often scattered.
  u32 add_few(u32 offset, u32 bytes) {
    u64& word = words[offset / kWordBits];
    const u64 fresh = ((u64{1} << bytes) - 1) << offset % kWordBits & ~word;
    const u32 added = __builtin_popcountll(fresh);
    word |= fresh;
    size += added;
    return added;
  }
  void add(const ByteSet& other);
  void copy(u8* to, const u8* from) const;  // just these bytes of a page
  [[nodiscard]] bool meets(const ByteSet& other) const;
  [[nodiscard]] bool lies_in(const u8* marks) const;  // no byte of it has a mark of 0
  [[nodiscard]] u32 start() const;                    // of the first; a whole page if it is empty
  [[nodiscard]] u32 end() const;                      // of the last; 0 if it is empty

  u32 size = 0;
  std::array<u64, kPageBytes / kWordBits> words{};
};

struct Buffer;

// A page of global memory, a block's shared memory, or a thread's local memory.
struct Page {
  u8* data = nullptr;
  u8* undefined = nullptr;  // a set bit is one that nothing has written; null for none
  Cells cells;
  u32 size = 0;
  bool is_private = false;   // a global one has been copied, so that it can be written
  Buffer* buffer = nullptr;  // null unless it is global
  const std::vector<bool>* watched = nullptr;  // the words whose history is kept
  u64 address = 0;
  std::vector<u8> own_data, own_undefined;  // of shared and local memory
  std::unordered_map<u32, History> histories;
  std::unordered_map<u32, Released> releases;
  std::vector<UndefinedStore> undefined_stores;
  std::vector<Marks> marks;  // by granule; empty until needed

  static constexpr std::array<u8, kPageBytes> kDefined{};

  // `undefined`, but never null.
  [[nodiscard]] const u8* mask() const {
    return undefined != nullptr ? undefined : kDefined.data();
  }
  // For shared and local memory: all from `start` on becomes zeros with these undefined bits.
  void renew(u32 start, u32 end, u8 undefined_bits);
};

// An atomic whose result nobody reads, put off until earlier blocks have made theirs.
struct LoggedUpdate {
  u32 site, offset;
  u64 operand;
};

constexpr u32 kUpdatesInSheet = 64;

struct GlobalPage : Page {
  ByteSet read, written;
  ByteSet strong;                     // accessed as atomic or volatile
  std::vector<LoggedUpdate*> sheets;  // of the log, in the arena
  u64 updates = 0;
};

// For a page in the arena.
struct Destroy {
  void operator()(GlobalPage* page) const { page->~GlobalPage(); }
};

// An allocation that the run has touched.
struct Buffer {
  explicit Buffer(std::shared_ptr<Allocation> whole);

  // Counts the offsets at which the stretches of one set of its bytes start and end, and lists them
  // unless `bounds` is null.
  u64 bounds_of(ByteSet GlobalPage::* set, u64* bounds) const;

  std::shared_ptr<Allocation> allocation;
  // By number. It comes from calloc, so the part for untouched pages takes no memory.
  std::unique_ptr<GlobalPage*, decltype(&std::free)> table;
  std::vector<std::unique_ptr<GlobalPage, Destroy>> pages;
  // Most buffers are only read, and need no cells. One that turns out to be written after such
  // reads has the run started again.
  bool is_screened = false;
  bool has_unscreened_reads = false;
  // Likewise, threads leave marks only on a screened one that agents touch.
  bool is_marked = false;
  bool has_unmarked_accesses = false;
  u32 widest_store = 0;  // in bytes
  // Likewise, updates are in no race with each other. They are atomics with no result, at the scope
  // of the GPU.
  bool is_only_updated = true;
  bool has_unscreened_updates = false;
  u64 writable_pages = 0;
  bool has_watched_pages = false;
  bool is_strong = false;  // some access to it is atomic or volatile
};

class Memory {
  // Its own, and those of the runs that it absorbed. They must outlive the pages.
  std::list<Arena> arenas_ = std::list<Arena>(1);

 public:
  Memory(Device& device, Evidence& evidence, u64 budget, bool tracks_unwritten)
      : heap(device.heap),
        device_(device),
        evidence_(evidence),
        budget_(budget),
        tracks_unwritten_(tracks_unwritten) {}

  Buffer* buffer_at(u64 address) {
    Buffer* recent = recent_[address >> kRecentShift & (recent_.size() - 1)];
    const bool holds =
        recent != nullptr && address - recent->allocation->address < recent->allocation->size;
    return holds ? recent : look_up(address);
  }
  Page& page_at(Buffer& buffer, u64 offset) {
    Page* page = buffer.table.get()[offset >> kPageShift];
    return page != nullptr ? *page : open(buffer, offset >> kPageShift);
  }
  void make_writable(Page& page);
  void admit_others(Buffer& buffer);  // than updates
  void admit_agents(Buffer& buffer);
  void record_undefined(Page& page,
                        const UndefinedStore& store);  // ahead of a store of undefined bits
  void fit_cells(Page& page, u32 access_bytes, bool for_writes);
  void reserve(u64 bytes);  // throws Stop::memory past the budget
  void release(u64 bytes) { used_ -= bytes; }
  [[nodiscard]] const std::vector<bool>* watched(u64 page_address) const;

  u64 allocate(u64 bytes, u64 limit);  // 0 if the heap is full
  bool free(u64 address);
  void commit();

  // In execution/merging.cpp, for the memory of a run of later blocks.
  void log_update(Page& page, const LoggedUpdate& update);
  [[nodiscard]] bool can_absorb(const Memory& later) const;
  void absorb(Memory& later, const Program& program);

  std::map<u64, Buffer> buffers;
  Heap heap;

 private:
  static constexpr u32 kRecentShift = 40;  // the spacing of the buffers that Python places

  u8* take(u64 bytes);
  Buffer* look_up(u64 address);
  Page& open(Buffer& buffer, u64 number);

  Device& device_;
  Evidence& evidence_;
  u64 budget_;
  u64 used_ = 0;
  u64 opened_bytes_ = 0, logged_bytes_ = 0;
  bool tracks_unwritten_;
  std::array<Buffer*, 16> recent_{};
};

}  // namespace ptxscope
