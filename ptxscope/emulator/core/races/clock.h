// A sparse vector clock that is never changed in place.
#pragma once

#include <memory>

#include "execution/lanes.h"

namespace ptxscope {

// It is a Patricia trie whose copies share their nodes. A copy is free, and a join costs only what
// differs, so a counter that every block of a large grid passes through stays cheap.
class Clock {
 public:
  Clock() = default;
  Clock(u64 key, u32 time);

  [[nodiscard]] bool empty() const { return root_ == nullptr; }
  [[nodiscard]] u32 at(u64 key) const;  // 0 for a key that it lacks
  void join(const Clock& other) { root_ = joined(root_, other.root_); }

 private:
  struct Node;
  using Tree = std::shared_ptr<const Node>;
  struct Node {
    u64 prefix;  // the bits above `branch` that its keys share; in a leaf, the key
    u64 branch;  // the bit that parts `left` from `right`; 0 in a leaf
    u32 time;
    Tree left, right;
  };
  static Tree joined(const Tree& a, const Tree& b);

  Tree root_;
};

}  // namespace ptxscope
