#include "races/clock.h"

namespace ptxscope {
namespace {

u64 above(u64 key, u64 branch) { return key & ~(2 * branch - 1); }

}  // namespace

Clock::Clock(u64 key, u32 time) : root_(std::make_shared<Node>(Node{key, 0, time, {}, {}})) {}

u32 Clock::at(u64 key) const {
  const Node* node = root_.get();
  while (node != nullptr && node->branch != 0) {
    node = ((key & node->branch) != 0 ? node->right : node->left).get();
  }
  return node != nullptr && node->prefix == key ? node->time : 0;
}

// Gives back one of its arguments wherever it can, which keeps the sharing.
Clock::Tree Clock::joined(const Tree& a, const Tree& b) {
  if (a == b || b == nullptr) return a;
  if (a == nullptr) return b;
  if (a->branch < b->branch) return joined(b, a);
  auto rebuilt = [&](const Tree& left, const Tree& right) -> Tree {
    if (left == a->left && right == a->right) return a;
    if (left == b->left && right == b->right) return b;
    return std::make_shared<Node>(Node{a->prefix, a->branch, 0, left, right});
  };
  if (a->branch == b->branch && a->prefix == b->prefix) {
    if (a->branch == 0) return a->time >= b->time ? a : b;
    return rebuilt(joined(a->left, b->left), joined(a->right, b->right));
  }
  if (a->branch > b->branch && above(b->prefix, a->branch) == a->prefix) {
    return (b->prefix & a->branch) != 0 ? rebuilt(a->left, joined(a->right, b))
                                        : rebuilt(joined(a->left, b), a->right);
  }
  const u64 branch = u64{1} << (63 - __builtin_clzll(a->prefix ^ b->prefix));
  const bool is_a_left = (a->prefix & branch) == 0;
  return std::make_shared<Node>(
      Node{above(a->prefix, branch), branch, 0, is_a_left ? a : b, is_a_left ? b : a});
}

}  // namespace ptxscope
