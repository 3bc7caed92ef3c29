// Tensors' memory. It lies in the arena, so kernels and PyTorch's CPU code work on the same bytes.
// A freed block is used again for the same size. ptxscope learns of changes before its next call.
#include <c10/cuda/CUDACachingAllocator.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "backend.h"

namespace ptxscope {
namespace {

constexpr size_t kMostSpareBytes = size_t{1} << 28;
constexpr size_t kMostSpareBlocks = 1024;

// A word is unwritten while it still holds this. Each is a NaN that no arithmetic makes. Narrow
// integers share the longest, which data will not match by chance; their blocks are also marked.
struct Poison {
  uint64_t bits = 0;
  size_t size = 0;

  static Poison of(c10::ScalarType type) {
    if (type == c10::kHalf || type == c10::kBFloat16) return {0x7FE5'7FE5'7FE5'7FE5, 2};
    if (c10::elementSize(type) == 4) return {0x7FE5'A5C3'7FE5'A5C3, 4};
    return {0x7FFD'A5C3'96B4'E1D2, 8};
  }

  void fill(void* data, size_t bytes) const {
    std::fill_n(static_cast<uint64_t*>(data), bytes / 8, bits);
    std::memcpy(static_cast<char*>(data) + bytes / 8 * 8, &bits, bytes % 8);
  }

  bool is_in(const void* data, size_t bytes) const {
    auto holds = [&](auto word) {
      const auto* words = static_cast<const decltype(word)*>(data);
      return std::find(words, words + bytes / size, word) != words + bytes / size;
    };
    return size == 2 ? holds(uint16_t(bits)) : size == 4 ? holds(uint32_t(bits)) : holds(bits);
  }
};

struct Access {
  const char* operation = nullptr;
  Word address = 0, span = 0, bytes = 0;
};

Access access_to(const at::Tensor& tensor, const char* operation) {
  const Word item = tensor.element_size();
  const Word start = Word(tensor.storage().data()) + tensor.storage_offset() * item;
  Access access{operation, start, item, item};
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    access.span += (tensor.size(axis) - 1) * tensor.stride(axis) * item;
    access.bytes *= tensor.stride(axis) == 0 ? 1 : tensor.size(axis);
  }
  access.bytes = std::min(access.bytes, access.span);
  return access;
}

struct Block {
  char* data = nullptr;
  size_t size = 0;
  bool is_pinned = false;
  bool is_live = false;
  bool is_known = false;  // to ptxscope, as live
  bool is_new = false;
  c10::ScalarType type = c10::ScalarType::Undefined;
  Poison poison;
  bool is_marked = false;     // ptxscope's mask says what is unwritten, whatever the bytes hold
  Word graph = 0;             // that was being captured when it was allocated
  Word stream = 0, tick = 0;  // of its allocation
  Access read, written;
};

struct Blocks {
  std::mutex mutex;
  std::map<const char*, Block> all;
  std::map<std::pair<size_t, bool>, std::vector<Block*>> spare;  // by size, and whether pinned
  size_t spare_bytes = 0, spare_count = 0;
  size_t allocated = 0, peak = 0;
  std::set<Block*> changed;
  Word ticks = 0;                            // allocations and frees
  std::vector<std::pair<Word, Word>> frees;  // the address and tick of each
  Word capturing = 0;
  std::map<Word, std::vector<Block*>> kept;  // by graph
  std::atomic<bool> is_forked = false;

  Block* holder(const void* data) {
    auto after = all.upper_bound(static_cast<const char*>(data));
    if (after == all.begin()) return nullptr;
    Block& block = (--after)->second;
    return block.is_live && data < block.data + block.size ? &block : nullptr;
  }

  void retire(Block& block) {
    block.is_live = false;
    changed.insert(&block);
    spare[{block.size, block.is_pinned}].push_back(&block);
    spare_bytes += block.size;
    ++spare_count;
  }

  std::vector<char*> forget_spares() {
    std::vector<char*> forgotten;
    for (const auto& [key, list] : spare) {
      for (Block* each : list) {
        forgotten.push_back(each->data);
        changed.erase(each);
        all.erase(forgotten.back());
      }
    }
    spare.clear();
    spare_bytes = spare_count = 0;
    return forgotten;
  }
};

// Never destroyed, since static tensors outlive everything.
Blocks& blocks() {
  static auto* const only = [] {
    pthread_atfork([] { blocks().mutex.lock(); }, [] { blocks().mutex.unlock(); },
                   [] {
                     blocks().mutex.unlock();
                     blocks().is_forked = true;
                   });
    return new Blocks;
  }();
  return *only;
}

void free_block(void* data) {
  Blocks& self = blocks();
  const std::scoped_lock lock(self.mutex);
  Block* block = self.holder(data);
  if (block == nullptr) return;
  self.allocated -= block->is_pinned ? 0 : block->size;
  const auto graph = self.kept.find(block->graph);
  if (graph != self.kept.end()) return graph->second.push_back(block);
  const bool is_safe = block->is_pinned || block->is_new;
  if (has_side_streams() && !is_safe) self.frees.emplace_back(Word(data), ++self.ticks);
  self.retire(*block);
}

// No call is made under the lock, since a call that is under way may need it.
void* allocate_block(size_t size, bool is_pinned) {
  if (size == 0) return nullptr;
  follow_fork();
  Blocks& self = blocks();
  std::unique_lock lock(self.mutex);
  char* data = nullptr;
  if (std::vector<Block*>& alike = self.spare[{size, is_pinned}]; !alike.empty()) {
    data = alike.back()->data;
    alike.pop_back();
    self.spare_bytes -= size;
    --self.spare_count;
  } else {
    const bool is_full = self.spare_bytes > kMostSpareBytes || self.spare_count > kMostSpareBlocks;
    const std::vector<char*> released = is_full ? self.forget_spares() : std::vector<char*>();
    lock.unlock();
    ask("ptxscopeReserve", &data, size, released.data(), released.size());
    TORCH_CHECK_WITH(OutOfMemoryError, data != nullptr, "CUDA out of memory. Tried to allocate ",
                     size, " bytes.");
    lock.lock();
  }
  Block& block = self.all[data];
  block = {data, size, is_pinned, true, block.is_known, true};
  block.graph = self.capturing;
  block.stream = current_stream();
  block.tick = ++self.ticks;
  self.changed.insert(&block);
  self.allocated += is_pinned ? 0 : size;
  self.peak = std::max(self.peak, self.allocated);
  lock.unlock();
  if (is_pinned) send_journal();  // its pages may be guarded, for a tensor that was here before
  return data;
}

template <class Base, bool kIsPinned>
struct BlockAllocator : Base {
  c10::DataPtr allocate(size_t size) override {
    void* data = allocate_block(size, kIsPinned);
    return {data, data, free_block, kIsPinned ? c10::Device(c10::kCPU) : kGpu};
  }
  c10::DeleterFnPtr raw_deleter() const override { return free_block; }
  void copy_data(void* target, const void* source, size_t size) const override {
    std::memcpy(target, source, size);
  }
};

}  // namespace
}  // namespace ptxscope

namespace c10::cuda::CUDACachingAllocator {

// Its methods change with each release, so backend_build.py writes one that raises for each.
struct Lacking : CUDAAllocator {
#include "allocator_methods.inc"
};

struct Emulated : ptxscope::BlockAllocator<Lacking, false> {
  void* raw_alloc(size_t size) override { return ptxscope::allocate_block(size, false); }
  void* raw_alloc_with_stream(size_t size, cudaStream_t) override { return raw_alloc(size); }
  void raw_delete(void* data) override { ptxscope::free_block(data); }
  void init(int) override {}
  bool initialized() override { return true; }
  void recordStream(const DataPtr& data, CUDAStream stream) override {
    ptxscope::record_stream(data.get(), stream.id());
  }
  std::string name() override { return "native"; }
};

std::atomic<CUDAAllocator*> allocator = new Emulated;

}  // namespace c10::cuda::CUDACachingAllocator

namespace ptxscope {

c10::Allocator* device_allocator() { return c10::cuda::CUDACachingAllocator::get(); }

c10::Allocator* pinned_allocator() {
  static auto* const only = new BlockAllocator<c10::Allocator, true>;
  return only;
}

bool is_pinned(const void* data) {
  const std::scoped_lock lock(blocks().mutex);
  const Block* block = blocks().holder(data);
  return block != nullptr && block->is_pinned;
}

void set_type(const c10::Storage& storage, c10::ScalarType type) {
  const std::scoped_lock lock(blocks().mutex);
  if (Block* block = blocks().holder(storage.data())) block->type = type;
}

void mark_unwritten(const c10::Storage& storage, c10::ScalarType type) {
  if (storage.nbytes() == 0) return;
  Poison::of(type).fill(storage.mutable_data(), storage.nbytes());
  if (storage.device_type() != c10::kCUDA) return;
  const std::scoped_lock lock(blocks().mutex);
  Block* block = blocks().holder(storage.data());
  block->type = type;
  block->poison = Poison::of(type);
  block->is_marked = block->poison.size > c10::elementSize(type);
  blocks().changed.insert(block);
}

bool may_be_unwritten(const at::Tensor& tensor) {
  const std::scoped_lock lock(blocks().mutex);
  Block* block = blocks().holder(tensor.storage().data());
  if (block == nullptr) return false;
  if (block->is_marked || block->poison.size == 0) return block->is_marked;
  const Access access = access_to(tensor, nullptr);
  const Word start = (access.address - Word(block->data)) / block->poison.size * block->poison.size;
  const Word bytes = std::min(access.span + sizeof(Word), block->size - start);
  if (block->poison.is_in(block->data + start, bytes)) return true;
  if (bytes == block->size) block->poison = {};
  return false;
}

bool is_marked(const c10::Storage& storage) {
  const std::scoped_lock lock(blocks().mutex);
  const Block* block = blocks().holder(storage.data());
  return block != nullptr && block->is_marked;
}

void set_marked(const c10::Storage& storage, bool is_marked) {
  const std::scoped_lock lock(blocks().mutex);
  if (Block* block = blocks().holder(storage.data())) block->is_marked = is_marked;
}

void resize(c10::StorageImpl& storage, size_t size) {
  const c10::Storage other(c10::Storage::use_byte_size_t(), size, device_allocator());
  c10::ScalarType type = c10::kByte;
  {
    const std::scoped_lock lock(blocks().mutex);
    const Block* block = blocks().holder(storage.data());
    if (block != nullptr && block->type != c10::ScalarType::Undefined) type = block->type;
  }
  mark_unwritten(other, type);
  const size_t kept = std::min(size, storage.nbytes());
  if (kept != 0) {
    std::memcpy(other.mutable_data(), storage.data(), kept);
    set_marked(other, false);
  }
  storage.set_data_ptr_noswap(other.set_data_ptr({nullptr, kGpu}));
  storage.set_nbytes(size);
}

void note_access(const at::Tensor& tensor, bool writes, const char* operation) {
  if (tensor.numel() == 0) return;
  const std::scoped_lock lock(blocks().mutex);
  if (Block* block = blocks().holder(tensor.storage().data())) {
    (writes ? block->written : block->read) = access_to(tensor, operation);
    block->is_marked = block->is_marked && !writes;
    blocks().changed.insert(block);  // even by a read: some schemas hide a write
  }
}

void record_stream(const void* data, Word stream) {
  send_journal();
  ask("ptxscopeRecordStream", data, stream);
}

void keep_freed_for(Word graph) {
  const std::scoped_lock lock(blocks().mutex);
  blocks().capturing = graph;
  if (graph != 0) blocks().kept[graph];
}

void release_kept(Word graph) {
  const std::scoped_lock lock(blocks().mutex);
  for (Block* each : blocks().kept[graph]) blocks().retire(*each);
  blocks().kept.erase(graph);
}

// messages.py has the form.
std::string take_changes() {
  const std::scoped_lock lock(blocks().mutex);
  std::ostringstream freed, live, accesses, frees;
  auto next = [](std::ostringstream& list) -> std::ostream& {
    return list << std::boolalpha << (list.tellp() == 0 ? "" : ",");
  };
  for (const auto& [address, tick] : std::exchange(blocks().frees, {})) {
    next(frees) << '[' << address << ',' << tick << ']';
  }
  for (Block* each : std::exchange(blocks().changed, {})) {
    const bool was_known = std::exchange(each->is_known, each->is_live);
    if (!each->is_live) {
      if (was_known) next(freed) << Word(each->data);
      continue;
    }
    if (each->poison.size != 0 && !each->poison.is_in(each->data, each->size)) each->poison = {};
    next(live) << '[' << Word(each->data) << ',' << each->size << ','
               << std::exchange(each->is_new, false) << ',' << each->is_pinned << ",\""
               << each->type << "\"," << each->poison.bits << ',' << each->poison.size << ','
               << each->stream << ',' << each->tick << ',' << each->is_marked << ']';
    for (const bool writes : {false, true}) {
      const Access access = std::exchange(writes ? each->written : each->read, {});
      if (access.operation == nullptr) continue;
      next(accesses) << "[\"" << access.operation << "\"," << access.address << ',' << access.span
                     << ',' << access.bytes << ',' << writes << ']';
    }
  }
  return "\"freed\":[" + freed.str() + "],\"blocks\":[" + live.str() + "],\"accesses\":[" +
         accesses.str() + "],\"frees\":[" + frees.str() + "]";
}

void copy_parents_memory(int parents_file, const char* arena) {
  Blocks& self = blocks();
  const std::scoped_lock lock(self.mutex);
  self.forget_spares();
  for (auto& [data, block] : self.all) {
    for (size_t done = 0; done < block.size;) {
      const ssize_t moved =
          pread(parents_file, block.data + done, block.size - done, data + done - arena);
      if (moved <= 0) break;
      done += moved;
    }
    block.is_new = true;
    block.is_known = block.is_marked = false;
    block.stream = 0;
    self.changed.insert(&block);
  }
}

// A child must not touch the bytes that it still shares with its parent.
void follow_fork() {
  if (!blocks().is_forked.exchange(false)) return;
  ask("ptxscopeReserve", 0, 0, 0, 0);
  send_journal();
}

PTXSCOPE_API void ptxscope_resize(c10::StorageImpl* storage, Word size) { resize(*storage, size); }

PTXSCOPE_API Word ptxscope_allocated_bytes() { return blocks().allocated; }

PTXSCOPE_API Word ptxscope_peak_bytes() { return blocks().peak; }

PTXSCOPE_API void ptxscope_reset_peak() { blocks().peak = blocks().allocated; }

}  // namespace ptxscope
