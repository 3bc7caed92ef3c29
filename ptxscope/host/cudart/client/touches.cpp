// Handles the program's touches of the pages that guard.py protects. One that leaves the closed
// bytes alone is let through for a single instruction, after which the page is protected again.
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <utility>

#include "parts.h"
#include "widths.h"

PTXSCOPE_REAL(read);
PTXSCOPE_REAL(write);
PTXSCOPE_REAL(pread64);
PTXSCOPE_REAL(pwrite64);
PTXSCOPE_REAL(recv);
PTXSCOPE_REAL(send);
PTXSCOPE_REAL(fread);
PTXSCOPE_REAL(fwrite);
PTXSCOPE_REAL(readv);
PTXSCOPE_REAL(writev);

namespace ptxscope {
namespace {

constexpr Word kPageBytes = 4096;
constexpr int kOpen = PROT_READ | PROT_WRITE;
// A step takes some microseconds. A process has a store of them, and each call adds a few.
constexpr Word kFirstSteps = 1 << 16, kStepsForCall = 512, kStepsForQuestion = 32;

// What ptxscope said of a page. It holds for one thread, until the next call.
struct Page {
  Word address, thread, calls;
  int protection;
  std::array<std::uint8_t, kPageBytes> closed;  // 1 to writes, and 2 to reads too
};

struct Opened {
  Word page;
  int protection;  // to restore
};

// The mutex of calls guards all of these. It is held during a step.
std::array<Page, 8> pages;
Word steps = 0, questions = 0;
std::array<Opened, 64> opened;  // a gather opens many
thread_local size_t open_count = 0;

std::array<struct sigaction, NSIG> own_actions{};  // the program's

void pass_on(int number, siginfo_t* details, void* context) {
  struct sigaction& action = own_actions[number];
  if ((action.sa_flags & SA_SIGINFO) != 0) return action.sa_sigaction(number, details, context);
  sigaction(number, &action, nullptr);
  action = {};  // its handler may pass the signal back
  (void)raise(number);
}

#if defined(__x86_64__)
constexpr bool kCanStep = true;

bool is_write(const mcontext_t& machine) { return (machine.gregs[REG_ERR] & 2) != 0; }

void set_stepping(mcontext_t& machine, bool is_on) {
  constexpr greg_t kTrapFlag = 0x100;
  machine.gregs[REG_EFL] = (machine.gregs[REG_EFL] & ~kTrapFlag) | (is_on ? kTrapFlag : 0);
}

Width width_at(const mcontext_t& machine) {
  Width width = width_of(as<const std::uint8_t*>(machine.gregs[REG_RIP]));
  if (width.mask == 0) return width;
  constexpr unsigned kSavedState = 0xD, kMasks = 5;
  unsigned size = 0, offset = 0, unused = 0;
  __cpuid_count(kSavedState, kMasks, size, offset, unused, unused);
  const Word bits = as<const Word*>(Word(machine.fpregs) + offset)[width.mask];
  width.bytes = std::min<unsigned>(width.bytes, 64 - __builtin_clzl(bits | 1));
  return width;
}
#else
// Only a first touch is judged, as if the store of steps were empty.
constexpr bool kCanStep = false;
bool is_write(const mcontext_t& /*machine*/) { return false; }
void set_stepping(mcontext_t& /*machine*/, bool /*is_on*/) {}
Width width_at(const mcontext_t& /*machine*/) { return {1, true}; }
#endif

// Gives the protection that the page must have after the touch.
int admit(Word address, const mcontext_t& machine) {
  const Word offset = address % kPageBytes;
  const Word thread = syscall(SYS_gettid);
  const bool writes = is_write(machine);
  const Width width = width_at(machine);
  const Word calls = calls_made() - questions;
  const bool is_tired = ++steps > kFirstSteps + kStepsForCall * calls || !kCanStep;
  Page& page = pages[address / kPageBytes % pages.size()];
  const auto* const first = &page.closed[offset];
  const bool is_free = page.address == address - offset && page.thread == thread &&
                       page.calls == calls &&
                       std::all_of(first, first + std::min<Word>(width.bytes, kPageBytes - offset),
                                   [&](int closed) { return closed < (writes ? 1 : 2); });
  if (is_free && !is_tired) return page.protection;
  // At a page's first byte, the access may have begun on the page before.
  const Word least = width.is_sure && offset != 0 ? width.bytes : 1;
  const std::array<Word, 6> arguments{address,      least,          width.bytes,
                                      Word(writes), Word(is_tired), Word(page.closed.data())};
  const Word before = calls_made();
  const Word answer = call("ptxscopeTouch", arguments.data(), arguments.size());
  questions += calls_made() - before;
  steps += is_tired ? -1 : kStepsForQuestion;
  // A forked child gets an error.
  page.protection = answer == PROT_NONE || answer == PROT_READ ? int(answer) : kOpen;
  page.address = page.protection == kOpen ? 0 : address - offset;
  page.thread = thread;
  page.calls = calls;
  return page.protection;
}

void on_segmentation_fault(int number, siginfo_t* details, void* context) {
  const auto address = Word(details->si_addr);
  std::unique_lock lock(call_mutex());
  if (details->si_code != SEGV_ACCERR || !guards(address)) {
    lock.unlock();
    return pass_on(number, details, context);
  }
  const int error = errno;
  mcontext_t& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
  signal_return = __builtin_return_address(0);
  const int protection = admit(address, machine);
  signal_return = nullptr;
  const Word page = address - address % kPageBytes;
  mprotect(as<void*>(page), 1, kOpen);
  if (kCanStep && protection != kOpen && open_count < opened.size()) {
    opened[open_count++] = {page, protection};
    set_stepping(machine, true);
    lock.release();
  }
  errno = error;
}

void on_trap(int number, siginfo_t* details, void* context) {
  if (open_count == 0) return pass_on(number, details, context);
  set_stepping(static_cast<ucontext_t*>(context)->uc_mcontext, false);
  while (open_count != 0) {
    const auto [page, protection] = opened[--open_count];
    mprotect(as<void*>(page), 1, protection);
    call_mutex().unlock();
  }
}

void handle(int number, void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction ours{};
  struct sigaction before{};
  ours.sa_sigaction = handler;
  ours.sa_flags = SA_SIGINFO;
  sigaction(number, &ours, &before);
  if (before.sa_sigaction != handler) own_actions[number] = before;
}

// A system call would fail on a protected page, so it is judged, and then made with none protected.
class Lifted {
 public:
  void admit(Word address, Word size, bool writes) {
    if (size == 0 || !may_be_guarded(address, size)) return;
    const std::array<Word, 3> arguments{address, size, Word(writes)};
    call("ptxscopeSystemCall", arguments.data(), arguments.size());
    if (!std::exchange(is_lifted_, true)) lift(1);
  }
  ~Lifted() {
    const int error = errno;
    if (is_lifted_) lift(0);
    errno = error;
  }

