// What the client's own files share.
#pragma once

#include <initializer_list>
#include <mutex>
#include <string>

#include "client.h"

namespace ptxscope {

template <class T>
T as(Word word) {
  return reinterpret_cast<T>(word);  // NOLINT(performance-no-int-to-ptr)
}

// client.cpp

std::recursive_mutex& call_mutex();
// Whether ptxscope may have protected any of these bytes. It takes no lock.
bool may_be_guarded(Word address, Word size);
// Whether it may be ptxscope that forbids a touch there. It needs the mutex, as the next does.
bool guards(Word address);
Word calls_made();
// Where a signal's handler returns to, while one of ours runs on this thread.
extern thread_local void* signal_return;

// touches.cpp

// Call it before each change of protection, since the program may set handlers of its own.
void catch_touches();

// imports.cpp

struct Hook {
  const char* name;
  void* replacement;
};

// Makes every other loaded file call these in place of the functions that it imports.
void redirect(std::initializer_list<Hook> hooks);
bool is_imported(const char* prefix);
// Rises when a library is loaded, which is not yet redirected.
Word files_loaded();
bool is_python();

// threads.cpp

// Three words for each start and end of a thread since the last time. threads.py reads them.
std::string take_handovers();

// heap.cpp

// Three words: the start, size and room of the heap's block that holds an address, or zeros. For an
// address in a file's image, the first is the file's base, and its path follows the three.
std::string place_of(Word address);

}  // namespace ptxscope

// Declares `real_NAME`, which calls the function whatever its parameters are. Only call it: its
// address may be that of the program's own stub, which is redirected.
#define PTXSCOPE_REAL(name)                                                       \
  extern "C" __attribute__((weak)) ptxscope::Word real_##name(                    \
      ptxscope::Word, ptxscope::Word = 0, ptxscope::Word = 0, ptxscope::Word = 0, \
      ptxscope::Word = 0, ptxscope::Word = 0) asm(#name)
