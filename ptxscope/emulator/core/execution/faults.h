// What a kernel can do wrong.
#pragma once

#include <string>

#include "memory/memory.h"

namespace ptxscope {

constexpr u32 kNoSite = ~0U;

struct Fault {
  FaultCode code;
  u32 site;
  u32 thread;
  u64 address = 0;  // generic
  u32 bytes = 0;    // of the access; for an undefined result, how many of them are defined
  Extent local{};   // the variable that a local address is nearest to
  // An assert's condition; or a message to stand for the code's own, with the fields that
  // emulator/faults.py fills in. The line of the other site follows it, and then the remedy.
  std::string text{};
  u32 other_site = kNoSite;
  u32 other_thread = 0;
  std::string remedy{};
};

// Thrown for what the emulator does not know, where only a run can tell.
struct Unknown {
  std::string reason;
};

}  // namespace ptxscope