 private:
  static void lift(Word is_lifted) { call("ptxscopeLiftGuard", &is_lifted, 1); }

  bool is_lifted_ = false;
};

template <class Call>
Word with_buffer(Word address, Word size, bool writes, Call make_call) {
  Lifted lifted;
  lifted.admit(address, size, writes);
  return make_call();
}

template <class Call>
Word with_buffers(Word list, Word count, bool writes, Call make_call) {
  Lifted lifted;
  for (int n = 0; n < int(count); ++n) {
    lifted.admit(as<Word*>(list)[2L * n], as<Word*>(list)[2L * n + 1], writes);
  }
  return make_call();
}

#define PTXSCOPE_HOOK(name, real, with, ...)                             \
  Hook {                                                                 \
    #name, as<void*>(Word(+[](Word a, Word b, Word c, Word d) {          \
      return with(__VA_ARGS__, [&] { return real_##real(a, b, c, d); }); \
    }))                                                                  \
  }

void follow_system_calls() {
  static Word files = 0;
  if (const Word now = files_loaded(); std::exchange(files, now) == now) return;
  redirect({PTXSCOPE_HOOK(read, read, with_buffer, b, c, true),
            PTXSCOPE_HOOK(write, write, with_buffer, b, c, false),
            PTXSCOPE_HOOK(pread, pread64, with_buffer, b, c, true),
            PTXSCOPE_HOOK(pread64, pread64, with_buffer, b, c, true),
            PTXSCOPE_HOOK(pwrite, pwrite64, with_buffer, b, c, false),
            PTXSCOPE_HOOK(pwrite64, pwrite64, with_buffer, b, c, false),
            PTXSCOPE_HOOK(recv, recv, with_buffer, b, c, true),
            PTXSCOPE_HOOK(send, send, with_buffer, b, c, false),
            PTXSCOPE_HOOK(fread, fread, with_buffer, a, (b * c), true),
            PTXSCOPE_HOOK(fwrite, fwrite, with_buffer, a, (b * c), false),
            PTXSCOPE_HOOK(readv, readv, with_buffers, b, c, true),
            PTXSCOPE_HOOK(writev, writev, with_buffers, b, c, false)});
}

}  // namespace

void catch_touches() {
  handle(SIGSEGV, on_segmentation_fault);
  handle(SIGTRAP, on_trap);
  follow_system_calls();
}

}  // namespace ptxscope
