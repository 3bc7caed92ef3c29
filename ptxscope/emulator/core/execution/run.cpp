// Starts clusters and gives them turns. One runs at a time, to its end if it can; others start
// beside it only while it waits for them.
#include "execution/run.h"

#include <algorithm>
#include <cfenv>

namespace ptxscope {
namespace {

constexpr u64 kLockstepThreads = 1U << 14;  // resident at once
constexpr u64 kSeededClusters = 8;          // resident at once, unless they wait for more
constexpr u64 kMostClusterBlocks = 16;
// After a fault the values mean less, so the run gets this many times its steps so far, and more.
constexpr u64 kGraceFactor = 16;
constexpr u64 kGraceSteps = 1U << 28;

u64 volume(const std::array<u64, 3>& sizes) { return sizes[0] * sizes[1] * sizes[2]; }

std::array<u32, 3> coordinates(u64 number, const std::array<u64, 3>& sizes) {
  return {u32(number % sizes[0]), u32(number / sizes[0] % sizes[1]),
          u32(number / (sizes[0] * sizes[1]))};
}

bool uses_undefined_bits(FaultCode code) {
  return code == FaultCode::undefined_result || code == FaultCode::undefined_address ||
         code == FaultCode::undefined_branch;
}

// Whether an undefined byte lies where C could pad a struct. Padding runs from the end of a member
// to a multiple of some alignment, and a copy of the struct has a store as wide as that alignment.
bool is_padding(const Page& page, u32 at, u32 widest_store) {
  for (u32 alignment = 2; alignment <= widest_store; alignment *= 2) {
    const u32 start = at - at % alignment;
    if (start + alignment > page.size) break;
    const u8* bits = page.undefined;
    u32 first = start + alignment;
    while (first > start && bits[first - 1] == 0xff) --first;
    if (first == start) continue;
    const u8 defined = ~bits[first - 1];
    const bool ends_bit_field = (defined & (defined + 1)) == 0;  // its low bits are defined
    if (at >= first || (at == first - 1 && ends_bit_field)) return true;
  }
  return false;
}

void set_constants(Warp& warp, const Program& program, const Settings& settings) {
  Registers& registers = warp.registers;
  for (u32 lane = 0; lane < kLanes; ++lane) {
    const auto place = coordinates(warp.index * kLanes + lane, settings.block);
    for (u32 axis = 0; axis < 3; ++axis) registers.lanes(kThreadX + axis)[lane] = place[axis];
    registers.lanes(kWarpId)[lane] = warp.index;
  }
  const u64* uniforms = settings.uniforms + warp.block.rank * program.uniforms.size();
  for (size_t n = 0; n < program.uniforms.size(); ++n) {
    const Register each = program.uniforms[n];
    if (each.wide) {
      std::fill_n(registers.lanes<u64>(each.slot), kLanes, uniforms[n]);
    } else {
      std::fill_n(registers.lanes(each.slot), kLanes, u32(uniforms[n]));
    }
  }
  for (const auto& [slot, values] : program.lane_constants) {
    std::copy(values.begin(), values.end(), registers.lanes(slot));
  }
}

}  // namespace

Run::Run(Device& device, const Program& lowered, Evidence& found, MemoryObserver* watching,
         const Settings& given)
    : program(lowered),
      evidence(found),
      observer(watching),
      settings(given),
      unwritten_bits(given.traced == nullptr ? 0xff : 0),
      defers_reads(given.is_for_counts == 0 && given.cluster_blocks == 1),
      memory(device, found, given.max_bytes, given.traced == nullptr),
      tallies(lowered.ops.size()),
      delays(given.seed, given.delayed, lowered.ops.size()),
      passes_(lowered.ops.size()),
      first_unstarted_(given.first_block),
      end_unstarted_(given.first_block + given.blocks),
      has_fault_(lowered.ops.size()) {
  const u64 threads = volume(given.block);
  if (threads == 0 || threads > kBlockThreads || volume(given.grid) == 0 ||
      end_unstarted_ > ~0U >> kBlockShift || given.shared_variables > kSharedVariables ||
      given.cluster_blocks - 1 >= kMostClusterBlocks || given.blocks % given.cluster_blocks != 0) {
    throw std::invalid_argument("the launch is past the emulator's limits");
  }
  uniforms_.assign(given.uniforms, given.uniforms + given.cluster_blocks * lowered.uniforms.size());
  settings.uniforms = uniforms_.data();
  if (given.sample != nullptr) sample_.assign(given.sample, given.sample + end_unstarted_);
  if (given.traced != nullptr) traced.assign(given.traced, given.traced + lowered.ops.size());
  for (u64 n = 0; n < given.shared_variables; ++n) {
    const u64 start = given.shared[2 * n];
    const u64 size = given.shared[2 * n + 1];
    if ((start | size | (start + size)) >> kSharedOffsetBits != 0) {
      throw std::invalid_argument("it has more shared memory than any GPU");
    }
    shared_variables[n] = {u32(start), u32(size)};
    shared_bytes_ = std::max(shared_bytes_, u32(start + size));
  }
}

u32 Run::tick() {
  if (++now >> Summary::kTimeBits != 0) throw Stop::steps;
  return now;
}

u32 Run::open_channel() {
  if (++channels_ == 0) throw Stop::steps;
  return channels_;
}

u64 Run::shared_address(u32 offset) const {
  u32 number = kSharedVariables - 1;
  while (number > 0 && offset - shared_variables[number].start >= shared_variables[number].size) {
    --number;
  }
  return kSharedWindow | number << kSharedOffsetBits | offset;
}

bool Run::is_noted_by_site(FaultCode code) const {
  return code == FaultCode::out_of_bounds || code == FaultCode::read_only ||
         code == FaultCode::misaligned ||
         (code == FaultCode::async_race && settings.refused_idioms != 0);
}

bool Run::has_noted(FaultCode code) const {
  if (is_noted_by_site(code)) return false;
  auto is_alike = [&](const Fault& each) { return each.code == code; };
  return std::any_of(faults_.begin(), faults_.end(), is_alike);
}

void Run::note(const Fault& fault) {
  const bool is_by_site = is_noted_by_site(fault.code);
  if (is_by_site ? has_fault_[fault.site] : has_noted(fault.code)) return;
  if (is_by_site) has_fault_[fault.site] = true;
  if (early_read && uses_undefined_bits(fault.code)) note(*early_read);
  faults_.push_back(fault);
  if (!traced.empty()) return;
  const u64 done = std::max<u64>(finished_, 1);
  const u64 expected =
      std::min(steps / done, settings.max_steps / settings.blocks) * settings.blocks;
  settings.max_steps = std::min(settings.max_steps, kGraceFactor * expected + kGraceSteps + steps);
}

void Run::suspect(const Page& page, u32 offset, u32 bytes) {
  // Cooperative groups order their own scratch by a shuffle, which the ISA does not promise.
  if (page.buffer == nullptr && offset < kReservedSharedBytes) return;
  for (u32 word = offset / kWordBytes; word * kWordBytes < offset + bytes; ++word) {
    if (page.watched != nullptr && (*page.watched)[word]) continue;
    std::vector<bool>& words = suspects_[page.address];
    words.resize(std::max(page.size, kPageBytes) / kWordBytes + 1);
    words[word] = true;
  }
}

void Run::start(Block& block, u64 place) {
  const u64 threads = volume(settings.block);
  while (block.warps.size() * kLanes < threads) {
    memory.reserve(sizeof(Warp) + u64{program.slots} * sizeof(Slot));
    block.warps.push_back(std::make_unique<Warp>(block, block.warps.size(), program.slots));
    set_constants(*block.warps.back(), program, settings);
  }
  // The cells keep the last block's accesses, which all lie before this time.
  block.order = {};
  block.order.settled = tick();
  block.order.cluster_blocks = settings.cluster_blocks;
  memory.release(u64{2} * block.shared.size);
  memory.reserve(u64{2} * shared_bytes_);
  const u32 reserved = std::min(kReservedSharedBytes, shared_bytes_);
  block.shared.renew(0, reserved, 0);
  block.shared.renew(reserved, shared_bytes_, unwritten_bits);
  block.shared.address = kSharedWindow;
  block.shared.watched = memory.watched(kSharedWindow);
  block.shared.releases.clear();
  block.deferred.clear();
  for (Marks& marks : block.shared.marks) marks.clear();
  block.extras.clear();
  block.has_started = block.has_copied = false;
  for (Barrier& barrier : block.barriers) {
    if (barrier.arrived != 0) barrier = {};
  }
  block.live_warps = block.warps.size();
  const auto where = coordinates(sample_.empty() ? place : sample_[place], settings.grid);
  for (auto& warp : block.warps) {
    const u64 first = u64{warp->index} * kLanes;
    warp->live = threads - first >= kLanes ? kAllLanes : bit(threads - first) - 1;
    warp->site.fill(program.entry);
    warp->order.start(block.order, place << kBlockShift | first);
    warp->registers.reset(program.first_variable_slot, unwritten_bits != 0 ? kAllLanes : 0);
    for (u32 axis = 0; axis < 3; ++axis) {
      std::fill_n(warp->registers.lanes(kBlockX + axis), kLanes, where[axis]);
    }
    memory.release(warp->copies.size() * sizeof(AsyncCopy));
    warp->copies.clear();
    warp->extras.clear();
    warp->tries = 0;
    warp->delay = {};
    for (Stack& stack : warp->stacks) {
      stack.variables.clear();
      stack.frames.clear();
      stack.saved.clear();
    }
  }
  ++changes;
}

void Run::start(Cluster& cluster, u64 first_place) {
  while (cluster.blocks.size() < settings.cluster_blocks) {
    cluster.blocks.push_back(std::make_unique<Block>(cluster, cluster.blocks.size()));
  }
  cluster.started = tick();
  cluster.turn = cluster.streak = 0;
  cluster.stalled_rounds = 0;
  cluster.polled_global = false;
  cluster.repetition.rounds = 0;
  cluster.extras.clear();
  for (auto& block : cluster.blocks) start(*block, first_place + block->rank);
}

// A GPU starts blocks in order. One that ran out of its turn would take another's place, so a run
// in reverse has no limit.
u64 Run::room() const {
  if (settings.resident_blocks == 0 || settings.is_reversed != 0) return ~u64{0};
  return std::max<u64>(settings.resident_blocks / settings.cluster_blocks, 1) - resident_.size();
}

void Run::admit() {
  const u64 size = settings.cluster_blocks;
  u64 wanted = any_finished_ ? 1 : resident_.size();
  if (Interleaving(settings.interleaving) == Interleaving::lockstep) {
    auto waits = [](const auto& cluster) { return cluster->waits_for_others; };
    const bool is_held_up = std::any_of(resident_.begin(), resident_.end(), waits);
    wanted = resident_.empty() ? kLockstepThreads / volume(settings.block) / size : u64{is_held_up};
  }
  if (is_seeded() && resident_.size() < kSeededClusters)
    wanted = kSeededClusters - resident_.size();
  for (wanted = std::min(wanted, room()); wanted > 0 && first_unstarted_ < end_unstarted_;
       --wanted) {
    // A block that waits most often waits for an earlier one, whatever the schedule.
    const bool from_end = settings.is_reversed != 0 && resident_.empty();
    if (spare_.empty()) spare_.push_back(std::make_unique<Cluster>());
    resident_.push_back(std::move(spare_.back()));
    spare_.pop_back();
    if (from_end) {
      end_unstarted_ -= size;
      start(*resident_.back(), end_unstarted_);
    } else {
      start(*resident_.back(), first_unstarted_);
      first_unstarted_ += size;
    }
  }
  if (is_seeded()) shuffle();
  any_finished_ = false;
  turn_ = resident_.size();
}

void Run::shuffle() {
  if (delays.is_opening()) {
    const bool is_down = settings.seed % 2 != 0;
    return std::sort(resident_.begin(), resident_.end(), [&](const auto& a, const auto& b) {
      return is_down ? a->started < b->started : a->started > b->started;
    });
  }
  for (size_t n = resident_.size(); n > 1; --n) {
    std::swap(resident_[n - 1], resident_[delays.below(n)]);
  }
}

// The newest clusters go first, since the older ones were waiting for them.
void Run::take_turn() {
  Cluster& cluster = *resident_[turn_ - 1];
  cluster.waits_for_others = false;
  run_round(*this, cluster);
  auto has_ended = [](const auto& block) { return block->live_warps == 0; };
  if (std::all_of(cluster.blocks.begin(), cluster.blocks.end(), has_ended)) {
    spare_.push_back(std::move(resident_[--turn_]));
    resident_.erase(resident_.begin() + s64(turn_));
    any_finished_ = true;
    finished_ += settings.cluster_blocks;
    return;
  }
  if (repeats(cluster, changes)) {
    if (cluster.polls == cluster.repetition.polls) throw looping(cluster, FaultCode::endless);
    auto is_stuck = [&](const auto& each) {
      return each->repetition.is_proven && each->repetition.changes == changes;
    };
    const bool is_alone = !cluster.polled_global || first_unstarted_ == end_unstarted_;
    if ((is_alone || room() == 0) && std::all_of(resident_.begin(), resident_.end(), is_stuck)) {
      throw looping(cluster, is_alone ? FaultCode::stuck_polling : FaultCode::not_resident);
    }
    cluster.waits_for_others = true;
  }
  const bool is_lockstep = Interleaving(settings.interleaving) == Interleaving::lockstep;
  if (cluster.waits_for_others || is_lockstep) --turn_;
}

// A racy value is never excused. An unwritten one is, as padding or on the heap.
void Run::check_results() {
  const bool is_racy = !traced.empty();
  for (const auto& [address, buffer] : memory.buffers) {
    if (address >= kHeapStart && !(is_racy && memory.heap.blocks.contains(address))) continue;
    const bool may_pad = !is_racy && buffer.allocation->is(kPadded);
    for (const auto& page : buffer.pages) {
      for (const UndefinedStore& store : page->undefined_stores) {
        for (u32 at = store.offset; at < store.offset + store.bytes; ++at) {
          if (page->undefined[at] == 0) continue;
          const bool could_pad = !is_racy && is_padding(*page, at, buffer.widest_store);
          if (may_pad && could_pad) continue;
          const u64 where = page->address + at;
          return note(
              {FaultCode::undefined_result, store.site, store.thread, where, u32(could_pad)});
        }
      }
    }
  }
}

void Run::finish() {
  has_ended_ = true;
  Passes passed{};
  for (size_t site = 0; site < tallies.size(); ++site) {
    passed += passes_[site];
    tallies[site].threads += passed[0];
    tallies[site].warps += passed[1];
  }
  if (finished_ == settings.blocks) check_results();
  for (const auto& [address, words] : suspects_) evidence.watch(address, words);
  resident_.clear();
  spare_.clear();
}

bool Run::advance(u64 slice) {
  if (has_ended_) return true;
  // Another library in the process may have turned subnormals off.
  std::fenv_t callers;
  std::fegetenv(&callers);
  std::fesetenv(FE_DFL_ENV);
  auto is_over = [&] {
    const bool will_repeat = settings.stops_at_suspects != 0 &&
                             finished_ == settings.cluster_blocks &&
                             suspects_.count(kSharedWindow) != 0;
    return finished_ == settings.blocks || will_repeat;
  };
  bool is_stopped = true;
  try {
    for (const u64 until = steps + slice; !is_over() && steps < until;) {
      if (steps > settings.max_steps) throw Stop::steps;
      if (turn_ == 0) admit();
      take_turn();
    }
    is_stopped = is_over();
  } catch (const Fault& fault) {
    note(fault);
  } catch (const Unknown& unknown) {
    stop_ = Stop::unknown;
    unknown_ = unknown.reason;
  } catch (Stop stop) {
    stop_ = stop;
  } catch (const std::bad_alloc&) {
    stop_ = Stop::memory;
  }
  std::fesetenv(&callers);
  if (is_stopped) finish();
  return is_stopped;
}

}  // namespace ptxscope
