// Memory that lasts as long as a run. Its chunks go from one run to the next, since a fresh page
// from the system costs more than a simple kernel's work on it.
#pragma once

#include <memory>
#include <vector>

#include "interface.h"

namespace ptxscope {

class Arena {
 public:
  u8* allocate(size_t bytes);  // with any contents

 private:
  struct Recycle {
    void operator()(u8* chunk) const;
  };

  std::vector<std::unique_ptr<u8, Recycle>> chunks_;
  std::vector<std::vector<u8>> large_;
  size_t left_ = 0;  // in the last chunk
};

}  // namespace ptxscope
