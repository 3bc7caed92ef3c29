// The functions that interface.h declares.
#include <algorithm>

#include "counters/traffic.h"
#include "execution/run.h"

namespace ptxscope {
namespace {

std::string& last_text() {
  thread_local std::string text;
  return text;
}

template <class Result, class Work>
Result guarded(Result failure, Work work) {
  try {
    return work();
  } catch (const std::exception& error) {
    last_text() = error.what();
    return failure;
  }
}

template <class Work>
int attempt(Work work) {
  return guarded(-1, [&] {
    work();
    return 0;
  });
}

template <class Row>
s64 copied(const std::vector<Row>& rows, Row* into) {
  if (into != nullptr) std::copy(rows.begin(), rows.end(), into);
  return s64(rows.size());
}

Allocation& holding(Device& device, u64 address, u64 length) {
  const auto found = holder_of(device.allocations, address);
  if (!found || length > found->size - (address - found->address)) {
    throw std::invalid_argument("the range is in no one allocation");
  }
  return *found;
}

}  // namespace

// With C linkage, a definition that differs from its declaration does not compile.
extern "C" {

const char* ptxscope_error() { return last_text().c_str(); }

int ptxscope_has_avx2() {
#if defined(__x86_64__)
  return int(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
             __builtin_cpu_supports("bmi2"));
#else
  return 0;
#endif
}

Device* ptxscope_device_new(Filler fill) {
  return guarded<Device*>(nullptr, [&] { return new Device{{}, {}, fill}; });
}
void ptxscope_device_free(Device* device) { delete device; }

int ptxscope_device_map(Device* device, u64 address, u8* data, u64 size, u32 lead, u32 flags) {
  return attempt([&] {
    device->allocations[address] = std::make_shared<Allocation>(address, data, size, lead, flags);
  });
}
int ptxscope_device_set_padded(Device* device, u64 address, int is_padded) {
  return attempt([&] {
    u32& flags = device->allocations.at(address)->flags;
    flags = is_padded != 0 ? flags | kPadded : flags & ~kPadded;
  });
}
int ptxscope_device_set_viewed(Device* device, u64 address, const u8* viewed) {
  return attempt([&] { device->allocations.at(address)->viewed = viewed; });
}
int ptxscope_device_unmap(Device* device, u64 address) {
  return attempt([&] { device->allocations.erase(address); });
}
int ptxscope_device_read_undefined(Device* device, u64 address, u64 length, u8* bits) {
  return attempt([&] {
    const Allocation& allocation = holding(*device, address, length);
    allocation.read_undefined(address - allocation.address, length, bits);
  });
}
int ptxscope_device_write_undefined(Device* device, u64 address, u64 length, const u8* bits) {
  return attempt([&] {
    Allocation& allocation = holding(*device, address, length);
    allocation.write_undefined(address - allocation.address, length, bits);
  });
}

Program* ptxscope_program_new(const EncodedProgram* encoded) {
  return guarded<Program*>(nullptr, [&] { return new Program(*encoded); });
}
void ptxscope_program_free(Program* program) { delete program; }

Evidence* ptxscope_evidence_new() {
  return guarded<Evidence*>(nullptr, [] { return new Evidence; });
}
void ptxscope_evidence_free(Evidence* evidence) { delete evidence; }
int ptxscope_evidence_absorb(Evidence* evidence, const Evidence* other) {
  return attempt([&] { evidence->absorb(*other); });
}
s64 ptxscope_evidence_racy_reads(const Evidence* evidence) {
  return s64(evidence->racy_reads.size());
}

Traffic* ptxscope_traffic_new(u64 sites, u64 cached_lines) {
  return guarded<Traffic*>(nullptr, [&] { return new Traffic(sites, cached_lines); });
}
void ptxscope_traffic_free(Traffic* traffic) { delete traffic; }
s64 ptxscope_traffic_requests(const Traffic* traffic, Requests* into) {
  return copied(traffic->requests, into);
}
s64 ptxscope_traffic_lines(const Traffic* traffic, Line* into) {
  return copied(traffic->lines, into);
}

Run* ptxscope_run_new(Device* device, const Program* program, Evidence* evidence, Traffic* traffic,
                      const Settings* settings) {
  return guarded<Run*>(nullptr,
                       [&] { return new Run(*device, *program, *evidence, traffic, *settings); });
}
void ptxscope_run_free(Run* run) { delete run; }

int ptxscope_run_advance(Run* run, u64 steps) {
  return guarded(-1, [&] { return int(run->advance(steps)); });
}
s64 ptxscope_run_finished_blocks(const Run* run) { return s64(run->finished()); }
const char* ptxscope_run_report(const Run* run) {
  return guarded<const char*>(nullptr, [&] { return (last_text() = run->report()).c_str(); });
}
const Tally* ptxscope_run_tallies(const Run* run) { return run->tallies.data(); }
int ptxscope_run_commit(Run* run) {
  return attempt([&] { run->memory.commit(); });
}

int ptxscope_run_absorb(Run* run, Run* later) {
  return guarded(-1, [&] { return int(run->absorb(*later)); });
}

s64 ptxscope_run_written_pages(const Run* run, u64 address, u64* numbers) {
  const auto found = run->memory.buffers.find(address);
  if (found == run->memory.buffers.end()) return 0;
  s64 total = 0;
  for (const auto& page : found->second.pages) {
    if (!page->is_private) continue;
    if (numbers != nullptr) numbers[total] = (page->address - address) >> kPageShift;
    ++total;
  }
  return total;
}

s64 ptxscope_run_touched(const Run* run, u64 address, u32 which, u64* bounds) {
  const std::array sets{&GlobalPage::read, &GlobalPage::written, &GlobalPage::strong};
  return guarded<s64>(
      -1, [&] { return s64(run->memory.buffers.at(address).bounds_of(sets.at(which), bounds)); });
}

int ptxscope_run_read_pages(const Run* run, Device* device, u64 address, const u64* numbers,
                            u64 length, u8* into) {
  return attempt([&] {
    const auto found = run->memory.buffers.find(address);
    for (u64 n = 0; n < length; ++n) {
      const Allocation& allocation = holding(*device, address + (numbers[n] << kPageShift), 1);
      const Page* own =
          found == run->memory.buffers.end() ? nullptr : found->second.table.get()[numbers[n]];
      const u8* from = own != nullptr ? own->data : allocation.data + (numbers[n] << kPageShift);
      std::memcpy(into + n * kPageBytes, from, allocation.bytes_in(numbers[n]));
    }
  });
}

}  // extern "C"
}  // namespace ptxscope
