// State that one family of operations keeps for a warp, a block, a cluster or a run.
#pragma once

#include <memory>
#include <vector>

namespace ptxscope {

// It holds at most one value of each type, which is made when it is first asked for.
class Extras {
 public:
  template <class T>
  T& get() {
    static const char kType = 0;  // its address stands for T
    for (const auto& [type, value] : values_) {
      if (type == &kType) return *static_cast<T*>(value.get());
    }
    return *static_cast<T*>(values_.emplace_back(&kType, std::make_shared<T>()).second.get());
  }
  void clear() { values_.clear(); }

 private:
  std::vector<std::pair<const void*, std::shared_ptr<void>>> values_;
};

}  // namespace ptxscope
