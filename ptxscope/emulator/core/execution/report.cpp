// What a run found, as the JSON arrays that emulator/reports.py reads.
#include "execution/run.h"

namespace ptxscope {
namespace {

std::string json(const std::string& done) { return done; }

template <class T>
  requires std::is_integral_v<T> || std::is_enum_v<T>
std::string json(T number) {
  return std::to_string(u64(number));
}

template <class... T>
std::string array(const T&... items) {
  std::string text;
  ((text += (text.empty() ? "" : ",") + json(items)), ...);
  return "[" + text + "]";
}

template <class Range, class Show>
std::string each(const Range& range, Show show) {
  std::string text;
  for (const auto& item : range) text += (text.empty() ? "" : ",") + show(item);
  return "[" + text + "]";
}

// A kernel's text may be any bytes.
std::string hexadecimal(const std::string& bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const u8 byte : bytes) text += {kDigits[byte >> 4], kDigits[byte & 15]};
  return '"' + text + '"';
}

std::string show_fault(const Fault& fault) {
  return array(fault.trouble, fault.site, fault.thread, fault.address, fault.bytes,
               fault.local.start, fault.local.size, hexadecimal(fault.text), fault.other_site,
               fault.other_thread, hexadecimal(fault.remedy));
}

std::string show_conflict(const Conflict& conflict) {
  return array(conflict.kind, conflict.address,
               array(conflict.earlier.site, conflict.earlier.thread),
               array(conflict.later.site, conflict.later.thread));
}

std::string show_use(const Buffer& buffer) {
  u64 read = 0;
  u64 written = 0;
  u64 start = buffer.allocation->size;
  u64 end = 0;
  for (const auto& page : buffer.pages) {
    read += page->read.size;
    written += page->written.size;
    const u32 reached = std::max(page->read.end(), page->written.end());
    if (reached == 0) continue;
    const u64 before = page->address - buffer.allocation->address;
    start = std::min(start, before + std::min(page->read.start(), page->written.start()));
    end = std::max(end, before + reached);
  }
  return array(buffer.allocation->address, read, written, end, start, buffer.is_strong);
}

}  // namespace

std::string Run::report() const {
  return array(finished_, steps, stop_, current_site, !suspects_.empty(), is_synchronising,
               used_atomic_result, clock_reads != 0, each(faults_, show_fault),
               each(conflicts, [](const auto& item) { return show_conflict(item.second); }),
               each(memory.buffers, [](const auto& item) { return show_use(item.second); }),
               hexadecimal(printed), hexadecimal(unknown_),
               each(delays.held, [](const auto& item) { return array(item.first, item.second); }));
}

}  // namespace ptxscope
