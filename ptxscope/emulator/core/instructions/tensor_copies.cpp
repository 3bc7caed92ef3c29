// Copies of a box between a tensor in global memory and shared memory.
#include "instructions/bulk_copies.h"

namespace ptxscope {
namespace {

constexpr u32 kMapAlignment = 64;
constexpr u32 kBoxAlignment = 128;  // in shared memory
constexpr u32 kMostBoxSize = 256;
constexpr u32 kGatheredRows = 4;
constexpr u32 kPaddedElements = 16;  // that take 16 bytes of shared memory

// As `tensormap.replace` numbers them.
enum Swizzle : u8 { kNoSwizzle, kSwizzle32B, kSwizzle64B, kSwizzle128B };
enum Atomicity : u8 { kAtom16B, kAtom32B, kAtom32BFlip8B, kAtom64B };

// The part of a tensor that one copy moves. Its cargo holds it row by row, packed as in the tensor.
class Box {
 public:
  // The source `first` is the map's address, and the rest are the coordinates.
  Box(const Issuer& by, size_t first) : by_(by), map_address_(by.source(first)) {
    for (size_t n = first + 1; n < by.op.sources.size(); ++n) corner_.push_back(s32(by.source(n)));
    fetch_map();
    check_map();
    check_layout();
    for (u32 axis = 1; axis <= map_.last_axis; ++axis) rows_ *= rows_along(axis);
  }

  [[nodiscard]] ElementType type() const { return map_.type; }
  [[nodiscard]] Ticket map_ticket() const { return map_ticket_; }
  [[nodiscard]] bool is_padded() const { return map_.type >= ElementType::b4_padded; }
  [[nodiscard]] u64 bytes() const { return rows_ * bytes_of(map_.box[0]); }
  [[nodiscard]] u64 shared_bytes() const { return rows_ * shared_row_bytes(); }
  [[nodiscard]] bool starts_before_tensor() const {
    return std::any_of(corner_.begin(), corner_.end(), [](s64 each) { return each < 0; });
  }

  // Calls `visit(address, start in the cargo, bytes)` for the part of each row that is in range.
  template <class Visit>
  void for_rows(Visit visit) const {
    const s64 begin = std::max<s64>(corner_[0], 0);
    const s64 end = std::min<s64>(corner_[0] + map_.box[0], s64(size_along(0)));
    for (u64 row = 0; begin < end && row < rows_; ++row) {
      u64 address = map_.address + bytes_of(begin);
      bool is_inside = true;
      u64 rest = row;
      for (u32 axis = 1; axis <= map_.last_axis; rest /= rows_along(axis++)) {
        const s64 at = has_four_rows()
                           ? corner_[1 + row]
                           : corner_[axis] + s64(rest % rows_along(axis) * map_.steps[axis]);
        is_inside = is_inside && u64(at) < size_along(axis);
        address += u64(at) * map_.strides[axis - 1];
      }
      if (!is_inside) continue;
      visit(address, row * bytes_of(map_.box[0]) + bytes_of(begin - corner_[0]),
            bytes_of(end - begin));
    }
  }

  // As it is where the box leaves the tensor.
  [[nodiscard]] Cargo filled() const {
    Cargo cargo(bytes());
    // Each 16 bits are 0x7ff7, which makes a NaN of any float type.
    for (u64 at = 0; map_.fills_nan != 0 && at < cargo.data.size(); ++at) {
      cargo.data[at] = at % 2 == 0 ? 0xf7 : 0x7f;
    }
    return cargo;
  }

  // The pattern follows the address in shared memory, and is its own inverse.
  void swizzle(Cargo& cargo, u32 offset) const {
    if (map_.swizzle == kNoSwizzle) return;
    const u32 atom = map_.atomicity == kAtom64B ? 64 : kGranuleBytes << map_.atomicity;
    for (u32 at = 0; at < cargo.data.size(); at += atom) {
      const u32 other = at ^ (offset + at) / kBoxAlignment % (span() / atom) * atom;
      if (other <= at) continue;
      for (std::vector<u8>* bytes : {&cargo.data, &cargo.undefined}) {
        std::swap_ranges(bytes->data() + at, bytes->data() + at + atom, bytes->data() + other);
      }
    }
  }

