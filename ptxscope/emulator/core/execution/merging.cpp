// Joins runs of a launch's parts into the run that one core would have made of them all. That is
// possible if no part touches what another wrote, except by atomics whose results nobody reads.
// Later parts only log those, and they are made in order, so even sums of floats keep their bits.
#include "execution/run.h"

namespace ptxscope {
namespace {

// Past this, a log would outgrow the launch's own data, and one core runs it instead.
constexpr u64 kFreeLogBytes = u64{1} << 26;
constexpr u64 kLogBytesForEachByte = 8;

GlobalPage* same_page(const Buffer& buffer, const Page& page) {
  return buffer.table.get()[(page.address - buffer.allocation->address) >> kPageShift];
}

void replay(const GlobalPage& log, const Program& program, u8* data) {
  for (u64 first = 0, sheet = 0; first < log.updates; first += kUpdatesInSheet, ++sheet) {
    const LoggedUpdate* next = log.sheets[std::min<u64>(sheet + 1, log.sheets.size() - 1)];
    for (const auto [site, offset, operand] :
         std::span(log.sheets[sheet], std::min<u64>(kUpdatesInSheet, log.updates - first))) {
      __builtin_prefetch(next++);
      repeat_update(program.ops[site], data + offset, operand);
    }
  }
}

}  // namespace

void Evidence::watch(u64 page, const std::vector<bool>& words) {
  std::vector<bool>& own = watched[page];
  own.resize(words.size());
  for (size_t n = 0; n < words.size(); ++n) own[n] = own[n] || words[n];
}

void Evidence::absorb(const Evidence& other) {
  for (const auto& [page, words] : other.watched) watch(page, words);
  racy_reads.insert(other.racy_reads.begin(), other.racy_reads.end());
  written_buffers.insert(other.written_buffers.begin(), other.written_buffers.end());
  mixed_buffers.insert(other.mixed_buffers.begin(), other.mixed_buffers.end());
  marked_buffers.insert(other.marked_buffers.begin(), other.marked_buffers.end());
}

void Memory::log_update(Page& page, const LoggedUpdate& update) {
  auto& own = static_cast<GlobalPage&>(page);
  if (own.updates % kUpdatesInSheet == 0) {
    constexpr u64 kBytes = kUpdatesInSheet * sizeof update;
    logged_bytes_ += kBytes;
    if (logged_bytes_ > kFreeLogBytes + kLogBytesForEachByte * opened_bytes_) throw Stop::memory;
    own.sheets.push_back(reinterpret_cast<LoggedUpdate*>(take(kBytes)));
    for (u32 n = 0; n < kUpdatesInSheet; n += 4) __builtin_prefetch(own.sheets.back() + n, 1);
  }
  own.sheets.back()[own.updates++ % kUpdatesInSheet] = update;
}

bool Memory::can_absorb(const Memory& later) const {
  for (const auto& [address, theirs] : later.buffers) {
    const auto ours = buffers.find(address);
    if (ours == buffers.end()) continue;
    for (const auto& page : theirs.pages) {
      const GlobalPage* own = same_page(ours->second, *page);
      if (own == nullptr) continue;
      const bool is_shared = page->written.meets(own->read) || page->written.meets(own->written) ||
                             own->written.meets(page->read);
      const bool may_share = ours->second.is_only_updated && theirs.has_unscreened_updates &&
                             own->undefined_stores.empty();
      if (is_shared && !may_share) return false;
    }
  }
  return true;
}

void Memory::absorb(Memory& later, const Program& program) {
  arenas_.splice(arenas_.end(), later.arenas_);
  for (auto& [address, theirs] : later.buffers) {
    Buffer& ours = buffers.try_emplace(address, theirs.allocation).first->second;
    for (auto& page : theirs.pages) {
      GlobalPage* own = same_page(ours, *page);
      if (own == nullptr) {
        replay(*page, program, page->data);
        page->buffer = &ours;
        ours.table.get()[(page->address - address) >> kPageShift] = page.get();
        ours.pages.push_back(std::move(page));
        continue;
      }
      if (!own->is_private) {
        own->data = page->data;
        own->undefined = page->undefined;
        own->is_private = page->is_private;
      } else if (!theirs.has_unscreened_updates) {
        page->written.copy(own->data, page->data);
        for (const UndefinedStore& store : page->undefined_stores) record_undefined(*own, store);
        if (own->undefined != nullptr) page->written.copy(own->undefined, page->mask());
      }
      replay(*page, program, own->data);
      own->read.add(page->read);
      own->written.add(page->written);
      own->strong.add(page->strong);
    }
    ours.is_only_updated = ours.is_only_updated && theirs.is_only_updated;
    ours.is_strong = ours.is_strong || theirs.is_strong;
  }
  later.buffers.clear();
}

bool Run::absorb(Run& later) {
  auto is_clean = [](const Run& run) { return run.stop_ == Stop::none && run.faults_.empty(); };
  if (!is_clean(*this) || !is_clean(later) || !memory.can_absorb(later.memory)) return false;
  memory.absorb(later.memory, program);
  finished_ += later.finished_;
  steps += later.steps;
  is_synchronising = is_synchronising || later.is_synchronising;
  used_atomic_result = used_atomic_result || later.used_atomic_result;
  printed += later.printed;
  conflicts.merge(later.conflicts);
  suspects_.merge(later.suspects_);
  for (size_t site = 0; site < tallies.size(); ++site) {
    for (const auto count : {&Tally::threads, &Tally::skipped, &Tally::requested, &Tally::distinct,
                             &Tally::warps, &Tally::flops}) {
      tallies[site].*count += later.tallies[site].*count;
    }
  }
  return true;
}

}  // namespace ptxscope
