// What orders one thread's access before another's. Time is a counter that steps at every block, barrier, meeting of
// a warp, fence and release, so an access is ordered if it is older than the last of those that both took part in.
#pragma once

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "state.h"

namespace emulator::ordering {

uint32_t now = 1, launch_time, block_time, barrier_time;
uint32_t warp_time[32], lane_time[1024][32];  // the last __syncwarp of a whole warp; of each thread with each lane
uint32_t synced_time[32], met_time[32];       // the last one with any mask; that, or a shuffle or a vote
bool has_partial_warps;

// A fence or an atomic, and what of its own block came before it.
struct Event {
  uint32_t thread, time, barrier_time, warp_time;
  bool is_for_all_blocks;

  bool follows(uint32_t other, uint32_t then) const {
    return then < barrier_time || (other / 32 == thread / 32 && then < (other == thread ? time : warp_time));
  }
};
using EventsByBlock = std::unordered_map<uint32_t, std::vector<Event>>;

// An address that an atomic wrote after a fence. Whoever then reads it with an atomic sees what came before the fence.
struct Flag {
  uintptr_t address;
  EventsByBlock releases;
  std::unordered_set<const Flag*> inherited;  // that its writers had read
};

struct Acquisition {
  const Flag* flag;
  uint32_t thread, time;
};

EventsByBlock fences;
std::unordered_map<uintptr_t, Flag> flags;
std::vector<Acquisition> acquisitions;  // by this block, as are the next two
size_t acquisitions_fenced;
std::unordered_set<const Flag*> fenced_flags;

// Returns whether time starts again, so that all records must go.
bool begin_launch() {
  const bool wraps = now > 1u << 31;
  if (wraps) {
    for (auto* times : {warp_time, synced_time, met_time}) std::fill_n(times, 32, 0);
    memset(lane_time, 0, sizeof lane_time), now = 0;
  }
  launch_time = ++now;
  has_partial_warps = false;
  if (!fences.empty()) fences = {}, flags = {};
  return wraps;
}

void begin_block() {
  block_time = barrier_time = ++now;
  acquisitions.clear(), acquisitions_fenced = 0;
  if (!fenced_flags.empty()) fenced_flags = {};
}

void pass_barrier() { barrier_time = ++now; }

// Of all that lanes do together, only __syncwarp orders memory.
void meet(uint32_t warp, uint32_t lanes, bool is_whole, bool orders) {
  met_time[warp] = ++now;
  if (!orders) return;
  synced_time[warp] = now;
  if (is_whole) return void(warp_time[warp] = now);
  has_partial_warps = true;
  uint32_t known[32] = {};
  for (int lane = 0; lane < 32; ++lane) {
    if (!(lanes >> lane & 1)) continue;
    for (int other = 0; other < 32; ++other) known[other] = std::max(known[other], lane_time[32 * warp + lane][other]);
    known[lane] = now;
  }
  for (int lane = 0; lane < 32; ++lane) {
    if (lanes >> lane & 1) memcpy(lane_time[32 * warp + lane], known, sizeof known);
  }
}

Event event(bool is_for_all_blocks) {
  return {thread_number, ++now, barrier_time, synced_time[thread_number / 32], is_for_all_blocks};
}

void fence(bool is_for_all_blocks) {
  fences[block_number].push_back(event(is_for_all_blocks));
  while (acquisitions_fenced < acquisitions.size()) fenced_flags.insert(acquisitions[acquisitions_fenced++].flag);
}

bool has_fenced() { return !fences.empty() && fences.count(block_number); }

__attribute__((noinline)) void use_atomic(uintptr_t address, bool is_write, bool is_shared) {
  if (is_write && has_fenced()) {
    Flag& flag = flags[address];
    flag.address = address;
    flag.releases[block_number].push_back(event(!is_shared));
    flag.inherited.insert(fenced_flags.begin(), fenced_flags.end());
  }
  const auto found = flags.find(address);
  if (found == flags.end()) return;
  const Acquisition* last = acquisitions.empty() ? nullptr : &acquisitions.back();
  const bool is_known = last && last->flag == &found->second && last->thread == thread_number && last->time == now;
  if (!is_known) acquisitions.push_back({&found->second, thread_number, now});
}

// Whether a release of the flag, no later than `until`, covers that thread's access.
bool publishes(const Flag& flag, uint32_t until, uint32_t block, uint32_t thread, uint32_t time, bool ignores_scope) {
  const auto releases = flag.releases.find(block);
  if (releases == flag.releases.end()) return false;
  const bool needs_all_blocks = block != block_number && !ignores_scope;
  const auto first_after = [](const std::vector<Event>& events, uint32_t then) {
    return std::partition_point(events.begin(), events.end(), [=](const Event& one) { return one.time <= then; });
  };
  const std::vector<Event>&own_fences = fences[block], &own_releases = releases->second;
  for (auto fence = first_after(own_fences, time); fence != own_fences.end() && fence->time < until; ++fence) {
    if (!fence->follows(thread, time) || (needs_all_blocks && !fence->is_for_all_blocks)) continue;
    for (auto one = first_after(own_releases, fence->time); one != own_releases.end() && one->time <= until; ++one) {
      if ((one->is_for_all_blocks || block == block_number) && one->follows(fence->thread, fence->time)) return true;
    }
  }
  return false;
}

// The last-block pattern, locks and flags. `atomic_at` is the address of an access that was itself an atomic.
__attribute__((noinline)) bool is_ordered_by_a_flag(uint32_t block, uint32_t thread, uint32_t time, uintptr_t atomic_at,
                                                    bool ignores_scope = false) {
  // A lane may hand on what its atomic saw by a shuffle: the others cannot act on it any sooner.
  const Event present{thread_number, now + 1, barrier_time, met_time[thread_number / 32], false};
  std::vector<const Flag*> left;
  std::unordered_set<const Flag*> seen;  // a flag's latest reading covers the earlier ones
  for (auto one = acquisitions.rbegin(); one != acquisitions.rend() && one->time >= time; ++one) {
    if (!present.follows(one->thread, one->time) || !seen.insert(one->flag).second) continue;
    if (atomic_at - one->flag->address < 8) return true;
    if (publishes(*one->flag, one->time, block, thread, time, ignores_scope)) return true;
    left.insert(left.end(), one->flag->inherited.begin(), one->flag->inherited.end());
  }
  for (seen.clear(); !left.empty();) {
    const Flag* flag = left.back();
    left.pop_back();
    if (!seen.insert(flag).second) continue;
    if (publishes(*flag, now, block, thread, time, ignores_scope)) return true;
    left.insert(left.end(), flag->inherited.begin(), flag->inherited.end());
  }
  return false;
}

// Of an access in the running block: by the program's order, a barrier or a __syncwarp.
inline bool is_ordered_in_the_block(uint32_t thread, uint32_t time) {
  if (time < block_time) return false;
  if (thread == thread_number || time < barrier_time) return true;
  if (thread / 32 != thread_number / 32) return false;
  return time < warp_time[thread / 32] || (has_partial_warps && time < lane_time[thread_number][thread % 32]);
}

}  // namespace emulator::ordering
