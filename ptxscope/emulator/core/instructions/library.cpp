// What CUDA gives a thread: its stack, printf, assert, the heap and a clock.
#include <cstdio>

#include "memory/transfer.h"

namespace ptxscope {
namespace {

constexpr size_t kMostPrinted = 1U << 20;  // the size of CUDA's own buffer
constexpr size_t kLongestString = 1U << 12;
constexpr u32 kStackAlignment = 32;
constexpr u64 kTicksForARead = 1000;  // so that a loop which waits on the clock ends soon

// Reads one thread's memory, without the race check. A bad address is noted, and gives zeros.
class ThreadMemory {
 public:
  ThreadMemory(Run& run, Warp& warp, const Op& op, u32 lane)
      : run_(run), warp_(warp), op_(op), lane_(lane) {}

  template <class T>
  T at(u64 address) {
    Transfer transfer(run_, warp_, op_, sizeof(T));
    PerLane<u64> addresses{};
    addresses[lane_] = address;
    transfer.locate(addresses, Space::generic, bit(lane_), sizeof(T));
    return transfer.found == 0 ? T{} : load<T>(transfer.page(lane_).data + transfer.offset[lane_]);
  }
  template <class T>
  T next(u64& address) {
    const u64 aligned = address + -address % sizeof(T);
    address = aligned + sizeof(T);
    return at<T>(aligned);
  }
  std::string text(u64 address) {
    if (address == 0) return "(null)";
    std::string found;
    for (char each = 0; found.size() < kLongestString && (each = at<char>(address++)) != 0;)
      found += each;
    run_.steps += found.size() * kLanes;
    return found;
  }

