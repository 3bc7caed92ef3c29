// `wgmma`. Each warp computes its sixteen rows when it issues them. Until it waits, its operands in
// shared memory belong to an agent, and its registers are held.
#include "instructions/collectives.h"
#include "instructions/tiles.h"

namespace ptxscope {
namespace {

constexpr u32 kWarpRows = 16;
constexpr u32 kDepthBits = 256;  // of one line of A, and of B unless A is sparse
constexpr u32 kFragmentRegisters = 4;
constexpr u32 kMostHeld = 1U << 22;

// The last product to use a register. A move passes it on, since ptxas drops such moves.
struct Hold {
  u32 group = 0;  // counted from 1
  u32 site = 0;
  u32 fences = 0;  // that the warp had made by then
  bool is_accumulator = false;
  bool is_moved = false;    // another register has its value, so it may be used anew
  bool is_touched = false;  // since then
};

struct WarpProducts {
  u32 committed = 0, completed = 0;  // groups
  u32 fences = 0;
  std::vector<Hold> holds;  // by the number that lowering gave the register

  Hold& hold(u32 number) {
    if (number >= holds.size()) holds.resize(number + 1);
    return holds[number];
  }
};

// One queue for each warpgroup, since a thread that has waited may speak for all four warps.
struct GroupQueues {
  std::array<Queue, kBlockThreads / kLanes / kWarpgroupWarps> queues;
};

Ticket group_ticket(Run& run, Warp& warp, u32 group) {
  Queue& queue = warp.block.extras.get<GroupQueues>().queues[warp.index / kWarpgroupWarps];
  return {queue.ticket(run).channel, group};
}

void check_unheld(Run& run, Warp& warp, const Op& op, const WarpProducts& state, const Hold& hold,
                  bool writes) {
  const bool matters = writes ? !hold.is_moved : hold.is_accumulator;
  if (!matters || hold.group <= state.completed) return;
  const u32 thread = warp.order.thread(0);
  run.note({.code = FaultCode::async_race,
            .site = op.site,
            .thread = thread,
            .text = std::string("race on a register: {thread} ") +
                    (writes ? "overwrites" : "reads") +
                    (hold.is_accumulator ? " the accumulator" : " matrix A") +
                    " of the unfinished `{other_opcode}`",
            .other_site = hold.site,
            .other_thread = thread,
            .remedy = "wait for it with wgmma.wait_group"});
}

// Comes before an instruction that uses a product's registers. The table has those that it reads,
// as many as the immediate says, and then those that it writes. With a mode, it is a move.
void touch_registers(Run& run, Warp& warp, const Op& op, Mask /*lanes*/) {
  WarpProducts& state = warp.extras.get<WarpProducts>();
  const bool is_move = op.mode != 0 && op.immediate != 0;
  Hold passed;
  for (size_t n = 0; n < op.table.size(); ++n) {
    Hold& hold = state.hold(op.table[n]);
    const bool writes = s64(n) >= op.immediate;
    if (is_move && !writes) {
      passed = hold.group >= passed.group ? hold : passed;
      hold.is_moved = true;
      continue;
    }
    if (!is_move || passed.group <= state.completed)
      check_unheld(run, warp, op, state, hold, writes);
    if (writes) hold = is_move ? passed : Hold{.fences = hold.fences};
    hold.is_moved = hold.is_moved && !writes;
    hold.is_touched = hold.is_touched || (!is_move && (writes || hold.is_accumulator));
  }
}

bool are_register_numbers(const u32* first, const u32* last) {
  return std::all_of(first, last, [](u32 number) { return number < kMostHeld; });
}

// The table of a `wgmma`. After these fields come those of a `Summation`, and the numbers of the
// registers of D and then A. The sources are the noise's seed, whether to add D, B's
// descriptor, the metadata of a sparse A, D, and A.
struct GroupForm {
  static constexpr size_t kOwnFields = 10;
  static constexpr size_t kFields = kOwnFields + Summation::kFields;
  static constexpr size_t kScalars = 4;

