// Proxy fences. One counts for a write and an agent if it is ordered after the first and before the
// second, whichever thread runs it.
#include "races/agents.h"

namespace ptxscope {
namespace {

constexpr u64 kAcquiredMapBytes = 128;

struct ProxyFence {
  u32 thread;  // the warp's first
  Mask lanes;
  u32 time;
  u32 crossings;
  u64 address;  // of the tensor map that it acquires
  Clock known;
};

// By block, in the order of time. A cluster keeps those for shared memory, and the run the rest.
struct ProxyFences {
  std::unordered_map<u32, std::vector<ProxyFence>> by_block;
};

void add_proxy_fence(Run& run, Warp& warp, const Op& op, Mask lanes, u64 address) {
  const u32 now = run.tick();
  const u32 first = warp.order.thread(0);
  const ProxyFence fence{first, lanes, now, op.mode, address, warp.order.published(lanes, now)};
  if ((op.mode & kSharedToAsync) != 0) {
    warp.block.cluster.extras.get<ProxyFences>().by_block[first >> kBlockShift].push_back(fence);
  }
  if (op.mode != kSharedToAsync) {
    run.memory.reserve(sizeof(ProxyFence));
    run.extras.get<ProxyFences>().by_block[first >> kBlockShift].push_back(fence);
  }
}

// The source is the address of the tensor map, if it acquires one.
void run_proxy_fence(Run& run, Warp& warp, const Op& op, Mask lanes) {
  if (!run.program.has_agents) return;
  auto address_of = [&](u32 lane) { return warp.registers.get(op.sources[0], lane); };
  for_alike(lanes, address_of,
            [&](u64 address, Mask alike) { add_proxy_fence(run, warp, op, alike, address); });
}

Mask crossed_lanes(ProxyFences& fences, const Warp& warp, u32 lane, const Mark& write,
                   Crossing crossing, u64 address) {
  Mask crossed = 0;
  for (const u32 thread : {write.thread, warp.order.thread(lane)}) {
    const std::vector<ProxyFence>& own = fences.by_block[thread >> kBlockShift];
    auto is_before = [&](const ProxyFence& each) { return each.time <= write.time; };
    auto fence = std::partition_point(own.begin(), own.end(), is_before);
    for (; fence != own.end() && (write.lanes & ~crossed) != 0; ++fence) {
      if ((fence->crossings & crossing) == 0 ||
          (crossing == kAcquiresMap && address - fence->address >= kAcquiredMapBytes)) {
        continue;
      }
      const Mask behind = lanes_known_to(fence->known, write.thread, write.time);
      if ((behind & ~crossed) != 0 &&
          (warp.order.known_lanes(lane, fence->thread, fence->time) & fence->lanes) != 0) {
        crossed |= behind;
      }
    }
  }
  return crossed;
}

}  // namespace

Mask fenced_lanes(Run& run, const Warp& warp, u32 lane, const Mark& write, Proxy proxy,
                  u64 address) {
  const bool is_shared = address >= kSharedWindow;
  auto& fences = (is_shared ? warp.block.cluster.extras : run.extras).get<ProxyFences>();
  auto crossed = [&](Crossing crossing) {
    return crossed_lanes(fences, warp, lane, write, crossing, address);
  };
  if (proxy == Proxy::tensor_map) return crossed(kReleasesMap) & crossed(kAcquiresMap);
  return crossed(is_shared ? kSharedToAsync : kGlobalToAsync);
}

bool has_acquired_map(Run& run, const Warp& warp, u32 lane, u64 address) {
  const auto& own = run.extras.get<ProxyFences>().by_block[warp.order.thread(lane) >> kBlockShift];
  return std::any_of(own.rbegin(), own.rend(), [&](const ProxyFence& each) {
    return (each.crossings & kAcquiresMap) != 0 && address - each.address < kAcquiredMapBytes &&
           (warp.order.known_lanes(lane, each.thread, each.time) & each.lanes) != 0;
  });
}

std::vector<Operation> proxy_operations() {
  return {{.name = "proxy_fence", .handler = run_proxy_fence, .sources = 1}};
}

}  // namespace ptxscope
