// Texture fetches, and the addresses of a surface's texels. The first source is the handle.
#include "instructions/formats.h"
#include "memory/transfer.h"

namespace ptxscope {
namespace {

constexpr double kWeightSteps = 256;  // the hardware's weights have 8 bits of fraction

struct Texture : TextureObject {
  [[nodiscard]] u32 texel_bytes() const { return u32{channel_bytes} * channels; }
  [[nodiscard]] u64 row(s64 y, s64 z) const { return texels + (z * u64{sizes[1]} + y) * pitch; }
  [[nodiscard]] bool is_valid_as(std::string_view kind) const {
    return kind.starts_with({tag.data(), tag.size()}) && count(texel_bytes()) == 1 &&
           channel_bytes <= sizeof(u32) && channels <= kChannels && std::ranges::min(sizes) > 0;
  }
};
static_assert(sizeof(Texture) == 64);

// The object counts as read, so that a recording keeps it, but it is no part of the traffic.
Texture object_at(Run& run, u64 handle, std::string_view kind) {
  Buffer* buffer = run.memory.buffer_at(handle);
  if (buffer == nullptr || buffer->allocation->address != handle ||
      buffer->allocation->size != sizeof(Texture)) {
    return {};
  }
  auto& page = static_cast<GlobalPage&>(run.memory.page_at(*buffer, 0));
  page.read.add(0, sizeof(Texture));
  const auto found = load<Texture>(page.data);
  return found.is_valid_as(kind) ? found : Texture{};
}

// Calls `visit` with each object that these lanes name, and the lanes that name it.
template <class Visit>
void for_objects(Run& run, Warp& warp, const Op& op, Mask lanes, const char* kind, Visit visit) {
  for (const Register each : op.sources) {
    run.require_defined(warp, op, each.slot, lanes, FaultCode::undefined_address);
  }
  auto handle_of = [&](u32 lane) { return warp.registers.get(op.sources[0], lane); };
  for_alike(lanes, handle_of, [&](u64 handle, Mask alike) {
    const Texture object = object_at(run, handle, kind);
    if (object.channels == 0) {
      throw Fault{
          .code = FaultCode::out_of_bounds,
          .site = op.site,
          .thread = warp.order.thread(lowest(alike)),
          .text = "{thread} uses a " + std::string(kind) + " that was destroyed, or never made"};
    }
    visit(object, alike);
  });
}

constexpr s64 kOutside = -1;

s64 within(s64 index, s64 size, AddressMode mode) {
  if (index >= 0 && index < size) return index;
  const s64 folded = (index % (2 * size) + 2 * size) % (2 * size);
  switch (mode) {
    case AddressMode::wrap:
      return folded % size;
    case AddressMode::mirror:
      return std::min(folded, 2 * size - 1 - folded);
    case AddressMode::clamp:
      return index < 0 ? 0 : size - 1;
    default:
      return kOutside;
  }
}

// Along one axis: the two texels round a coordinate, and the weight of the second.
struct Span {
  std::array<s64, 2> index{};
  double weight = 0;
};

Span span_of(const Texture& texture, u32 axis, Fetch fetch, u32 coordinate, s32 offset) {
  const s64 size = texture.sizes[axis];
  if (fetch == Fetch::by_index) {
    return {{within(s64{s32(coordinate)} + offset, size, AddressMode::border)}};
  }
  constexpr double kFarthest = 0x1p40;
  const float scale = texture.has_normalized_coordinates != 0 ? float(size) : 1;
  const float scaled = bit_cast<float>(coordinate) * scale;
  double place = std::isnan(scaled) ? 0 : std::clamp<double>(scaled, -kFarthest, kFarthest);
  const bool blends = fetch == Fetch::gather || texture.filters != 0;
  if (blends) place = std::floor((place - 0.5) * kWeightSteps + 0.5) / kWeightSteps;
  const s64 first = s64(std::floor(place)) + offset;
  const AddressMode mode = texture.modes[axis];
  return {{within(first, size, mode), within(first + 1, size, mode)},
          blends ? place - std::floor(place) : 0};
}

// One channel's bits, as a fetch gives them.
u32 converted(const Texture& texture, u32 raw) {
  const u32 bits = 8 * texture.channel_bytes;
  if (texture.format == Format::real) return bits == 16 ? bit_cast<u32>(from_f16(raw)) : raw;
  const bool is_signed = texture.format == Format::signed_;
  const s32 value = is_signed ? s32(raw << (32 - bits)) >> (32 - bits) : s32(raw);
  if (texture.gives_floats == 0) return value;
  const auto most = float((u64{1} << (bits - u32(is_signed))) - 1);
  return bit_cast<u32>(std::max(float(value) / most, -1.0F));
}

struct Texel {
  std::array<u32, kChannels> value{};
  std::array<u32, kChannels> undefined{};  // all of a channel's bits, or none
};

using Spans = PerLane<std::array<Span, kAxes>>;

// Reads one corner of each lane's footprint. Its bits choose between the two texels of each axis.
void read_corner(Run& run, Warp& warp, const Op& op, const Texture& texture, const Spans& spans,
                 u32 corner, Mask lanes, PerLane<Texel>& texels) {
  Transfer transfer(run, warp, op, texture.texel_bytes());
  transfer.is_cached = true;
  PerLane<u64> addresses{};
  Mask inside = 0;
  for_lanes(lanes, [&](u32 lane) {
    auto index = [&](u32 axis) { return spans[lane][axis].index[corner >> axis & 1]; };
    addresses[lane] = texture.row(index(1), index(2)) + index(0) * texture.texel_bytes();
    if (std::min({index(0), index(1), index(2)}) != kOutside) inside |= bit(lane);
    texels[lane] = {texture.border};
  });
  if (inside == 0) return;
  transfer.locate(addresses, Space::global, inside, texture.texel_bytes());
  transfer.announce(Direction::load);
  const Mask watched = transfer.check_reads();
  for_lanes(inside, [&](u32 lane) {
    std::array<u8, kMostAccessBytes> data{};
    std::array<u8, kMostAccessBytes> undefined{};
    undefined.fill(run.unwritten_bits);
    if ((transfer.found & bit(lane)) != 0) {
      transfer.read(lane, (watched & bit(lane)) != 0, data.data(), undefined.data());
    }
    Texel& texel = texels[lane] = {{0, 0, 0, texture.gives_floats != 0 ? bit_cast<u32>(1.0F) : 1}};
    const u32 mask = ~0U >> (32 - 8 * texture.channel_bytes);
    for (u32 n = 0, at = 0; n < texture.channels; ++n, at += texture.channel_bytes) {
      texel.value[n] = converted(texture, load<u32>(&data[at]) & mask);
      texel.undefined[n] = (load<u32>(&undefined[at]) & mask) != 0 ? ~0U : 0;
    }
  });
}

// The sum of the corners by their weights. One that has no weight is not read.
void blend(Run& run, Warp& warp, const Op& op, const Texture& texture, const Spans& spans,
           Mask lanes, PerLane<Texel>& results) {
  PerLane<std::array<double, kChannels>> sums{};
  PerLane<Texel> texels;
  for (u32 corner = 0; corner < 1U << std::min<u32>(op.immediate, kAxes); ++corner) {
    PerLane<double> weights;
    weights.fill(1);
    for (u32 axis = 0; axis < kAxes; ++axis) {
      const bool is_second = (corner >> axis & 1) != 0;
      for (u32 lane = 0; lane < kLanes; ++lane) {
        weights[lane] *= is_second ? spans[lane][axis].weight : 1 - spans[lane][axis].weight;
      }
    }
    const Mask weighty = lanes & lanes_where([&](u32 lane) { return weights[lane] != 0; });
    if (weighty != 0) read_corner(run, warp, op, texture, spans, corner, weighty, texels);
    for_lanes(weighty, [&](u32 lane) {
      for (u32 n = 0; n < kChannels; ++n) {
        sums[lane][n] += weights[lane] * bit_cast<float>(texels[lane].value[n]);
        results[lane].value[n] = bit_cast<u32>(float(sums[lane][n]));
        results[lane].undefined[n] |= texels[lane].undefined[n];
      }
    });
  }
}

// One channel of the four corners, counter-clockwise from the lower left.
void gather(Run& run, Warp& warp, const Op& op, const Texture& texture, const Spans& spans,
            Mask lanes, PerLane<Texel>& results) {
  constexpr std::array<u32, kChannels> kCorners{0b10, 0b11, 0b01, 0b00};
  PerLane<Texel> texels;
  for (u32 n = 0; n < kChannels; ++n) {
    read_corner(run, warp, op, texture, spans, kCorners[n], lanes, texels);
    for_lanes(lanes, [&](u32 lane) {
      results[lane].value[n] = texels[lane].value[op.table[0] % kChannels];
      results[lane].undefined[n] = texels[lane].undefined[op.table[0] % kChannels];
    });
  }
}

// The sources are the handle, three coordinates and their three offsets. The immediate is the
// number of axes; past those, the third coordinate is a layer. The table has the channel to gather.
void run_fetch(Run& run, Warp& warp, const Op& op, Mask lanes) {
  const auto fetch = Fetch(op.mode);
  PerLane<Texel> results;
  for_objects(run, warp, op, lanes, "texture", [&](const Texture& texture, Mask own) {
    if (texture.is_linear != 0 && fetch != Fetch::by_index) {
      run.note({.code = FaultCode::out_of_bounds,
                .site = op.site,
                .thread = warp.order.thread(lowest(own)),
                .text = "{thread} samples linear memory, which only tex1Dfetch can read"});
    }
    Spans spans;
    for_lanes(own, [&](u32 lane) {
      auto source = [&](u32 n) { return u32(warp.registers.get(op.sources[1 + n], lane)); };
      spans[lane][2].index[0] = std::min(source(2), texture.sizes[2] - 1);
      for (u32 axis = 0; axis < std::min<u32>(op.immediate, kAxes); ++axis) {
        spans[lane][axis] = span_of(texture, axis, fetch, source(axis), s32(source(kAxes + axis)));
      }
    });
    if (fetch == Fetch::gather) {
      gather(run, warp, op, texture, spans, own, results);
    } else if (fetch == Fetch::sample && texture.filters != 0) {
      blend(run, warp, op, texture, spans, own, results);
    } else {
      read_corner(run, warp, op, texture, spans, 0, own, results);
    }
  });
  for_lanes(lanes, [&](u32 lane) {
    for (u32 n = 0; n < kChannels; ++n) {
      warp.registers.set(op.results[n], lane, results[lane].value[n], results[lane].undefined[n]);
    }
  });
}

std::string outside_in_words(const Texture& surface, const std::array<s64, kAxes>& place) {
  auto span = [](s64 at, s64 size) { return std::to_string(at) + " of " + std::to_string(size); };
  std::string words = "out of bounds: {thread} leaves its surface, at byte " +
                      span(place[0], s64{surface.sizes[0]} * surface.texel_bytes());
  if (place[1] != 0 || surface.sizes[1] > 1) words += " in row " + span(place[1], surface.sizes[1]);
  if (place[2] != 0) words += " in layer " + span(place[2], surface.sizes[2]);
  return words;
}

// The sources are the handle and three coordinates, the first in bytes; the immediate is the size
// of the access. The results are its address, whether to make it, and what a load gives if not.
void locate_in_surface(Run& run, Warp& warp, const Op& op, Mask lanes) {
  const auto boundary = Boundary(op.mode);
  for_objects(run, warp, op, lanes, "surface", [&](const Texture& surface, Mask own) {
    const s64 row_bytes = s64{surface.sizes[0]} * surface.texel_bytes();
    const std::array<s64, kAxes> last{row_bytes - u8(op.immediate), surface.sizes[1] - 1,
                                      surface.sizes[2] - 1};
    for_lanes(own, [&](u32 lane) {
      std::array<s64, kAxes> place{};
      bool is_inside = true;
      for (u32 axis = 0; axis < kAxes; ++axis) {
        s64& at = place[axis] = s32(warp.registers.get(op.sources[1 + axis], lane));
        if (boundary == Boundary::clamp) at = std::max<s64>(std::min(at, last[axis]), 0);
        is_inside = is_inside && at >= 0 && at <= last[axis];
      }
      const bool traps = !is_inside && boundary == Boundary::trap;
      if (traps) {
        run.note({.code = FaultCode::out_of_bounds,
                  .site = op.site,
                  .thread = warp.order.thread(lane),
                  .text = outside_in_words(surface, place)});
      }
      warp.registers.set(op.results[0], lane, surface.row(place[1], place[2]) + place[0]);
      warp.registers.set(op.results[1], lane, is_inside ? ~0U : 0);
      warp.registers.set(op.results[2], lane, 0, traps && run.unwritten_bits != 0 ? ~u64{0} : 0);
    });
  });
}

// The immediate is the axis. With a mode, the object is a surface.
void query_size(Run& run, Warp& warp, const Op& op, Mask lanes) {
  const char* kind = op.mode != 0 ? "surface" : "texture";
  for_objects(run, warp, op, lanes, kind, [&](const Texture& object, Mask own) {
    const u32 size = object.sizes[u64(op.immediate) % kAxes];
    for_lanes(own, [&](u32 lane) { warp.registers.set(op.results[0], lane, size); });
  });
}

}  // namespace

std::vector<Operation> texture_operations() {
  return {{.name = "ld.texture",
           .handler = run_fetch,
           .flow = Flow::access,
           .results = kChannels,
           .sources = 1 + 2 * kAxes,
           .is_valid = [](const Op& op) { return op.table.size() == 1; }},
          {.name = "locate_in_surface",
           .handler = locate_in_surface,
           .results = 3,
           .sources = 1 + kAxes},
          {.name = "texture_size", .handler = query_size, .results = 1, .sources = 1}};
}

}  // namespace ptxscope
