// What a run found, as the JSON that emulator/reports.py reads.
#include "execution/run.h"

namespace ptxscope {
namespace {

std::string json(const std::string& done) { return done; }

template <class T>
  requires std::is_integral_v<T> || std::is_enum_v<T>
std::string json(T number) {
  return std::to_string(u64(number));
}

struct Field {
  template <class T>
  Field(const char* name, const T& value)
      : text(std::string(1, '"') + name + "\":" + json(value)) {}

  std::string text;
};

std::string object(std::initializer_list<Field> fields) {
  std::string text;
  for (const Field& field : fields) text += (text.empty() ? "{" : ",") + field.text;
  return text + "}";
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
  return object({{"code", fault.code},
                 {"site", fault.site},
                 {"thread", fault.thread},
                 {"address", fault.address},
                 {"size", fault.bytes},
                 {"local_offset", fault.local.start},
                 {"local_size", fault.local.size},
                 {"text", hexadecimal(fault.text)},
                 {"other_site", fault.other_site},
                 {"other_thread", fault.other_thread},
                 {"remedy", hexadecimal(fault.remedy)}});
}

std::string show_access(u32 site, u32 thread) {
  return object({{"site", site}, {"thread", thread}});
}

std::string show_conflict(const Conflict& conflict) {
  return object({{"kind", conflict.kind},
                 {"address", conflict.address},
                 {"earlier", show_access(conflict.earlier.site, conflict.earlier.thread)},
                 {"later", show_access(conflict.later.site, conflict.later.thread)}});
}

std::string show_use(const Buffer& buffer) {
  u64 read = 0;
  u64 written = 0;
  u64 start = buffer.allocation->size;
  u64 end = 0;
  bool leaves_views = false;
  for (const auto& page : buffer.pages) {
    read += page->read.size;
    written += page->written.size;
    const u32 reached = std::max(page->read.end(), page->written.end());
    if (reached == 0) continue;
    const u64 before = page->address - buffer.allocation->address;
    start = std::min(start, before + std::min(page->read.start(), page->written.start()));
    end = std::max(end, before + reached);
    const Allocation& whole = *buffer.allocation;
    leaves_views = leaves_views || !(whole.is_viewed(page->address, page->size) ||
                                     page->read.lies_in(whole.viewed + before));
  }
  return object({{"address", buffer.allocation->address},
                 {"read", read},
                 {"written", written},
                 {"end", end},
                 {"start", start},
                 {"is_strong", buffer.is_strong},
                 {"leaves_views", leaves_views}});
}

}  // namespace

std::string Run::report() const {
  return object(
      {{"finished_blocks", finished_},
       {"steps", steps},
       {"stop", stop_},
       {"last_site", current_site},
       {"has_suspects", !suspects_.empty()},
       {"is_synchronising", is_synchronising},
       {"used_atomic_result", used_atomic_result},
       {"read_clock", clock_reads != 0},
       {"faults", each(faults_, show_fault)},
       {"conflicts", each(conflicts, [](const auto& item) { return show_conflict(item.second); })},
       {"uses", each(memory.buffers, [](const auto& item) { return show_use(item.second); })},
       {"printed", hexadecimal(printed)},
       {"unknown", hexadecimal(unknown_)},
       {"held",
        each(delays.held, [](const auto& item) { return show_access(item.first, item.second); })}});
}

}  // namespace ptxscope