  explicit GroupForm(const Op& op)
      : n(op.table[0]),
        a(Element(op.table[1])),
        b(Element(op.table[2])),
        d(Element(op.table[3])),
        negates{op.table[4] != 0, op.table[5] != 0},
        transposes{op.table[6] != 0, op.table[7] != 0},
        is_sparse(op.table[8] != 0),
        selector(op.table[9]),
        how(&op.table[kOwnFields]),
        is_a_in_registers(op.sources.size() == kScalars + op.results.size() + kFragmentRegisters) {}

  u32 n;
  Element a, b, d;
  std::array<bool, 2> negates, transposes;
  bool is_sparse;
  u32 selector;
  Summation how;
  bool is_a_in_registers;
};

bool is_valid_group_product(const Op& op) {
  if (op.table.size() < GroupForm::kFields ||
      std::max({op.table[1], op.table[2], op.table[3]}) > u32(Element::s32_satfinite)) {
    return false;
  }
  const GroupForm form(op);
  const u32 bits = bits_of(form.a);
  return form.n - 1 < 256 && form.n % 8 == 0 &&
         (bits == 8 || bits == 16 || bits == 32 || (bits == 1 && !form.is_sparse)) &&
         Summation::is_valid(&op.table[GroupForm::kOwnFields]) && bits_of(form.b) == bits &&
         op.results.size() == form.n / (form.d == Element::f16 ? 4 : 2) &&
         op.sources.size() > GroupForm::kScalars + op.results.size() &&
         are_register_numbers(op.table.data() + GroupForm::kFields,
                              op.table.data() + op.table.size());
}

class GroupProduct {
 public:
  GroupProduct(Run& run, Warp& warp, const Op& op)
      : run_(run),
        warp_(warp),
        registers_(warp.registers),
        op_(op),
        form_(op),
        state_(warp.extras.get<WarpProducts>()),
        product_(warp.block.extras.get<Product>()),
        noise_{registers_.lanes(op.sources[0].slot)[0]},
        sums_(&op.sources[GroupForm::kScalars]),
        a_(sums_ + op.results.size()) {}

  void run() {
    hold_registers();
    const u32 bits = bits_of(form_.a);
    const u32 spread = form_.is_sparse ? 2 : 1;  // B's depth, over A's
    product_.reshape(kWarpRows, form_.n, spread * kDepthBits / bits, form_.is_sparse);
    if (form_.is_sparse)
      product_.a.pick_by(registers_, op_.sources[3], form_.selector, bits, false);
    Agent agent(run_, warp_, 0, op_, group_ticket(run_, warp_, state_.committed + 1));
    const u32 in_group = warp_.index % kWarpgroupWarps;
    if (form_.is_a_in_registers) {
      take_fragment();
    } else {
      take_tile(agent, product_.a, *a_, in_group * kWarpRows, form_.transposes[0]);
    }
    if (form_.is_sparse) product_.a.check_metadata(run_, warp_, op_);
    take_tile(agent, product_.b, op_.sources[2], 0, form_.transposes[1]);
    // The four warps share one read of B.
    const u32 lines =
        (form_.is_a_in_registers ? 0 : kWarpRows) + (in_group == 0 ? spread * form_.n : 0);
    if (lines != 0 && run_.observer != nullptr)
      run_.observer->on_shared_bulk(op_.site, lines * kDepthBits / 8);
    product_.a.decode_as(form_.a, form_.how, noise_, form_.negates[0]);
    product_.b.decode_as(form_.b, form_.how, noise_, form_.negates[1]);
    run_.require_defined(warp_, op_, op_.sources[1].slot, kAllLanes, FaultCode::undefined_branch);
    const bool adds = registers_.lanes(op_.sources[1].slot)[0] != 0;
    if (form_.d == Element::f16) {
      add_to<u16>(adds);
    } else {
      add_to<u32>(adds);
    }
  }