 private:
  Run& run_;
  Warp& warp_;
  const Op& op_;
  u32 lane_;
};

template <class T>
std::string formatted(const std::string& specifier, T value) {
  std::array<char, kLongestString> text{};
  const int length = std::snprintf(text.data(), text.size(), specifier.c_str(), value);
  return length < 0 ? "" : text.data();
}

// Formats the specifier at the start of `rest`, and steps past it.
std::string convert(std::string_view& rest, ThreadMemory& memory, u64& arguments) {
  constexpr int kWidest = 512;
  auto take = [&](std::string_view allowed) {
    const std::string_view taken = rest.substr(0, rest.find_first_not_of(allowed));
    rest.remove_prefix(taken.size());
    return std::string(taken);
  };
  auto number = [&]() -> std::string {
    if (!take("*").empty())
      return std::to_string(std::clamp(memory.next<s32>(arguments), 0, kWidest));
    return take("0123456789").substr(0, 3);
  };
  std::string specifier = "%" + take("-+ #0");
  specifier += number();
  if (!take(".").empty()) specifier += "." + number();
  const bool is_long = take("hlzjtL").find_first_of("lzjt") != std::string::npos;
  const char kind = rest.empty() ? '%' : rest.front();
  rest.remove_prefix(rest.empty() ? 0 : 1);
  auto is_among = [&](std::string_view kinds) {
    return kinds.find(kind) != std::string_view::npos;
  };
  if (is_among("diouxX") && is_long)
    return formatted(specifier + "l" + kind, memory.next<s64>(arguments));
  if (is_among("diouxXc")) return formatted(specifier + kind, memory.next<s32>(arguments));
  if (is_among("eEfFgGaA")) return formatted(specifier + kind, memory.next<double>(arguments));
  if (kind == 'p') return formatted("0x%lx", memory.next<u64>(arguments));
  if (kind == 's')
    return formatted(specifier + kind, memory.text(memory.next<u64>(arguments)).c_str());
  return kind == '%' ? "%" : specifier + kind;
}

// The sources are the format and the packed arguments; the result is how many of those it took.
void print(Run& run, Warp& warp, const Op& op, Mask lanes) {
  for_lanes(lanes, [&](u32 lane) {
    ThreadMemory memory(run, warp, op, lane);
    const std::string format = memory.text(warp.registers.get(op.sources[0], lane));
    u64 arguments = warp.registers.get(op.sources[1], lane);
    std::string text;
    u32 taken = 0;
    for (std::string_view rest = format; !rest.empty();) {
      const char first = rest.front();
      rest.remove_prefix(1);
      const u64 before = arguments;
      text += first == '%' ? convert(rest, memory, arguments) : std::string(1, first);
      taken += u32(arguments != before);
    }
    if (run.printed.size() < kMostPrinted) run.printed += text;
    warp.registers.set(op.results[0], lane, taken);
  });
}

void fail_assertion(Run& run, Warp& warp, const Op& op, Mask lanes) {
  const u32 lane = lowest(lanes);
  Fault fault{FaultCode::assertion, op.site, warp.order.thread(lane)};
  fault.text = ThreadMemory(run, warp, op, lane).text(warp.registers.get(op.sources[0], lane));
  throw Fault(fault);
}

void trap(Run& /*run*/, Warp& warp, const Op& op, Mask lanes) {
  throw Fault{FaultCode::trap, op.site, warp.order.thread(lowest(lanes))};
}

void unknown(Run& /*run*/, Warp& /*warp*/, const Op& /*op*/, Mask /*lanes*/) {
  throw Stop::unknown;
}

void allocate(Run& run, Warp& warp, const Op& op, Mask lanes) {
  run.require_defined(warp, op, op.sources[0].slot, lanes, FaultCode::undefined_address);
  for_lanes(lanes, [&](u32 lane) {
    const u64 bytes = warp.registers.get(op.sources[0], lane);
    warp.registers.set(op.results[0], lane, run.memory.allocate(bytes, run.settings.heap_bytes));
  });
  ++run.changes;
}

void free(Run& run, Warp& warp, const Op& op, Mask lanes) {
  run.require_defined(warp, op, op.sources[0].slot, lanes, FaultCode::undefined_address);
  for_lanes(lanes, [&](u32 lane) {
    const u64 address = warp.registers.get(op.sources[0], lane);
    if (address != 0 && !run.memory.free(address)) {
      run.note({FaultCode::bad_free, op.site, warp.order.thread(lane), address});
    }
  });
  ++run.changes;
}

void read_clock(Run& run, Warp& warp, const Op& op, Mask lanes) {
  const u64 ticks = run.steps / kLanes + kTicksForARead * ++run.clock_reads;
  for_lanes(lanes, [&](u32 lane) { warp.registers.set(op.results[0], lane, ticks); });
  ++run.changes;
}

// Makes a local variable that lasts until its function returns, and gives its generic address.
void add_variable(Run& run, Warp& warp, const Op& op, Mask lanes) {
  for_lanes(lanes, [&](u32 lane) {
    Stack& stack = warp.stack(lane);
    const u64 size = warp.registers.get(op.sources[0], lane);
    const u64 number = stack.variables.size() + 1;
    if (size > kLocalOrigin || number >> (32 - kLocalOffsetBits) != 0) throw Stop::depth;
    u32 start =
        stack.variables.empty() ? 0 : stack.variables.back().start + stack.variables.back().size;
    start += -start % kStackAlignment;
    const size_t held = stack.memory.own_data.capacity();
    stack.memory.renew(start, start + size, run.unwritten_bits);
    run.memory.reserve(2 * (stack.memory.own_data.capacity() - held));
    run.steps += size / kStackAlignment;
    stack.variables.push_back({start, u32(size)});
    warp.registers.set(op.results[0], lane,
                       kLocalWindow | number << kLocalOffsetBits | kLocalOrigin);
  });
}

// A function has one set of registers, so it saves them round a call that may come back to it.
void save(Run& run, Warp& warp, const Op& op, Mask lanes) {
  for_lanes(lanes, [&](u32 lane) {
    auto& saved = warp.stack(lane).saved;
    const size_t held = saved.capacity();
    for (const Register each : op.sources) {
      saved.emplace_back(warp.registers.get(each, lane), warp.registers.undefined(each, lane));
    }
    run.memory.reserve((saved.capacity() - held) * sizeof(saved[0]));
    run.steps += op.sources.size();
  });
  ++run.changes;
}

void restore(Run& /*run*/, Warp& warp, const Op& op, Mask lanes) {
  for_lanes(lanes, [&](u32 lane) {
    auto& saved = warp.stack(lane).saved;
    for (size_t n = op.results.size(); n-- > 0 && !saved.empty(); saved.pop_back()) {
      warp.registers.set(op.results[n], lane, saved.back().first, saved.back().second);
    }
  });
}

}  // namespace

std::vector<Operation> library_operations() {
  return {{.name = "print", .handler = print, .results = 1, .sources = 2},
          {.name = "fail_assertion", .handler = fail_assertion, .sources = 1},
          {.name = "trap", .handler = trap},
          {.name = "unknown", .handler = unknown},
          {.name = "malloc", .handler = allocate, .results = 1, .sources = 1},
          {.name = "free", .handler = free, .sources = 1},
          {.name = "clock", .handler = read_clock, .results = 1},
          {.name = "add_variable", .handler = add_variable, .results = 1, .sources = 1},
          {.name = "save", .handler = save},
          {.name = "restore", .handler = restore}};
}

}  // namespace ptxscope
