// All that the core and Python must agree on. ptxscope/support/core_interface.py reads this file,
// so it holds only plain constants, enumerations, structs and prototypes. An enumerator that stands
// for a PTX modifier is spelt like it.
#pragma once

#include <array>
#include <cstdint>

namespace ptxscope {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using s32 = std::int32_t;
using s64 = std::int64_t;

constexpr u32 kLanes = 32;

// Memory.

constexpr u32 kPageShift = 12;
constexpr u64 kHeapStart = u64{1} << 58;

// A generic address has one of these bits if it lies in shared or local memory.
constexpr u64 kSharedWindow = u64{1} << 60;
constexpr u64 kLocalWindow = u64{1} << 61;

// A shared address is the real offset, and above it the number of its variable. So alignment and
// banks are as on a GPU, yet an overrun into the next variable is caught. Above both is its block's
// rank in the cluster, in the bits where CUTLASS and Triton expect it.
constexpr u32 kSharedOffsetBits = 18;
constexpr u32 kSharedRankShift = 24;
constexpr u32 kSharedVariables = 64;
constexpr u32 kReservedSharedBytes = 1024;  // at its start, for cooperative groups; they are zeros

enum AllocationFlag : u8 { kReadOnly = 1, kUndefined = 2, kLazy = 4, kPadded = 8, kPoisoned = 16 };

// The host writes a poisoned allocation unseen, so its bytes are undefined while they hold this.
// It is a NaN in every float type.
constexpr u32 kPoison = 0x7FFD7FE5;

// Asks the caller to fill the part of a buffer that holds this address. Gives the number of bytes
// that it filled, or a negative number if it failed.
using Filler = s64 (*)(u64 address);

// Programs.

// The slots that every program starts with. A thread's index and a block's take three each.
enum FixedSlot : u8 { kZero = 0, kThreadX = 2, kBlockX = 5, kWarpId = 8, kFirstConstant = 9 };

enum class Space : u8 { generic, global, shared, local };
enum class Order : u8 { weak, volatile_, relaxed, acquire, release, acq_rel };
enum class Scope : u8 { cta, cluster, gpu };

// Its results, sources and table follow each other in the program's operands. A register there is
// twice its slot, and 1 more if it is wide.
struct EncodedOp {
  u64 operation;  // its place among the program's names
  u64 guard, negated, space, order, scope, size, mode;
  s64 immediate;
  u64 results, sources, table;  // how many
};

struct EncodedProgram {
  const char* names;  // each is followed by a space
  const EncodedOp* ops;
  u64 op_count;
  const u64* operands;
  u64 operand_count;
  const u64* uniforms;  // the registers whose values each launch gives
  u64 uniform_count;
  const u64* lane_constants;  // for each, a register and its value in each lane
  u64 lane_constant_count;
  u64 entry, slots, first_variable_slot, acquires;
};

// The modes of operations.

enum class Rounding : u8 { rn, rz, rm, rp, rna };
enum class BarrierMode : u8 {
  sync,
  arrive,
  popc,
  and_,
  or_
};  // the immediate says if it is aligned
enum class Shuffle : u8 { up, down, bfly, idx };
enum class Reduction : u8 { add, and_, or_, xor_, min_u32, max_u32, min_s32, max_s32 };
enum class Fetch : u8 { by_index, sample, gather };
enum class Boundary : u8 { trap, clamp, zero };
enum ArrivalMode : u8 { kDrops = 1, kMustNotComplete = 2 };
// Of a meeting of lanes. With neither, it orders only their earlier reads before later writes.
enum MeetingMode : u8 { kImpliesOrder = 1, kSyncsWarp = 2 };
enum FenceMode : u8 { kIsSequential = 1, kIsRestricted = 2 };
enum ProductMode : u8 { kHasOrderedMetadata = 1 };
// Of a proxy fence.
enum Crossing : u8 { kSharedToAsync = 1, kGlobalToAsync = 2, kReleasesMap = 4, kAcquiresMap = 8 };
// Of a bulk copy, whose lowest bits are its ElementType.
enum CopyMode : u8 { kTypeBits = 15, kMulticasts = 16, kSignalsPair = 32, kHasFourRows = 64 };
enum AtomicMode : u8 {
  kFlushesGlobal = 1,  // atom.add.f32 flushes subnormals there, but not in shared memory
  kIsTicket = 2,       // it acquires, unless it adds zero; see docs/reference/emulator.md
  kCompares = 4,
  kReplaces = 8,
};

// A seed of random rounding. It fits in the operand of a 16-bit atomic.
enum NoiseFlag : u8 { kNoiseOn = 1, kNarrowToo = 2, kLoud = 4 };
enum NoiseField : u8 { kPhaseShift = 3, kGroupShift = 5, kCancellingShift = 9 };

// Tensor cores.

enum class Element : u8 {
  f16,
  bf16,
  tf32,
  f32,
  f64,
  e4m3,
  e5m2,
  e2m3,
  e3m2,
  e2m1,
  ue8m0,
  b1,
  s4,
  u4,
  s8,
  u8,
  s32,
  s32_satfinite,
};

enum class Method : u8 {
  fused,      // a block's products and the sum so far are aligned, cut, added and rounded once
  grouped,    // likewise, but each sixteen products are one term, aligned by their scales alone
  widened,    // FP8 as two fused blocks of f16 from zero, with C added last
  scalar,     // each block is summed in f32 arithmetic, and then added to the sum so far
  chained,    // one fma after another in f64, which is exact for integers
  differing,  // counts the bits that differ
};

// A part of a product's table. emulator/lowering/summations.py says what each means.
struct EncodedSummation {
  u32 method, block, kept_bits, reach, rounding;
};

constexpr u32 kPlaceBits =
    64;  // that a place in an `mma`'s table counts for each lane of a register

enum class MmaKind : u8 { f16, tf32, f8f6f4, i8, mxf8f6f4, mxf4 };
enum class MoveShape : u8 { s32x32b, s16x32bx2, s16x64b, s16x128b, s16x256b };
enum class TensorUse : u8 { load, store, core, release };  // the core runs `mma` and `cp`

// Tensor maps and textures. NVIDIA's layouts are opaque, so these are ours.

// As `tensormap.replace` numbers them.
enum class ElementType : u8 {
  u8,
  u16,
  u32,
  s32,
  u64,
  s64,
  f16,
  f32,
  f32_ftz,
  f64,
  bf16,
  tf32,
  tf32_ftz,
  b4,
  b4_padded,
  b6_padded,
};

constexpr u32 kMostRank = 5;

// Only the address can look like a pointer. The word after it is spare, since some libraries clear
// a bit of it in the driver's own maps.
struct TensorMap {
  u64 address, spare;
  std::array<u64, kMostRank - 1> strides;
  std::array<u64, kMostRank> sizes;
  std::array<u32, kMostRank> box;
  std::array<u8, kMostRank> steps;
  u8 last_axis;
  ElementType type;
  u8 interleave, swizzle, atomicity, fills_nan;
  u64 unused;
};
static_assert(sizeof(TensorMap) == 128);

constexpr u32 kAxes = 3;
constexpr u32 kChannels = 4;
enum class Format : u8 { signed_, unsigned_, real };
enum class AddressMode : u8 { wrap, clamp, mirror, border };

struct TextureObject {
  u64 texels, pitch;
  std::array<char, 4> tag;
  std::array<u32, kAxes> sizes;
  Format format;
  u8 channel_bytes, channels;
  std::array<AddressMode, kAxes> modes;
  u8 filters, has_normalized_coordinates, gives_floats, is_linear;
  std::array<u8, 6> padding;
  std::array<u32, kChannels> border;
};

// Runs.

// A thread's number is its block's place in the launch, then these bits for its place in the block.
constexpr u32 kBlockShift = 10;

enum class Interleaving : u8 {
  warp,      // each warp runs until it must wait
  lockstep,  // warps take turns at every access, so that a missing barrier does no harm
  thread,    // each thread runs until it must wait, so that no update is lost
  seeded,    // as by warp, but see delays.h
};

// What real code relies on, and the PTX ISA does not promise. emulator/idioms.py describes each.
enum class Idiom : u8 {
  program_order,
  tickets,
  warp_order,
  mbarrier_scope,
  restricted_fences,
  unfenced_proxies,
  unacquired_maps,
  unawaited_stores,
};

// What one launch and one run of it are given.
struct Settings {
  std::array<u64, 3> grid, block;
  u64 first_block;    // its place in the launch, for a run of a part
  u64 blocks;         // how many to run
  const u64* sample;  // by place: their numbers in the grid, cluster by cluster; null for all
  u64 cluster_blocks;
  const u64* uniforms;  // for each rank in a cluster
  const u64* shared;    // the offset and size of each variable
  u64 shared_variables;
  const u8* traced;  // null, or by site: whether its racy reads give undefined bits
  u64 interleaving;
  u64 is_reversed;
  u64 is_adversarial;
  u64 seed;
  const u8* delayed;      // null, or by site: whether a seeded schedule holds warps up there
  u64 resident_blocks;    // the most that the device holds at once; 0 for no limit
  u64 stops_at_suspects;  // after the first block, since the run will be repeated anyway
  u64 refused_idioms;     // a bit for each
  u64 max_steps;
  u64 max_bytes;
  u64 heap_bytes;
  // A sample for the estimate: warps take short turns, as on a GPU, and no race is looked for.
  u64 is_for_counts;
  u64 is_for_rounding;  // only its values are wanted, so threads are not screened against each
                        // other
  u64 logs_updates;     // so that a run of earlier blocks can absorb it
  u64 keeps_stretches;  // so each page marks the bytes that are accessed as atomic or volatile
};

enum class FaultCode : u8 {
  out_of_bounds,
  read_only,
  outside_views,
  misaligned,
  bad_target,
  bad_free,
  stale_read,
  undefined_result,
  undefined_address,
  undefined_branch,
  outside_mask,
  partial_warp,
  split_barrier,
  bad_barrier,
  stuck_at_barrier,
  stuck_in_warp,
  stuck_polling,
  endless,
  assertion,
  trap,
  async_race,
  not_resident,
};

// Ends a run that the emulator cannot take further. After `restart` it needs more checks on a
// buffer than it had made.
enum class Stop : u8 { none, unknown, steps, memory, depth, split_warp, filler, restart };

enum class ConflictKind : u8 {
  read,       // a read that may or may not see a write
  overwrite,  // two writes of different values
  repeat,     // writes of one value, or a read that sees that value whichever comes first
  volatiles,  // unordered, but morally strong and so no race by the ISA
};

// What one operation did, summed over the threads.
struct Tally {
  u64 threads = 0;
  u64 skipped = 0;    // by its guard
  u64 requested = 0;  // bytes of global memory
  u64 distinct = 0;   // those that it was the first to read, or to write
  u64 warps = 0;      // the times that some of a warp's threads came
  u64 flops = 0;      // where only a run can tell how many
};

// Counters, in Nsight Compute's terms.

constexpr u32 kSectorBytes = 32;
constexpr u32 kLineBytes = 128;
constexpr u32 kWidths = 3;  // an access's own, then 8 and 16 bytes, as ptxas may merge it

// One site's requests to one space.
struct Requests {
  u64 site = 0;
  u64 is_shared = 0;
  u64 requests = 0;
  u64 lanes = 0;
  u64 addresses = 0;  // distinct within each request
  u64 sectors = 0;
  u64 ideal_sectors = 0;
  u64 lines = 0;
  u64 misses = 0;             // sectors that went to L2
  u64 missed_lines = 0;       // each is one request to L2
  u64 missed_requests = 0;    // that waited for any, or for one that another warp had just missed
  u64 partial_sectors = 0;    // of which a store wrote only some bytes
  u64 turns = 0;              // the most lanes at one address, summed over the requests
  u64 blocks = 1, warps = 0;  // that came to it, if the run is of one block
  std::array<u64, kWidths> wavefronts{}, ideal_wavefronts{};
  // The request that wasted the most.
  u64 worst_excess = 0;
  u64 worst_lanes = 0;
  std::array<u64, kLanes> worst_addresses{};
};

// A line of global memory that was touched.
struct Line {
  u64 address = 0;
  u64 read = 0, written = 0, cached = 0;  // a bit for each sector; `read` if before any write
  u64 arrival = 0;                        // in L1, counted in lines
  u64 written_words = 0;                  // a bit for each, even if written in part
  // Atomics go one after another: at one address, and at one line a sector at a time.
  u64 address_turns = 0, sector_turns = 0;
};

// Functions. No exception leaves one: it gives null or -1, and `ptxscope_error` says why.

struct Device;
struct Evidence;
struct Program;
class Run;
class Traffic;

#pragma GCC visibility push(default)
extern "C" {
const char* ptxscope_error();
int ptxscope_has_avx2();  // whether this processor can run the build for AVX2

Device* ptxscope_device_new(Filler fill);
void ptxscope_device_free(Device* device);
int ptxscope_device_map(Device* device, u64 address, u8* data, u64 size, u32 lead, u32 flags);
int ptxscope_device_set_padded(Device* device, u64 address, int is_padded);
int ptxscope_device_set_viewed(Device* device, u64 address, const u8* viewed);
int ptxscope_device_unmap(Device* device, u64 address);
int ptxscope_device_read_undefined(Device* device, u64 address, u64 length, u8* bits);
int ptxscope_device_write_undefined(Device* device, u64 address, u64 length, const u8* bits);

Program* ptxscope_program_new(const EncodedProgram* encoded);
void ptxscope_program_free(Program* program);

Evidence* ptxscope_evidence_new();
void ptxscope_evidence_free(Evidence* evidence);
int ptxscope_evidence_absorb(Evidence* evidence, const Evidence* other);
s64 ptxscope_evidence_racy_reads(const Evidence* evidence);

Traffic* ptxscope_traffic_new(u64 sites, u64 cached_lines);
void ptxscope_traffic_free(Traffic* traffic);
// Each gives the number of rows, and copies them unless `into` is null.
s64 ptxscope_traffic_requests(const Traffic* traffic, Requests* into);
s64 ptxscope_traffic_lines(const Traffic* traffic, Line* into);

// `traffic` may be null.
Run* ptxscope_run_new(Device* device, const Program* program, Evidence* evidence, Traffic* traffic,
                      const Settings* settings);
void ptxscope_run_free(Run* run);
int ptxscope_run_advance(Run* run, u64 steps);
s64 ptxscope_run_finished_blocks(const Run* run);
const char* ptxscope_run_report(const Run* run);  // JSON, which emulator/reports.py reads by name
const Tally* ptxscope_run_tallies(const Run* run);
int ptxscope_run_commit(Run* run);
// Makes it the run of its own blocks and then the other's, unless those depend on each other.
int ptxscope_run_absorb(Run* run, Run* later);
// The numbers of the pages that it wrote in one allocation; with null `numbers`, just how many.
s64 ptxscope_run_written_pages(const Run* run, u64 address, u64* numbers);
// The offsets at which each stretch of an allocation starts and ends, of the bytes that it read
// (0), wrote (1), or accessed as atomic or volatile (2); with null `bounds`, just how many offsets.
s64 ptxscope_run_touched(const Run* run, u64 address, u32 which, u64* bounds);
// Those pages of an allocation as the run leaves them, each padded to a whole page.
int ptxscope_run_read_pages(const Run* run, Device* device, u64 address, const u64* numbers,
                            u64 length, u8* into);
}
#pragma GCC visibility pop

}  // namespace ptxscope
