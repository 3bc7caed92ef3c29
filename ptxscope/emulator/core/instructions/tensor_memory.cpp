#include "instructions/tensor_memory.h"

namespace ptxscope {

std::optional<u32> TensorMemory::allocate(Run& run, u32 columns) {
  for (u32 first = 0; first < kColumns; first += columns) {
    auto* own = &is_allocated_[first];
    if (std::find(own, own + columns, true) != own + columns) continue;
    std::fill_n(own, columns, true);
    allocations_[first] = columns;
    const size_t cells = std::max(data.size(), cell(0, first + columns));
    data.resize(cells);
    undefined.resize(cells);
    bands_.resize(cells / kBandRows);
    std::fill_n(&undefined[cell(0, first)], cell(0, columns), -u32(run.unwritten_bits != 0));
    std::fill_n(&bands_[cell(0, first) / kBandRows], cell(0, columns) / kBandRows, Band{});
    return first;
  }
  return std::nullopt;
}

bool TensorMemory::is_allocation(u32 column, u32 columns) const {
  const auto found = allocations_.find(column);
  return found != allocations_.end() && found->second == columns;
}

void TensorMemory::release(u32 column) {
  std::fill_n(&is_allocated_[column], allocations_.extract(column).mapped(), false);
}

void TensorMemory::check_after(const TensorAccess& access, const Use& earlier, bool writes,
                               bool wrote) {
  const WarpOrder& order = access.warp.order;
  const u32 thread = order.thread(access.lane);
  if (earlier.time == 0 || earlier.ticket.channel == access.ticket.channel) return;
  // The tensor core works in the order of issue.
  if (earlier.use == TensorUse::core && access.use == TensorUse::core &&
      order.knows(access.lane, earlier.thread, Group::thread, earlier.time)) {
    return;
  }
  // A warp stores over what it has loaded with no wait between, as CUTLASS's attention does.
  if (earlier.use == TensorUse::load && access.use == TensorUse::store && earlier.thread == thread)
    return;
  if (order.knows(access.lane, earlier.ticket)) return;
  constexpr std::array<const char*, 3> kRemedies{
      "wait for it with tcgen05.wait::ld, and then for its warp",
      "wait for it with tcgen05.wait::st, and then for its warp",
      "wait on the mbarrier of its tcgen05.commit"};
  const char* verb = access.use == TensorUse::release ? "frees" : writes ? "writes" : "reads";
  access.run.note({.code = FaultCode::async_race,
                   .site = access.op.site,
                   .thread = thread,
                   .text = std::string("race on tensor memory: {thread} ") + verb +
                           " what may still be " + (wrote ? "written" : "read") +
                           " by the `{other_opcode}`",
                   .other_site = earlier.site,
                   .other_thread = earlier.thread,
                   .remedy = kRemedies[u32(earlier.use) % kRemedies.size()]});
}

bool TensorMemory::touch(const TensorAccess& access, Patch patch, bool writes) {
  const u32 thread = access.warp.order.thread(access.lane);
  const u32 end = patch.column + patch.columns;
  if (patch.lane % kBandRows != 0 || patch.lane + patch.lanes > kRows || end > kColumns ||
      std::count(&is_allocated_[patch.column], is_allocated_.data() + end, false) != 0) {
    access.run.note(access.fault(FaultCode::out_of_bounds, 0,
                                 "out of bounds: the `{opcode}` of {thread} reaches columns " +
                                     std::to_string(patch.column) + " to " +
                                     std::to_string(end - 1) + " of tensor memory from lane " +
                                     std::to_string(patch.lane) + ", past what is allocated"));
    return false;
  }
  const Use own{access.ticket, access.op.site, thread, access.run.now, access.use};
  // Neighbours nearly always have one history, which need be checked only once.
  Use write;
  Use read;
  auto check = [&](const Use& earlier, Use& last, bool wrote) {
    if (earlier.time == last.time && last.ticket.covers(earlier.ticket)) return;
    last = earlier;
    check_after(access, earlier, writes, wrote);
  };
  for (u32 lane = patch.lane; lane < patch.lane + patch.lanes; lane += kBandRows) {
    for (u32 column = patch.column; column < end; ++column) {
      Band& band = bands_[cell(lane, column) / kBandRows];
      check(band.write, write, true);
      if (writes) {
        for (const Use& earlier : band.reads) check(earlier, read, false);
        band.reads.clear();
        band.write = own;
      } else {
        std::erase_if(band.reads,
                      [&](const Use& each) { return each.ticket.channel == own.ticket.channel; });
        band.reads.push_back(own);
      }
    }
  }
  return true;
}

}  // namespace ptxscope
