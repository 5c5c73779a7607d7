// Finds races: two threads touch one address, one of them writes, and nothing orders them.
// Each address remembers its last write and two reads.
#pragma once

#include <sys/mman.h>

#include <cstring>

#include "faults.h"
#include "ordering.h"
#include "regions.h"

namespace emulator::races {

using namespace ordering;

// A volatile write is as a plain one, unless it follows a fence or meets a loop that waits for it.
enum class Way : uint8_t { plain, volatile_write, atomic, compare_and_swap, polled };

inline bool is_atomic(Way way) { return way >= Way::atomic; }

struct Record {
  uint32_t time, block;
  int32_t instruction;  // counted from the kernel's entry
  uint16_t thread;
  uint8_t bytes;  // of the cell, one bit each
  uint8_t manner;  // the next three. With bit-fields GCC would build each record in memory, and stall on reading it

  Way way() const { return Way(manner >> 2); }
  bool is_for_its_block() const { return manner & 2; }  // an atomic such as atomicAdd_block
  bool is_update() const { return manner & 1; }         // a write to what the thread has only just read
};

struct Cell {
  uint32_t tag, latest;
  Record write, reads[2];
};

// Zeros that take memory only where they are touched.
template <class T>
T* untouched(size_t count) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* pages = mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, flags, -1, 0);
  if (pages == MAP_FAILED) throw std::runtime_error("no memory is left for the emulator's record of accesses");
  return static_cast<T*>(pages);
}

// Direct-mapped. A launch that touches more than this forgets its oldest addresses, and its record says so.
constexpr uint64_t global_cells = 1 << 22, shared_cells = 1 << 17;
Cell* cells;

// 16 bytes of global memory. While a single vector access is all that has touched them, it stands for their cells.
struct Group {
  uint32_t tag, latest;
  bool is_whole, was_written;
  Record access;
};
constexpr uint64_t group_count = global_cells;
Group* groups;

uint64_t next_global_cell, next_shared_cell;
bool is_for_its_block;  // of the accesses that come next

// A write that may race. If it turns out to leave the memory as it was, it is no fault.
struct Span {
  uintptr_t address;
  size_t bytes;
};

struct Suspect {
  Region region;
  uintptr_t address;
  size_t bytes;
  uint32_t before;
  const void* instruction;
  Record other;
  bool other_wrote;
  const char* between;
  Span named;
};
std::vector<Suspect> suspects;

// Untyped memory most often holds floats or halves.
unsigned cell_shift(const Region& region) { return region.item_bytes >= 4 ? 2 : region.item_bytes == 1 ? 0 : 1; }

void give_cells(Region& region) {
  uint64_t& next = region.is_shared ? next_shared_cell : next_global_cell;
  region.first_cell = next, region.grouping = Grouping::undecided;
  next += (region.bytes >> cell_shift(region)) + 1;
}

void begin_launch() {
  if (!cells) cells = untouched<Cell>(global_cells + shared_cells), groups = untouched<Group>(group_count);
  if (ordering::begin_launch()) {
    madvise(cells, (global_cells + shared_cells) * sizeof(Cell), MADV_DONTNEED);
    madvise(groups, group_count * sizeof(Group), MADV_DONTNEED);
  }
  next_global_cell = 0;
}

void begin_block() { ordering::begin_block(), next_shared_cell = 0; }

inline bool is_out_of_scope(const Record& earlier, bool is_for_its_block) {
  return (earlier.is_for_its_block() || is_for_its_block) && earlier.block != block_number;
}

// Of two accesses that no barrier orders.
inline bool conflicts(const Record& earlier, const Record& access, uintptr_t address) {
  if (!(earlier.bytes & access.bytes)) return false;
  const Way a = earlier.way(), b = access.way(), weaker = std::min(a, b), stronger = std::max(a, b);
  if ((is_atomic(weaker) && !is_out_of_scope(earlier, access.is_for_its_block())) || (weaker == Way::volatile_write && stronger == Way::polled)) return false;
  return acquisitions.empty() ||
         !is_ordered_by_a_flag(earlier.block, earlier.thread, earlier.time, is_atomic(a) ? address : 0);
}

