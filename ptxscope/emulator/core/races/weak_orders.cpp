#include "races/weak_orders.h"

namespace ptxscope {
namespace {

constexpr size_t kRecentWrites = 4;  // of one thread, that a later read of its own may pass

struct StrongWrite {
  u64 address = 0;
  u32 thread = 0, time = 0, site = 0;
  bool is_fenced = false;  // by a `fence.sc` of its thread's since
};

using Location = std::pair<u64, u32>;  // an address, and for a shared one its block's first thread

struct StrongAccesses {
  // The last write, and the last by another thread than that one's.
  std::map<Location, std::array<StrongWrite, 2>> by_location;
  std::unordered_map<u32, std::vector<StrongWrite>> by_thread;
  // For a thread that wrote the first and then read the second.
  std::map<std::pair<Location, Location>, StrongWrite> pairs;
};

Location location_of(const Issuer& by, u64 address) {
  const Warp& first = *by.warp.block.cluster.blocks[0]->warps[0];
  return {address, address >= kSharedWindow ? first.order.thread(0) : 0};
}

bool follows(const Issuer& by, const StrongWrite& write) {
  return write.time == 0 || by.warp.order.knows(by.lane, write.thread, Group::thread, write.time);
}

void note_passing(Run& run, const StrongWrite& write) {
  if (write.is_fenced) return;
  run.note({.code = FaultCode::async_race,
            .site = write.site,
            .thread = write.thread,
            .address = write.address,
            .text = "{thread} writes {label} and then reads what another writes likewise, with no "
                    "`fence.sc` between"});
}

}  // namespace

void note_strong_read(const Issuer& by, u64 address) {
  auto& all = by.run.extras.get<StrongAccesses>();
  const Location location = location_of(by, address);
  const auto found = all.by_location.find(location);
  if (found != all.by_location.end() &&
      !(follows(by, found->second[0]) && follows(by, found->second[1]))) {
    by.run.note(by.fault(FaultCode::async_race, address,
                         "{thread} reads {label}, and no fence puts it after the write"));
  }
  // Two threads that each write one place and then read the other may both miss the other's write.
  for (const StrongWrite& own : all.by_thread[by.warp.order.thread(by.lane)]) {
    if (own.address == address) continue;
    const Location written = location_of(by, own.address);
    const auto other = all.pairs.find({location, written});
    if (other != all.pairs.end() && !follows(by, other->second)) {
      note_passing(by.run, own);
      note_passing(by.run, other->second);
    }
    if (all.pairs.insert_or_assign({written, location}, own).second) {
      by.run.memory.reserve(2 * sizeof(*other));
    }
  }
}

void note_strong_write(const Issuer& by, u64 address) {
  auto& all = by.run.extras.get<StrongAccesses>();
  const StrongWrite write{address, by.warp.order.thread(by.lane), by.run.now, by.op.site};
  auto& last = all.by_location[location_of(by, address)];
  if (last[0].time == 0) by.run.memory.reserve(2 * sizeof last);
  last = {write, last[0].thread == write.thread ? last[1] : last[0]};
  std::vector<StrongWrite>& own = all.by_thread[write.thread];
  std::erase_if(own, [&](const StrongWrite& each) { return each.address == address; });
  if (own.size() == kRecentWrites) own.erase(own.begin());
  own.push_back(write);
}

void note_sequential_fence(const Issuer& by) {
  auto& by_thread = by.run.extras.get<StrongAccesses>().by_thread;
  for (StrongWrite& each : by_thread[by.warp.order.thread(by.lane)]) each.is_fenced = true;
}

}  // namespace ptxscope
