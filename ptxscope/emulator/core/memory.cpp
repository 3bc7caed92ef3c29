#include "memory.h"

#include <new>

namespace ptxscope {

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
      table(static_cast<Page**>(std::calloc((allocation->size >> kPageShift) + 1, sizeof(void*))),
            &std::free) {
  if (!table) throw std::bad_alloc();
}

void Memory::reserve(u64 bytes) {
  used_ += bytes;
  if (used_ > budget_) throw Obstacle::memory;
}

const std::vector<bool>* Memory::watched(u64 page_address) const {
  const auto found = evidence_.watched.find(page_address);
  return found == evidence_.watched.end() ? nullptr : &found->second;
}

Buffer* Memory::look_up(u64 address) {
  auto found = holder_of(address >= Heap::kStart ? heap.blocks : device_.allocations, address);
  if (!found) return nullptr;
  Buffer& buffer = buffers.try_emplace(found->address, found).first->second;
  return recent_[address >> kRecentShift & (recent_.size() - 1)] = &buffer;
}

Page& Memory::open(Buffer& buffer, u64 number) {
  const Allocation& allocation = *buffer.allocation;
  const u64 offset = number << kPageShift;
  if (allocation.is(Allocation::kLazy)) {
    const s64 filled = device_.fill(allocation.address + offset);
    if (filled < 0) throw Obstacle::filler;
    reserve(filled);
  }
  Page& page = *buffer.pages.emplace_back(std::make_unique<Page>());
  page.data = allocation.data + offset;
  page.address = allocation.address + offset;
  page.size = allocation.bytes_in(number);
  page.buffer = &buffer;
  page.watched = watched(page.address);
  if (tracks_unwritten_) page.own_undefined = allocation.undefined(number);
  if (!page.own_undefined.empty()) page.undefined = page.own_undefined.data();
  reserve(sizeof(Page) + page.own_undefined.size());
  return *(buffer.table.get()[number] = &page);
}

void Memory::make_writable(Page& page) {
  reserve(page.size);
  page.own_data.assign(page.data, page.data + page.size);
  page.data = page.own_data.data();
}

void Memory::add_undefined(Page& page) {
  reserve(page.size);
  page.own_undefined.resize(page.size);
  page.undefined = page.own_undefined.data();
}

void Memory::fit_cells(Page& page, u32 access_bytes) {
  release(page.cells.footprint());
  page.cells.split(page.size, access_bytes);
  reserve(page.cells.footprint());
}

u64 Memory::allocate(u64 bytes, u64 limit) {
  if (bytes >= Heap::kSpacing / 2 || heap.used + bytes > limit) return 0;
  reserve(sizeof(Allocation) + bytes);
  const u64 address = heap.next += Heap::kSpacing;
  auto block = std::make_shared<Allocation>(address, nullptr, bytes, 0, Allocation::kUndefined);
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

void Memory::commit() {
  for (auto& [address, buffer] : buffers) {
    for (const auto& page : buffer.pages) {
      if (page->own_data.empty()) continue;
      const u64 offset = page->address - address;
      const u32 skipped = offset == 0 ? std::min(buffer.allocation->lead, page->size) : 0;
      std::memcpy(buffer.allocation->data + offset + skipped, page->data + skipped,
                  page->size - skipped);
      buffer.allocation->set_undefined(offset >> kPageShift, page->own_undefined);
    }
  }
  device_.heap = heap;
}

}  // namespace ptxscope
