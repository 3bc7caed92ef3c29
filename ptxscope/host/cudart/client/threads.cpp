// Logs where threads start and are joined, for threads.py. One thread releases what it knows under
// a key, and another acquires that.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "parts.h"

PTXSCOPE_REAL(pthread_create);
PTXSCOPE_REAL(pthread_join);
PTXSCOPE_REAL(GOMP_parallel);

namespace ptxscope {
namespace {

enum class Handover : std::uint8_t { release, acquire, forget };

struct Log {
  std::mutex mutex;
  std::string words;
  std::atomic<bool> is_wanted = false;  // no thread knows anything before the first call
};

Log& log() {
  static auto* const only = new Log;
  return *only;
}

void note(Handover kind, Word key) {
  if (!log().is_wanted) return;
  const std::array<Word, 3> words{Word(syscall(SYS_gettid)), Word(kind), key};
  const std::scoped_lock lock(log().mutex);
  log().words.append(reinterpret_cast<const char*>(words.data()), sizeof words);
}

void take_over(Word key) {
  note(Handover::acquire, key);
  note(Handover::forget, key);
}

struct Work {
  Word function, argument;

  [[nodiscard]] Word run() const { return as<Word (*)(Word)>(function)(argument); }
};

Word run_thread(Work* given) {
  take_over(Word(given));
  const Work work = *std::unique_ptr<Work>(given);
  // `pthread_exit` unwinds the stack.
  const auto release = [](const Work*) { note(Handover::release, pthread_self()); };
  const std::unique_ptr<const Work, decltype(release)> at_end(&work, release);
  note(Handover::forget, pthread_self());  // of a detached thread that had this number
  return work.run();
}

Word create(Word thread, Word attributes, Word function, Word argument) {
  auto* const work = new Work{function, argument};
  note(Handover::release, Word(work));
  const Word error = real_pthread_create(thread, attributes, Word(&run_thread), Word(work));
  if (int(error) != 0) delete work;
  return error;
}

Word join(Word thread, Word result) {
  const Word error = real_pthread_join(thread, result);
  if (int(error) == 0) take_over(thread);
  return error;
}

// The addresses of its two members are the keys of a region's start and of its end.
void run_member(const Work* work) {
  note(Handover::acquire, Word(&work->function));
  (void)work->run();
  note(Handover::release, Word(&work->argument));
}

void run_region(Word function, Word argument, Word threads, Word flags) {
  const Work work{function, argument};
  note(Handover::release, Word(&work.function));
  real_GOMP_parallel(Word(&run_member), Word(&work), threads, flags);
  note(Handover::forget, Word(&work.function));
  take_over(Word(&work.argument));
}

__attribute__((constructor)) void follow_threads() {
  if (is_python()) return;
  pthread_atfork(nullptr, nullptr, [] { log().is_wanted = false; });
  redirect(
      {{"pthread_create", as<void*>(Word(&create))}, {"pthread_join", as<void*>(Word(&join))}});
  if (dlsym(RTLD_DEFAULT, "GOMP_parallel") == nullptr) return;
  redirect({{"GOMP_parallel", as<void*>(Word(&run_region))}});
}

}  // namespace

std::string take_handovers() {
  log().is_wanted = true;
  const std::scoped_lock lock(log().mutex);
  return std::exchange(log().words, {});
}

}  // namespace ptxscope