const char* what_lies_between(const Record& other, bool both_update) {
  if (both_update) return "Each reads it and then writes it, which only an atomic such as atomicAdd does in one step";
  if (other.time < block_time) {
    return is_ordered_by_a_flag(other.block, other.thread, other.time, 0, true)
               ? "The fence between the two is __threadfence_block(), which orders only within its block"
           : launches.back().uses_atomics && fences.empty()
               ? "Nothing orders one block after the other: an atomic does so only after a __threadfence()"
               : "Nothing orders one block after the other";
  }
  return other.thread / 32 == thread_number / 32 && other.time < met_time[thread_number / 32] &&
                 other.time >= synced_time[thread_number / 32]
             ? "Only a shuffle or a vote lies between the two. Unlike __syncwarp(), those order no memory"
             : "No __syncthreads() lies between the two";
}

const char* entry() { return reinterpret_cast<const char*>(running->run_thread); }

// The block runs on to its next barrier, since a thread that skips that one is the deeper fault.
__attribute__((noinline)) void report(const Suspect& access, bool is_write) {
  if (postponed.kind) return;
  const Record& other = access.other;
  postponed = failure_of("race",
                         describe(access.region, access.named.address, access.named.bytes, is_write) + ", which block " +
                             coordinates(other.block, running->grid_size) + ", thread " +
                             coordinates(other.thread, running->block_size) +
                             (access.other_wrote ? " wrote" : " read") + ": they race. " + access.between + ".",
                         access.instruction, entry() + other.instruction);
}

// Called when a thread ends or waits, by which time its writes have happened.
__attribute__((noinline)) void judge_suspects() {
  for (const Suspect& suspect : suspects) {
    if (memcmp(&suspect.before, reinterpret_cast<void*>(suspect.address), suspect.bytes)) report(suspect, true);
  }
  suspects.clear();
}

__attribute__((noinline)) void suspect(const Region& region, uintptr_t address, size_t bytes, bool is_write,
                                       const void* instruction, const Record& other, bool other_wrote,
                                       bool both_update, Span whole) {
  if (postponed.kind) return;
  const char* between = is_out_of_scope(other, is_for_its_block) ? "An atomic that ends in _block is atomic only within its block"
                        : is_write && other_wrote                ? "Both write it, and not the same value"
                                                                 : what_lies_between(other, both_update);
  const Span named = region.item_bytes ? Span{address, bytes} : whole;  // of an unknown type, a cell may be half an element
  Suspect access{region, address, bytes, 0, instruction, other, other_wrote, between, named};
  if (!is_write) return report(access, false);
  if (suspects.size() == 1024) judge_suspects();
  memcpy(&access.before, reinterpret_cast<void*>(address), bytes);
  suspects.push_back(std::move(access));
}

// A Record that is passed to a function goes through memory, and the CPU stalls on reading it back whole.
#define IN_THE_HOOK __attribute__((always_inline)) inline

inline uint32_t oldest_in(const Region& region) { return region.is_shared ? block_time : launch_time; }