 private:
  void hold_registers() {
    bool is_fenced = state_.fences != 0;
    for (size_t n = GroupForm::kFields; n < op_.table.size(); ++n) {
      Hold& hold = state_.hold(op_.table[n]);
      const bool is_accumulator = n - GroupForm::kFields < op_.results.size();
      if (hold.is_accumulator != is_accumulator) {
        check_unheld(run_, warp_, op_, state_, hold, is_accumulator);
      }
      // A compiler may move plain arithmetic past the fence, so one anywhere since then will do.
      is_fenced = is_fenced && !(hold.is_touched && hold.fences == state_.fences);
      hold = {state_.committed + 1, op_.site, state_.fences, is_accumulator};
    }
    if (is_fenced) return;
    run_.note({.code = FaultCode::async_race,
               .site = op_.site,
               .thread = warp_.order.thread(0),
               .text = "race on a register: {thread} starts a `wgmma` that no fence parts from the "
                       "earlier uses of its registers",
               .remedy = "put wgmma.fence before it"});
  }

  void take_tile(Agent& agent, Factor& factor, Register descriptor, u32 first_line,
                 bool is_transposed) {
    run_.require_defined(warp_, op_, descriptor.slot, kAllLanes, FaultCode::undefined_address);
    const u32 bits = bits_of(form_.a);
    Tile& tile = warp_.block.extras.get<Tile>();
    tile.read(
        {run_, warp_, 0, op_}, agent, warp_.block,
        Descriptor::of_wgmma(registers_.get(descriptor, 0)),
        {first_line, factor.lines, factor.depth, bits, 8 * kChunkBytes / bits, is_transposed});
    tile.unpack(factor);
  }

  // Fragments lie as for `mma`: four lanes share a row, and every other register is eight rows on.
  void take_fragment() {
    Factor& a = product_.a;
    const u32 bits = bits_of(form_.a);
    const u32 parts = 32 / bits;
    for (u32 n = 0; n < kFragmentRegisters; ++n) {
      const u32* words = registers_.lanes(a_[n].slot);
      for (u32 lane = 0; lane < kLanes; ++lane) {
        u32* first = &a.codes[(lane % 4 + n / 2 * 4) * parts * kWarpRows + row_of(n, lane)];
        for (u32 part = 0; part < parts; ++part)
          first[part * kWarpRows] = words[lane] >> part * bits;
      }
      for_lanes(registers_.tainted(a_[n].slot), [&](u32 lane) { a.spoil(row_of(n, lane)); });
    }
  }

  static u32 row_of(u32 pair, u32 lane) { return lane / 4 + pair % 2 * 8; }
  static u32 column_of(u32 pair, u32 lane) { return pair / 2 * 8 + lane % 4 * 2; }

