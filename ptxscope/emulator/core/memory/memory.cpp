#include "memory/memory.h"

#include <algorithm>
#include <new>
#include <utility>

namespace ptxscope {

namespace {

constexpr u32 kHostLineBytes = 64;

bool is_all_zero(const u8* bytes, u32 size) {
  u8 any = 0;
  for (u32 n = 0; n < size; ++n) any |= bytes[n];
  return any == 0;
}

}  // namespace

void ByteSet::add(const ByteSet& other) {
  for (size_t n = 0; other.size != 0 && n < words.size(); ++n) {
    size += __builtin_popcountll(other.words[n] & ~words[n]);
    words[n] |= other.words[n];
  }
}

void ByteSet::copy(u8* to, const u8* from) const {
  for (size_t n = 0; n < words.size(); ++n) {
    for (u64 left = words[n]; left != 0;) {
      const u64 later = left & (left + (left & -left));  // all but the first run of ones
      const size_t first = n * kWordBits + __builtin_ctzll(left);
      std::memcpy(to + first, from + first, __builtin_popcountll(left ^ later));
      left = later;
    }
  }
}

bool ByteSet::meets(const ByteSet& other) const {
  u64 common = 0;
  for (size_t n = 0; n < words.size(); ++n) common |= words[n] & other.words[n];
  return common != 0;
}

bool ByteSet::lies_in(const u8* marks) const {
  for (size_t n = 0; n < words.size(); ++n) {
    for (u64 left = words[n]; left != 0; left &= left - 1) {
      if (marks[n * kWordBits + __builtin_ctzll(left)] == 0) return false;
    }
  }
  return true;
}

u32 ByteSet::start() const {
  for (size_t n = 0; size != 0 && n < words.size(); ++n) {
    if (words[n] != 0) return n * kWordBits + __builtin_ctzll(words[n]);
  }
  return kPageBytes;
}

u32 ByteSet::end() const {
  for (size_t n = words.size(); size != 0 && n > 0; --n) {
    if (words[n - 1] != 0) return n * kWordBits - __builtin_clzll(words[n - 1]);
  }
  return 0;
}

void Page::renew(u32 start, u32 end, u8 undefined_bits) {
  own_data.resize(start);
  own_undefined.resize(start);
  own_data.resize(end, 0);
  own_undefined.resize(end, undefined_bits);
  data = own_data.data();
  undefined = own_undefined.data();
  size = end;
}

Buffer::Buffer(std::shared_ptr<Allocation> whole)
    : allocation(std::move(whole)),
      table(static_cast<GlobalPage**>(
                std::calloc((allocation->size >> kPageShift) + 1, sizeof(void*))),
            &std::free) {
  if (!table) throw std::bad_alloc();
}

u64 Buffer::bounds_of(ByteSet GlobalPage::* set, u64* bounds) const {
  std::vector<const GlobalPage*> sorted;
  for (const auto& page : pages) {
    if (((*page).*set).size != 0) sorted.push_back(page.get());
  }
  std::ranges::sort(sorted, {}, &Page::address);
  u64 found = 0;
  u64 at = 0;
  u64 carry = 0;  // the bit of the byte before `at`
  auto take_word = [&](u64 word) {
    u64 edges = word ^ (word << 1 | carry);
    if (bounds == nullptr) found += __builtin_popcountll(std::exchange(edges, 0));
    for (; edges != 0; edges &= edges - 1) bounds[found++] = at + __builtin_ctzll(edges);
    carry = word >> (ByteSet::kWordBits - 1);
    at += ByteSet::kWordBits;
  };
  for (const GlobalPage* page : sorted) {
    const u64 start = page->address - allocation->address;
    if (start != at) take_word(0);
    at = start;
    for (const u64 word : (page->*set).words) take_word(word);
  }
  take_word(0);
  return found;
}

void Memory::reserve(u64 bytes) {
  used_ += bytes;
  if (used_ > budget_) throw Stop::memory;
}

u8* Memory::take(u64 bytes) {
  reserve(bytes);
  return arenas_.front().allocate(bytes);
}

const std::vector<bool>* Memory::watched(u64 page_address) const {
  const auto found = evidence_.watched.find(page_address);
  return found == evidence_.watched.end() ? nullptr : &found->second;
}

Buffer* Memory::look_up(u64 address) {
  auto found = holder_of(address >= kHeapStart ? heap.blocks : device_.allocations, address);
  if (!found) return nullptr;
  Buffer& buffer = buffers.try_emplace(found->address, found).first->second;
  buffer.is_screened = buffer.is_screened || address >= kHeapStart ||
                       evidence_.written_buffers.count(found->address) != 0;
  if (evidence_.mixed_buffers.count(found->address) != 0) buffer.is_only_updated = false;
  buffer.is_marked = buffer.is_marked || evidence_.marked_buffers.count(found->address) != 0;
  return recent_[address >> kRecentShift & (recent_.size() - 1)] = &buffer;
}

Page& Memory::open(Buffer& buffer, u64 number) {
  const Allocation& allocation = *buffer.allocation;
  const u64 offset = number << kPageShift;
  if (allocation.is(kLazy)) {
    const s64 filled = device_.fill(allocation.address + offset);
    if (filled < 0) throw Stop::filler;
    reserve(filled);
  }
  GlobalPage& page = *buffer.pages.emplace_back(new (take(sizeof(GlobalPage))) GlobalPage);
  page.data = allocation.data + offset;
  // A kernel that sweeps a buffer is too slow at it for the processor to notice.
  GlobalPage* const* table = buffer.table.get();
  const bool is_swept = (number != 0 && table[number - 1] != nullptr) ||
                        (offset + kPageBytes < allocation.size && table[number + 1] != nullptr);
  for (u32 at = 0; is_swept && at < allocation.bytes_in(number); at += kHostLineBytes)
    __builtin_prefetch(page.data + at);
  page.address = allocation.address + offset;
  page.size = allocation.bytes_in(number);
  page.buffer = &buffer;
  page.watched = watched(page.address);
  buffer.has_watched_pages = buffer.has_watched_pages || page.watched != nullptr;
  // What lies outside the kernel's views may hold anything, so it is as good as unwritten.
  const bool is_viewed = allocation.is_viewed(page.address, page.size);
  if (tracks_unwritten_ && (allocation.has_undefined(number) || !is_viewed)) {
    page.undefined = take(page.size);
    allocation.read_undefined(offset, page.size, page.undefined);
    for (u32 n = 0; !is_viewed && n < page.size; ++n) {
      page.undefined[n] |= allocation.viewed[offset + n] == 0 ? 0xff : 0;
    }
  }
  opened_bytes_ += page.size;
  return *(buffer.table.get()[number] = &page);
}

void Memory::make_writable(Page& page) {
  Buffer& buffer = *page.buffer;
  if (!buffer.is_screened) evidence_.written_buffers.insert(buffer.allocation->address);
  if (buffer.has_unscreened_reads) throw Stop::restart;
  buffer.is_screened = true;
  ++buffer.writable_pages;
  page.data = static_cast<u8*>(std::memcpy(take(page.size), page.data, page.size));
  page.is_private = true;
}

void Memory::admit_others(Buffer& buffer) {
  buffer.is_only_updated = false;
  if (!buffer.has_unscreened_updates) return;
  evidence_.mixed_buffers.insert(buffer.allocation->address);
  throw Stop::restart;
}

void Memory::admit_agents(Buffer& buffer) {
  admit_others(buffer);
  buffer.has_unscreened_reads = buffer.has_unscreened_reads || !buffer.is_screened;
  if (!buffer.is_screened || buffer.is_marked) return;
  evidence_.marked_buffers.insert(buffer.allocation->address);
  if (buffer.has_unmarked_accesses) throw Stop::restart;
  buffer.is_marked = true;
}

void Memory::record_undefined(Page& page, const UndefinedStore& store) {
  if (page.undefined == nullptr) {
    page.undefined = take(page.size);
    std::fill_n(page.undefined, page.size, 0);
  }
  if (page.buffer != nullptr && page.undefined_stores.size() < kPageBytes) {
    reserve(sizeof(UndefinedStore));
    page.undefined_stores.push_back(store);
  }
}

void Memory::fit_cells(Page& page, u32 access_bytes, bool for_writes) {
  Cells& cells = page.cells;
  const u32 finer = std::min(cells.shift, lowest(access_bytes));
  const size_t size = (page.size >> finer) + 1;
  for (Summary** kind : {&cells.reads, &cells.writes}) {
    const Summary* old = *kind;
    const bool is_wanted = kind == (for_writes ? &cells.writes : &cells.reads);
    if (old == nullptr ? !is_wanted : finer == cells.shift) continue;
    auto* split = *kind = reinterpret_cast<Summary*>(take(size * sizeof(Summary)));
    if (old == nullptr) std::fill_n(split, size, Summary());
    for (size_t n = 0; old != nullptr && n < size; ++n) split[n] = old[n >> (cells.shift - finer)];
  }
  cells.shift = finer;
}

u64 Memory::allocate(u64 bytes, u64 limit) {
  if (bytes >= Heap::kSpacing / 2 || heap.used + bytes > limit) return 0;
  reserve(sizeof(Allocation) + bytes);
  const u64 address = heap.next += Heap::kSpacing;
  auto block = std::make_shared<Allocation>(address, nullptr, bytes, 0, kUndefined);
  block->heap_storage.resize(bytes);
  block->data = block->heap_storage.data();
  heap.blocks.emplace(address, block);
  heap.used += bytes;
  return address;
}

bool Memory::free(u64 address) {
  const auto found = heap.blocks.find(address);
  if (found == heap.blocks.end()) return false;
  heap.used -= found->second->size;
  heap.blocks.erase(found);
  recent_ = {};
  return true;
}

// Just the bytes that it wrote, since another run may have written the rest of a page.
void Memory::commit() {
  for (auto& [address, buffer] : buffers) {
    Allocation& whole = *buffer.allocation;
    for (const auto& page : buffer.pages) {
      if (page->written.size == 0) continue;
      const u64 start = page->address - address;
      std::vector<u8> undefined;
      const bool has_undefined =
          page->undefined != nullptr && !is_all_zero(page->undefined, page->size);
      if (page->written.size == page->size) {
        std::memcpy(whole.data + start, page->data, page->size);
        if (has_undefined) undefined.assign(page->undefined, page->undefined + page->size);
      } else {
        page->written.copy(whole.data + start, page->data);
        undefined = whole.undefined(start >> kPageShift);
        if (has_undefined || !undefined.empty()) {
          undefined.resize(page->size);
          page->written.copy(undefined.data(), page->mask());
        }
      }
      whole.set_undefined(start >> kPageShift, std::move(undefined));
    }
  }
  device_.heap = heap;
}

}  // namespace ptxscope
