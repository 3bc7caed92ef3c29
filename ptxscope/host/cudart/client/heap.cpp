// Keeps the bounds of the program's own blocks, so that a copy can be held to them.
#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>

#include <array>
#include <map>
#include <memory_resource>

#include "parts.h"

PTXSCOPE_REAL(malloc);
PTXSCOPE_REAL(calloc);
PTXSCOPE_REAL(realloc);
PTXSCOPE_REAL(free);
PTXSCOPE_REAL(aligned_alloc);
PTXSCOPE_REAL(posix_memalign);
PTXSCOPE_REAL(pvalloc);

namespace ptxscope {
namespace {

// In a program that registers memory, a block this large gets pages that can be protected.
constexpr Word kLeastPagedBytes = 1024;

// Takes memory without coming back here, as `new` would.
class Unhooked : public std::pmr::memory_resource {
  void* do_allocate(size_t bytes, size_t alignment) override {
    return as<void*>(real_aligned_alloc(alignment, bytes));
  }
  void do_deallocate(void* block, size_t /*bytes*/, size_t /*alignment*/) override {
    real_free(Word(block));
  }
  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }
};

struct Heap {
  std::mutex mutex;
  Unhooked memory;
  std::pmr::map<Word, Word> sizes{&memory};
  Word files = 0;  // that were loaded when their calls were redirected
  bool gives_pages = false;
};

Heap* heap = nullptr;  // never destroyed; null where another allocator, or Python, is in charge

Word noted(Word block, Word size) {
  if (block == 0) return block;
  const std::scoped_lock lock(heap->mutex);
  heap->sizes[block] = size;
  return block;
}

void forget(Word block) {
  const std::scoped_lock lock(heap->mutex);
  heap->sizes.erase(block);
}

Word allocate(Word size) {
  const bool is_paged = heap->gives_pages && size >= kLeastPagedBytes;
  return noted(is_paged ? real_pvalloc(size) : real_malloc(size), size);
}

Word allocate_zeros(Word count, Word size) { return noted(real_calloc(count, size), count * size); }

Word allocate_aligned(Word alignment, Word size) {
  return noted(real_aligned_alloc(alignment, size), size);
}

Word allocate_aligned_at(const Word* result, Word alignment, Word size) {
  const Word error = real_posix_memalign(Word(result), alignment, size);
  if (int(error) == 0) noted(*result, size);
  return error;
}

Word resize(Word block, Word size) {
  forget(block);
  return noted(real_realloc(block, size), size);
}

void release(Word block) {
  forget(block);
  real_free(block);
}

// A library that was loaded since the last time may have freed any block unseen.
void follow_new_files() {
  const Word files = files_loaded();
  if (files == heap->files) return;
  heap->files = files;
  redirect({{"free", as<void*>(Word(&release))}, {"realloc", as<void*>(Word(&resize))}});
  redirect({{"malloc", as<void*>(Word(&allocate))},
            {"calloc", as<void*>(Word(&allocate_zeros))},
            {"aligned_alloc", as<void*>(Word(&allocate_aligned))},
            {"posix_memalign", as<void*>(Word(&allocate_aligned_at))}});
  const std::scoped_lock lock(heap->mutex);
  heap->sizes.clear();
}

__attribute__((constructor)) void follow_heap() {
  if (is_python() || dlsym(RTLD_DEFAULT, "malloc") != dlsym(RTLD_DEFAULT, "__libc_malloc")) return;
  heap = new Heap;
  heap->gives_pages = is_imported("cudaHostRegister") || is_imported("cuMemHostRegister");
  const auto unlock = [] { heap->mutex.unlock(); };
  pthread_atfork([] { heap->mutex.lock(); }, unlock, unlock);
  follow_new_files();
}

std::array<Word, 3> block_at(Word address) {
  if (heap == nullptr) return {};
  follow_new_files();
  const std::scoped_lock lock(heap->mutex);
  auto after = heap->sizes.upper_bound(address);
  if (after == heap->sizes.begin()) return {};
  const auto [start, size] = *--after;
  const Word room = malloc_usable_size(as<void*>(start));
  return address - start < room ? std::array<Word, 3>{start, size, room} : std::array<Word, 3>{};
}

struct Place {
  Word address;
  std::array<Word, 3> words;
  const char* file = "";
};

int find_image(dl_phdr_info* file, size_t /*size*/, void* wanted) {
  Place& place = *static_cast<Place*>(wanted);
  for (int n = 0; n < file->dlpi_phnum; ++n) {
    const auto& segment = file->dlpi_phdr[n];
    const Word offset = place.address - file->dlpi_addr - segment.p_vaddr;
    if (segment.p_type != PT_LOAD || offset >= segment.p_memsz) continue;
    place.words = {file->dlpi_addr, 0, 0};
    place.file = *file->dlpi_name != 0 ? file->dlpi_name : "\n";  // the program has no name here
    return 1;
  }
  return 0;
}

}  // namespace

std::string place_of(Word address) {
  Place place{address, block_at(address)};
  if (place.words[0] == 0) dl_iterate_phdr(find_image, &place);
  return std::string(reinterpret_cast<const char*>(&place.words), sizeof place.words) + place.file;
}

}  // namespace ptxscope