 private:
  [[nodiscard]] bool has_four_rows() const { return (by_.op.mode & kHasFourRows) != 0; }
  [[nodiscard]] u64 bytes_of(u64 elements) const {
    return elements * kElementBits[u32(map_.type)] / 8;
  }
  [[nodiscard]] u64 shared_row_bytes() const {
    return is_padded() ? map_.box[0] : bytes_of(map_.box[0]);
  }
  [[nodiscard]] u64 size_along(u32 axis) const { return std::min<u64>(map_.sizes[axis], ~0U); }
  [[nodiscard]] u32 rows_along(u32 axis) const {
    return has_four_rows() ? kGatheredRows
                           : (map_.box[axis] + map_.steps[axis] - 1) / map_.steps[axis];
  }
  [[nodiscard]] u32 span() const { return kGranuleBytes << map_.swizzle; }

  void fetch_map() {
    if (map_address_ % kMapAlignment != 0) {
      throw by_.fault(FaultCode::misaligned, map_address_,
                      "misaligned: {thread} uses a tensor map at {byte}", "align it to 64 bytes");
    }
    if (map_address_ >= kSharedWindow) {
      throw by_.fault(FaultCode::out_of_bounds, map_address_,
                      "{thread} uses a tensor map in shared or local memory",
                      "make the parameter `const __grid_constant__`, or keep it in global memory");
    }
    Cargo cargo(sizeof map_);
    // Only a map that the launch writes needs a ticket.
    const Buffer* buffer = by_.run.memory.buffer_at(map_address_);
    if (buffer != nullptr && buffer->is_screened) {
      Queue& maps = bulk_groups_of(by_).maps;
      map_ticket_ = maps.ticket(by_.run);
      maps.commit();
    }
    if (by_.run.refuses(Idiom::unacquired_maps) && buffer != nullptr &&
        !buffer->allocation->is(kReadOnly) &&
        !has_acquired_map(by_.run, by_.warp, by_.lane, map_address_)) {
      by_.run.note(by_.fault(FaultCode::async_race, map_address_,
                             "{thread} uses a tensor map in {label} that it has not acquired"));
    }
    Agent agent(by_.run, by_.warp, by_.lane, by_.op, map_ticket_);
    agent.proxy = Proxy::tensor_map;
    agent.read_global(map_address_, cargo, 0, sizeof map_);
    std::memcpy(&map_, cargo.data.data(), sizeof map_);
    const auto end = cargo.undefined.begin() + offsetof(TensorMap, unused);
    if (std::any_of(cargo.undefined.begin(), end, [](u8 each) { return each != 0; })) {
      throw by_.fault(FaultCode::undefined_address, map_address_,
                      "unwritten memory reaches the tensor map that {thread} uses, at {byte}");
    }
  }

  void check_map() const {
    bool is_map = map_.last_axis < kMostRank && map_.type <= ElementType::b6_padded;
    bool is_aligned = map_.address % kBulkAlignment == 0;
    for (u32 axis = 0; is_map && axis <= map_.last_axis; ++axis) {
      is_map = map_.box[axis] - 1 < kMostBoxSize && (axis == 0 || map_.steps[axis] != 0);
      is_aligned = is_aligned && (axis == 0 || map_.strides[axis - 1] % kBulkAlignment == 0);
    }
    if (!is_map) {
      throw by_.fault(FaultCode::out_of_bounds, map_address_,
                      "{thread} uses what is no tensor map, at {byte}",
                      "make it with cuTensorMapEncodeTiled, or describe it in the launch file");
    }
    const size_t rank = has_four_rows() ? 2 : corner_.size();
    if (rank != map_.last_axis + 1U || (has_four_rows() && map_.box[1] != 1)) {
      throw by_.fault(FaultCode::out_of_bounds, map_address_,
                      "the `{opcode}` of {thread} does not have the dimensions of its tensor map");
    }
    if (map_.interleave != 0) throw Unknown{"the emulator does not know interleaved tensor maps"};
    if (!is_aligned || shared_row_bytes() % kBulkAlignment != 0) {
      throw by_.fault(FaultCode::misaligned, map_address_,
                      "misaligned: {thread} uses a tensor map whose address, strides or rows are "
                      "no multiple of 16 bytes");
    }
    if (corner_[0] * kElementBits[u32(map_.type)] % (s64{8} * kBulkAlignment) != 0) {
      throw by_.fault(FaultCode::misaligned, map_address_,
                      "misaligned: the box of {thread} starts at element " +
                          std::to_string(corner_[0]) + " of a row",
                      "start it at a multiple of 16 bytes");
    }
  }