// `whole` is the access, of which `length` bytes at `offset` are in this cell.
IN_THE_HOOK void touch_again(const Region& region, Cell& cell, size_t offset, size_t length, Span whole, bool is_write,
                             Record access) {
  const uint32_t oldest = oldest_in(region);
  const auto judge = [&](const Record& other, bool other_wrote) __attribute__((always_inline)) {
    // A loop around atomicCAS starts from a plain read, and is right whatever that gives.
    const bool is_retried =
        other_wrote ? !is_write && other.way() == Way::compare_and_swap : access.way() == Way::compare_and_swap;
    if (conflicts(other, access, region.start + offset) &&
        (!is_retried || is_out_of_scope(other, access.is_for_its_block()))) {
      const bool both_update = !is_write && other.is_update() && cell.reads[0].instruction == access.instruction;
      suspect(region, region.start + offset, length, is_write, entry() + access.instruction, other, other_wrote,
              both_update, whole);
    }
  };
  const auto may_race = [&](const Record& other) {
    return other.time >= oldest && !is_ordered_in_the_block(other.thread, other.time);
  };
  if (may_race(cell.write)) judge(cell.write, true);
  if (is_write) {
    for (const Record& read : cell.reads) {
      if (may_race(read)) judge(read, false);
    }
    cell.write = access;
  } else {
    if (cell.write.time >= oldest && cell.write.thread != thread_number) mark_launch(&LaunchRecord::exchanges_values);
    cell.reads[may_race(cell.reads[0])] = access;  // so that two different readers are kept
  }
}

IN_THE_HOOK void touch_cells(const Region& region, size_t start, size_t bytes, bool is_write, Record access) {
  const unsigned shift = cell_shift(region);
  const uint32_t oldest = oldest_in(region);
  for (size_t offset = start, end = offset + bytes, length; offset < end; offset += length) {
    const size_t into_cell = offset & ((1u << shift) - 1);
    length = std::min(end - offset, (size_t(1) << shift) - into_cell);
    access.bytes = ((1u << length) - 1) << into_cell;
    const uint64_t number = region.first_cell + (offset >> shift);
    Cell& cell = region.is_shared ? cells[global_cells + number % shared_cells] : cells[number % global_cells];
    __builtin_prefetch(&cell + 32, true);
    const uint32_t tag = number / shared_cells;  // the low bits chose the cell
    const bool is_fresh = cell.tag != tag || cell.latest < oldest;
    if (cell.tag != tag && cell.latest >= oldest) mark_launch(&LaunchRecord::forgets_accesses);
    cell.tag = tag, cell.latest = now;
    if (is_fresh) {
      cell.write.time = cell.reads[0].time = cell.reads[1].time = 0;
      (is_write ? cell.write : cell.reads[0]) = access;
      continue;
    }
    touch_again(region, cell, offset, length, {region.start + start, bytes}, is_write, access);
  }
}

inline void touch(Region& region, uintptr_t address, size_t bytes, bool is_write, Way way, const void* instruction) {
  static uintptr_t last_read;
  const int32_t place = int32_t(static_cast<const char*>(instruction) - entry());
  const bool is_update = is_write && last_read == address;
  const uint8_t manner = uint8_t(way) << 2 | is_for_its_block << 1 | is_update;
  const Record access{now, block_number, place, uint16_t(thread_number), 0, manner};
  last_read = is_write ? 0 : address;
  const size_t start = address - region.start;
  // A launch that starts on a tensor with single elements most likely goes on so, and groups would only cost time.
  if (region.grouping == Grouping::undecided)
    region.grouping = bytes == 16 && !region.is_shared ? Grouping::on : Grouping::off;
  for (size_t offset = start / 16 * 16; region.grouping == Grouping::on && offset < start + bytes; offset += 16) {
    const uint64_t number = region.first_cell + offset / 16;
    Group& group = groups[number % group_count];
    __builtin_prefetch(&group + 64, true);
    const uint32_t tag = number / group_count;
    const bool is_fresh = group.tag != tag || group.latest < launch_time;
    if (group.tag != tag && group.latest >= launch_time) mark_launch(&LaunchRecord::forgets_accesses);
    if (is_fresh && bytes == 16 && start % 16 == 0) {
      return void(group = {tag, now, true, is_write, access});
    }
    if (!is_fresh && group.is_whole) touch_cells(region, offset, 16, group.was_written, group.access);
    group.tag = tag, group.latest = now, group.is_whole = false;
  }
  touch_cells(region, start, bytes, is_write, access);
  if (is_atomic(way) && !fences.empty()) use_atomic(address, is_write, region.is_shared);
}

}  // namespace emulator::races
