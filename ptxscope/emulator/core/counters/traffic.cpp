#include "counters/traffic.h"

#include <algorithm>
#include <numeric>

namespace ptxscope {
namespace {

constexpr u32 kBanks = 32;
constexpr u32 kBankBytes = 4;
constexpr u32 kWidestBytes = 16;
constexpr u32 kRememberedPatterns = 512;

// A request's offsets, moved so that the first lies in the first 16 bytes. That changes no count.
struct Pattern {
  PerLane<u32> offset;
  Mask lanes = 0;
  u32 bytes = 0;
  Direction direction = Direction::load;

  bool operator==(const Pattern& other) const {
    Words apart{};
    for (u32 n = 0; n < kEights; ++n)
      apart |= eight_at(offset.data(), n) ^ eight_at(other.offset.data(), n);
    return !any_bit(apart) && lanes == other.lanes && bytes == other.bytes &&
           direction == other.direction;
  }
};

struct BankConflicts {
  std::array<u32, kWidths> wavefronts{}, ideal{};
  u32 addresses = 0;
  u32 most_at_one = 0;  // lanes at one address
};

// Calls `visit` with the first lane of each distinct key, and all the lanes that have it. Scattered
// keys are mostly unique, which a small filter shows without a search.
template <class Visit>
void for_distinct(Mask lanes, const PerLane<u32>& keys, Visit visit) {
  std::array<u8, 512> seen{};
  auto filter = [&](u32 lane) -> u8& { return seen[keys[lane] * 0x9e3779b1 >> 23]; };
  for_lanes(lanes, [&](u32 lane) { ++filter(lane); });
  while (lanes != 0) {
    const u32 lane = lowest(lanes);
    if (filter(lane) == 1) {
      visit(lane, bit(lane));
      lanes &= lanes - 1;
      continue;
    }
    const Mask alike =
        lanes & lanes_of([&](u32 n) { return eight_at(keys.data(), n) == keys[lane]; });
    visit(lane, alike);
    lanes &= ~alike;
  }
}

// Whether each lane reads what the lane at this distance does, or that lane is idle.
bool reads_in_pairs(const Pattern& pattern, u32 width, u32 distance) {
  for (Mask left = pattern.lanes; left != 0; left &= left - 1) {
    const u32 lane = lowest(left);
    const u32 other = lane ^ distance;
    if ((pattern.lanes & bit(other)) != 0 &&
        (pattern.offset[lane] ^ pattern.offset[other]) >= width)
      return false;
  }
  return true;
}

// The wavefronts that it takes, and would take with no conflict. A wavefront has 128 bytes, so
// wide accesses go by half and quarter warps; lanes that load in pairs go twice as many at once.
std::pair<u32, u32> wavefronts_of(const Pattern& pattern, u32 width) {
  const u32 columns = kBanks * kBankBytes / width;
  const bool is_paired = pattern.direction == Direction::load && width > kBankBytes &&
                         (reads_in_pairs(pattern, width, 1) || reads_in_pairs(pattern, width, 2));
  const u32 together = is_paired ? 2 * columns : columns;
  PerLane<u32> words;
  for (u32 lane = 0; lane < kLanes; ++lane) words[lane] = pattern.offset[lane] >> lowest(width);
  PerLane<u8> deepest{};  // by the first lane of those that go together
  std::array<u8, kLanes> depths{};
  for_distinct(pattern.lanes, words, [&](u32 first, Mask alike) {
    while (alike != 0) {
      const u32 group = lowest(alike) & -together;
      const u8 depth = ++depths[group + (words[first] & (columns - 1))];
      deepest[group] = std::max(deepest[group], depth);
      alike &= ~(kAllLanes >> (kLanes - together) << group);
    }
  });
  return {std::accumulate(deepest.begin(), deepest.end(), 0U),
          kLanes - std::count(deepest.begin(), deepest.end(), 0)};
}

BankConflicts work_out(const Pattern& pattern) {
  BankConflicts found;
  const std::array<u32, kWidths> least{kBankBytes, 2 * kBankBytes, kWidestBytes};
  for (u32 n = 0; n < kWidths; ++n) {
    const u32 whole = 1U << highest(2 * pattern.bytes - 1);  // a copy may be cut short
    const bool is_as_before = n != 0 && whole >= least[n];
    std::tie(found.wavefronts[n], found.ideal[n]) =
        is_as_before ? std::pair(found.wavefronts[0], found.ideal[0])
                     : wavefronts_of(pattern, std::max(whole, least[n]));
  }
  for_distinct(pattern.lanes, pattern.offset, [&](u32 /*first*/, Mask alike) {
    ++found.addresses;
    found.most_at_one = std::max(found.most_at_one, count(alike));
  });
  return found;
}

// A kernel has few patterns, and repeats them.
const BankConflicts& conflicts_of(Direction direction, Mask lanes, const PerLane<u32>& offset,
                                  u32 bytes) {
  thread_local std::vector<std::pair<Pattern, BankConflicts>> remembered(kRememberedPatterns);
  Pattern pattern;
  pattern.lanes = lanes;
  pattern.bytes = bytes;
  pattern.direction = direction;
  const u32 origin = offset[lowest(lanes)] & -std::max(kWidestBytes, bytes & -bytes);
  Words digests{};
#pragma GCC unroll 4
  for (u32 n = 0; n < kEights; ++n) {
    const Words own = (eight_at(offset.data(), n) - origin) & chosen(lanes, n);
    put_eight(pattern.offset.data(), n, own);
    digests = digests * 5 + own;
  }
  constexpr u64 kMixer = 0x9e3779b97f4a7c15;
  const auto parts = Longs(digests) * Longs{1, 3, 7, 11};
  const u64 digest =
      parts[0] + parts[1] + parts[2] + parts[3] + (u64{lanes} << 8 | bytes << 2 | u32(direction));
  auto& [known, conflicts] =
      remembered[(digest ^ digest >> 29) * kMixer >> 32 & (kRememberedPatterns - 1)];
  if (!(known == pattern)) {
    known = pattern;
    conflicts = work_out(pattern);
  }
  return conflicts;
}

template <class Address>
void add_request(Requests& row, const BankConflicts& conflicts, Mask lanes,
                 const PerLane<Address>& address, u32 excess) {
  ++row.requests;
  row.lanes += count(lanes);
  row.addresses += conflicts.addresses;
  row.turns += conflicts.most_at_one;
  for (u32 n = 0; n < kWidths; ++n) {
    row.wavefronts[n] += conflicts.wavefronts[n];
    row.ideal_wavefronts[n] += conflicts.ideal[n];
  }
  if (row.worst_lanes != 0 && excess <= row.worst_excess) return;
  row.worst_excess = excess;
  row.worst_lanes = lanes;
  std::copy(address.begin(), address.end(), row.worst_addresses.begin());
}

u64 units(u64 bytes, u64 unit) { return (bytes + unit - 1) / unit; }

}  // namespace

Requests& Traffic::row(u32 site, bool is_shared) {
  u32& place = rows_[2 * site + u32(is_shared)];
  if (place == 0) {
    requests.push_back({.site = site, .is_shared = u64(is_shared)});
    place = requests.size();
  }
  return requests[place - 1];
}

Requests& Traffic::row(Requester by, bool is_shared) {
  Requests& own = row(by.site, is_shared);
  own.warps = count(warps_[2 * by.site + u32(is_shared)] |= bit(by.warp % kLanes));
  return own;
}

Line& Traffic::line_at(u64 address) {
  const auto [entry, is_new] = places_.try_emplace(address, lines.size());
  if (is_new) {
    lines.push_back({.address = address});
    fetches_.emplace_back();
  }
  return lines[entry->second];
}

// Atomics go past L1. Stores go through to L2, and stay in L1 too.
u32 Traffic::misses(u64 address, u32 sectors, Direction direction) {
  if (cached_lines_ == 0) return count(sectors);
  Line& line = line_at(address);
  if (direction != Direction::store) line.read |= sectors & ~line.written;
  if (direction != Direction::load) line.written |= sectors;
  if (direction == Direction::atomic) return count(sectors);
  if (line.arrival == 0 || arrivals_ - line.arrival >= cached_lines_) {
    line.arrival = ++arrivals_;
    line.cached = 0;
  }
  const u32 missing = direction == Direction::store ? sectors : sectors & ~line.cached;
  line.cached |= sectors;
  return count(missing);
}

// Warps that run one after another here run together on a GPU, so they all wait for one's miss.
bool Traffic::waits(Requester by, u64 address, u32 sectors, bool has_missed) {
  if (cached_lines_ == 0) return has_missed;
  Fetch& fetch = fetches_[places_[address]];
  bool is_first = false;
  for_lanes(sectors, [&](u32 sector) {
    if (has_missed) fetch.sites[sector] = by.site;
    const bool is_new = (fetch.warps[sector] & bit(by.warp % kLanes)) == 0;
    is_first = is_first || (is_new && fetch.sites[sector] == by.site);
    fetch.warps[sector] |= bit(by.warp % kLanes);
  });
  return has_missed || is_first;
}

void Traffic::add_writes(Requests& own, Direction direction, Mask lanes,
                         const PerLane<u64>& address, u32 bytes) {
  auto line_of = [&](u32 lane) { return address[lane] & -u64{kLineBytes}; };
  for_alike(lanes, line_of, [&](u64 start, Mask on_line) {
    std::array<u32, kLineBytes / kSectorBytes> written{};  // a bit for each byte
    std::array<u32, kLineBytes / kSectorBytes> turns{};
    Line& line = line_at(start);
    auto offset_of = [&](u32 lane) { return u32(address[lane] % kLineBytes); };
    for_alike(on_line, offset_of, [&](u32 offset, Mask alike) {
      const u32 sector = offset / kSectorBytes;
      written[sector] |= u32(((u64{1} << bytes) - 1) << offset % kSectorBytes);
      turns[sector] = std::max(turns[sector], count(alike));
      line.written_words |= ((u64{1} << units(bytes, kBankBytes)) - 1) << offset / kBankBytes;
    });
    if (direction == Direction::atomic) {
      line.address_turns += *std::max_element(turns.begin(), turns.end());
      line.sector_turns += std::accumulate(turns.begin(), turns.end(), 0U);
      return;
    }
    own.partial_sectors += std::count_if(written.begin(), written.end(),
                                         [](u32 bits) { return bits != 0 && bits != ~0U; });
  });
}

void Traffic::on_shared(Requester by, Direction direction, Mask lanes, const PerLane<u32>& offset,
                        u32 bytes) {
  const BankConflicts& conflicts = conflicts_of(direction, lanes, offset, bytes);
  add_request(row(by, true), conflicts, lanes, offset,
              conflicts.wavefronts[0] - conflicts.ideal[0]);
}

void Traffic::on_global(Requester by, Direction direction, Mask lanes, const PerLane<u64>& address,
                        u32 bytes) {
  PerLane<u32> low;
  std::copy(address.begin(), address.end(), low.begin());
  const BankConflicts& conflicts = conflicts_of(direction, lanes, low, bytes);
  // A key is a line's number, with the bits that do not fit stirred in.
  PerLane<u32> keys;
  PerLane<u32> own_sectors;
  for (u32 lane = 0; lane < kLanes; ++lane) {
    keys[lane] = u32(address[lane] / kLineBytes) + u32(address[lane] >> 39) * 0x9e3779b1;
    own_sectors[lane] = 1U << low[lane] % kLineBytes / kSectorBytes;
  }
  PerLane<u64> starts;
  PerLane<u32> sectors;
  u32 touched = 0;
  for_distinct(lanes, keys, [&](u32 first, Mask alike) {
    u32 all = 0;
    for_lanes(alike, [&](u32 lane) { all |= own_sectors[lane]; });
    starts[touched] = address[first] & -u64{kLineBytes};
    sectors[touched++] = all;
  });
  Requests& own = row(by, false);
  bool has_waited = false;
  u32 total = 0;
  for (u32 n = 0; n < touched; ++n) {
    const u32 missed = misses(starts[n], sectors[n], direction);
    total += count(sectors[n]);
    own.misses += missed;
    own.missed_lines += u32(missed != 0);
    has_waited = waits(by, starts[n], sectors[n], missed != 0) || has_waited;
  }
  own.missed_requests += u32(has_waited);
  if (direction != Direction::load && cached_lines_ != 0) {
    add_writes(own, direction, lanes, address, bytes);
  }
  const u32 ideal = std::min<u32>(units(u64{conflicts.addresses} * bytes, kSectorBytes), total);
  own.lines += touched;
  own.sectors += total;
  own.ideal_sectors += ideal;
  add_request(own, conflicts, lanes, address, total - ideal);
}

void Traffic::on_shared_bulk(u32 site, u64 bytes) {
  Requests& own = row(site, true);
  for (u32 n = 0; n < kWidths; ++n) {
    own.wavefronts[n] += units(bytes, kLineBytes);
    own.ideal_wavefronts[n] += units(bytes, kLineBytes);
  }
}

void Traffic::on_global_bulk(u32 site, Direction direction, u64 address, u64 bytes) {
  Requests& own = row(site, false);
  own.missed_lines += units(address + bytes, kLineBytes) - address / kLineBytes;
  own.worst_addresses[0] = address;  // so that its buffer is known
  for (u64 sector = address / kSectorBytes; sector < units(address + bytes, kSectorBytes);
       ++sector) {
    ++own.sectors;
    ++own.ideal_sectors;
    ++own.misses;
    if (cached_lines_ == 0) continue;
    Line& line = line_at(sector * kSectorBytes & -u64{kLineBytes});
    const u32 own_bit = bit(sector % (kLineBytes / kSectorBytes));
    line.read |= direction != Direction::store ? own_bit : 0;
    if (direction == Direction::load) continue;
    constexpr u32 kWords = kSectorBytes / kBankBytes;
    line.written |= own_bit;
    line.written_words |= u64{bit(kWords) - 1} << kWords * lowest(own_bit);
    line.sector_turns += u32(direction == Direction::atomic);
  }
}

}  // namespace ptxscope