  // The ISA does not give these layouts in full.
  void check_layout() const {
    if (map_.swizzle == kNoSwizzle) return;
    if (map_.swizzle > kSwizzle128B || map_.atomicity == kAtom32BFlip8B ||
        map_.atomicity > kAtom64B || (map_.atomicity != kAtom16B && map_.swizzle != kSwizzle128B)) {
      throw Unknown{
          "the emulator does not know the 96-byte swizzle, or the one that flips 8 bytes"};
    }
    if (shared_row_bytes() != span()) {
      throw Unknown{
          "the emulator does not know a swizzled box whose rows are not as wide as its "
          "swizzle"};
    }
  }

  const Issuer& by_;
  u64 map_address_;
  TensorMap map_{};
  Ticket map_ticket_;
  std::vector<s64> corner_;
  u64 rows_ = 1;
};

// To the nearest, and ties to even.
void round_to_tf32(Cargo& cargo) {
  constexpr u32 kDropped = (1U << 13) - 1;
  constexpr u32 kExponent = 0xffU << 23;
  for (size_t at = 0; at < cargo.data.size(); at += sizeof(u32)) {
    const u32 bits = load<u32>(&cargo.data[at]);
    if ((bits & kExponent) == kExponent) continue;
    store(&cargo.data[at], (bits + kDropped / 2 + (bits >> 13 & 1)) & ~kDropped);
  }
}

Cargo padded(const Cargo& packed, const Box& box) {
  Cargo cargo(box.shared_bytes());
  const size_t groups = box.shared_bytes() / kPaddedElements;
  const size_t each = kPaddedElements * kElementBits[u32(box.type())] / 8;
  for (size_t n = 0; n < groups; ++n) {
    std::copy_n(&packed.data[n * each], each, &cargo.data[n * kPaddedElements]);
    std::copy_n(&packed.undefined[n * each], each, &cargo.undefined[n * kPaddedElements]);
  }
  return cargo;
}

// After a delivery's own sources come the box's.
void tensor_load(Run& run, Warp& warp, const Op& op, Mask lanes) {
  run.for_lanes_in_turn(lanes, [&](u32 lane) {
    const Issuer by{run, warp, lane, op};
    const Box box(by, 3);
    const Delivery delivery{box.shared_bytes(), kBoxAlignment,   box.bytes(), {},
                            Proxy::async,       box.map_ticket()};
    deliver(by, delivery, [&](Agent& agent, u32 offset) {
      Cargo cargo = box.filled();
      box.for_rows([&](u64 address, u32 start, u32 bytes) {
        agent.read_global(address, cargo, start, bytes);
      });
      if (box.type() == ElementType::tf32 || box.type() == ElementType::tf32_ftz) {
        round_to_tf32(cargo);
      }
      if (box.is_padded()) cargo = padded(cargo, box);
      box.swizzle(cargo, offset);
      return cargo;
    });
  });
}

// After the shared address come the box's sources.
void tensor_store(Run& run, Warp& warp, const Op& op, Mask lanes) {
  run.for_lanes_in_turn(lanes, [&](u32 lane) {
    const Issuer by{run, warp, lane, op};
    const Box box(by, 1);
    if (box.is_padded()) throw Unknown{"the emulator does not know stores of padded tensors"};
    if (box.starts_before_tensor()) {
      throw by.fault(FaultCode::out_of_bounds, 0,
                     "out of bounds: the `{opcode}` of {thread} stores at a negative coordinate",
                     "only a load may start before its tensor");
    }
    const SharedPlace from = locate_shared(by, by.source(0), box.bytes(), kBoxAlignment);
    BulkGroups& groups = bulk_groups_of(by);
    Cargo cargo(box.bytes());
    reader_of_store(by).read(from.block->shared, from.offset, cargo, 0, box.bytes());
    box.swizzle(cargo, from.offset);
    Agent writer(run, warp, lane, op, groups.written.ticket(run));
    const Combining how = combining_of(op, box.type());
    box.for_rows([&](u64 address, u32 start, u32 bytes) {
      writer.write_global(address, cargo, start, bytes, how);
    });
  });
}

template <size_t kBefore>
bool has_coordinates(const Op& op) {
  const size_t given = op.sources.size() - kBefore;
  return (op.mode & kHasFourRows) != 0 ? given == 1 + kGatheredRows : given <= kMostRank;
}

}  // namespace

std::vector<Operation> tensor_copy_operations() {
  return {{.name = "tensor_load",
           .handler = tensor_load,
           .flow = Flow::access,
           .sources = 5,
           .is_valid = has_coordinates<4>,
           .is_agent = true},
          {.name = "tensor_store",
           .handler = tensor_store,
           .flow = Flow::access,
           .sources = 3,
           .is_valid = has_coordinates<2>,
           .is_agent = true}};
}

}  // namespace ptxscope