  // A lane holds pairs of neighbours: both in one register if they are halves, else one in each.
  template <class Part>
  void add_to(bool adds) {
    constexpr u32 kPairRegisters = sizeof(Part) / 2;
    const u32 columns = form_.n;
    auto for_pairs = [&, all = product_.codes.data()](const Register* among, auto visit) {
      for (u32 pair = 0; pair < columns / 4; ++pair) {
        Part* left = registers_.lanes<Part>(among[pair * kPairRegisters].slot);
        Part* right =
            kPairRegisters == 1 ? left + 1 : registers_.lanes<Part>(among[2 * pair + 1].slot);
#pragma GCC unroll 8
        for (u32 lane = 0; lane < kLanes; lane += 4) {
          u32* codes = &all[row_of(pair, lane) * columns + column_of(pair, 0)];
          const size_t at = lane * 2 / kPairRegisters;
          visit(codes, left + at, right + at);
        }
      }
    };
    constexpr size_t kStep = 2 / kPairRegisters;  // from one lane's part to the next's
    if (adds) {
      for_pairs(sums_, [](u32* __restrict codes, const Part* left, const Part* right) {
        for (size_t n = 0; n < 4; ++n) {
          codes[2 * n] = left[n * kStep];
          codes[2 * n + 1] = right[n * kStep];
        }
      });
      decode(form_.d, product_.codes.data(), product_.sums.data(), product_.sums.size());
    } else {
      std::fill(product_.sums.begin(), product_.sums.end(), 0);
    }
    run_.steps += product_.accumulate(product_.a, product_.b, form_.d, form_.how, noise_);
    encode(form_.d, product_.sums.data(), product_.codes.data(), product_.sums.size(), noise_);
    for_pairs(op_.results.data(), [](const u32* __restrict codes, Part* left, Part* right) {
      for (size_t n = 0; n < 4; ++n) {
        left[n * kStep] = Part(codes[2 * n]);
        right[n * kStep] = Part(codes[2 * n + 1]);
      }
    });
    taint_sums(adds, kPairRegisters);
  }

  // An undefined element spoils the whole row or column that it goes into.
  void taint_sums(bool adds, u32 pair_registers) {
    const Factor& a = product_.a;
    const Factor& b = product_.b;
    std::array<Mask, 128> tainted;
    for (u32 n = 0; n < op_.results.size(); ++n) {
      tainted[n] = adds ? registers_.tainted(sums_[n].slot) : 0;
      if (!a.is_spoilt && !b.is_spoilt) continue;
      const u32 pair = n / pair_registers;
      tainted[n] |= lanes_where([&](u32 lane) {
        const u8* columns = &b.spoilt[column_of(pair, lane)];
        const u8 own = pair_registers == 1 ? columns[0] | columns[1] : columns[n % 2];
        return (a.spoilt[row_of(pair, lane)] | own) != 0;
      });
    }
    for (u32 n = 0; n < op_.results.size(); ++n) {
      registers_.define(op_.results[n].slot, kAllLanes);
      registers_.undefine(op_.results[n].slot, tainted[n]);
    }
  }

  Run& run_;
  Warp& warp_;
  Registers& registers_;
  const Op& op_;
  GroupForm form_;
  WarpProducts& state_;
  Product& product_;
  Noise noise_;
  const Register *sums_, *a_;
};

void multiply_in_group(Run& run, Warp& warp, const Op& op, Mask /*lanes*/) {
  GroupProduct(run, warp, op).run();
}

void fence_products(Run& /*run*/, Warp& warp, const Op& /*op*/, Mask /*lanes*/) {
  ++warp.extras.get<WarpProducts>().fences;
}

void commit_products(Run& /*run*/, Warp& warp, const Op& /*op*/, Mask /*lanes*/) {
  ++warp.extras.get<WarpProducts>().committed;
}

// The immediate is how many of the latest groups may stay in flight.
void wait_for_products(Run& run, Warp& warp, const Op& op, Mask lanes) {
  WarpProducts& state = warp.extras.get<WarpProducts>();
  if (state.committed - state.completed <= u64(op.immediate)) return;
  state.completed = state.committed - op.immediate;
  warp.order.learn(lanes, clock_of(group_ticket(run, warp, state.completed)));
}

}  // namespace

std::vector<Operation> wgmma_operations() {
  return {{.name = "wgmma",
           .handler = once_for_warp<multiply_in_group>,
           .flow = Flow::access,
           .is_valid = is_valid_group_product,
           .is_agent = true},
          {.name = "fence_products", .handler = fence_products},
          {.name = "commit_products", .handler = commit_products},
          {.name = "wait_for_products", .handler = wait_for_products},
          {.name = "touch_registers", .handler = touch_registers, .is_valid = [](const Op& op) {
             return are_register_numbers(op.table.data(), op.table.data() + op.table.size());
           }}};
}

}  // namespace ptxscope
