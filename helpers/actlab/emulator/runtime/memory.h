// Which memory a thread may touch, and the hooks that see every load and store.
// A checked library is compiled with -fsanitize=thread but never linked with the sanitizer:
// the compiler's calls land here instead.
#pragma once

#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "faults.h"

namespace emulator {
namespace {

struct Range {
  uintptr_t start;
  size_t bytes;

  bool holds(uintptr_t address, size_t size) const { return address >= start && address - start + size <= bytes; }
  uintptr_t distance(uintptr_t address) const {
    return address < start ? start - address : address - std::min(address, start + bytes);
  }
};

struct Region : Range {
  size_t item_bytes;
  std::string name;
  size_t margin;  // owned bytes on both sides, in which a traced access may go ahead
};

constexpr size_t shared_margin = 4096, dynamic_shared_limit = 48 * 1024;
int64_t stuck_after_accesses;  // by one thread: far more than visiting every element would take

std::vector<Region> tensors, allocations, shared;  // `shared` holds what this block has declared
std::vector<Range> ambient;  // the kernel's own constants and arguments
std::vector<AccessRecord> accesses;
alignas(128) char dynamic_shared[shared_margin + dynamic_shared_limit + shared_margin];

// All ones is NaN in every floating type, so memory that nobody wrote shows in the result.
void* poisoned(void* address, size_t bytes) { return memset(address, 0xff, bytes); }

int add_own_library(dl_phdr_info* library, size_t, void* code) {
  std::vector<Range> segments;
  bool found = false;
  for (int h = 0; h < library->dlpi_phnum; ++h) {
    const auto& header = library->dlpi_phdr[h];
    if (header.p_type != PT_LOAD) continue;
    segments.push_back({library->dlpi_addr + header.p_vaddr, header.p_memsz});
    found |= segments.back().holds(uintptr_t(code), 1);
  }
  if (found) ambient.insert(ambient.end(), segments.begin(), segments.end());
  return found;
}

int64_t offset_in(const Region& region, uintptr_t address) { return int64_t(address - region.start); }

std::string describe(const Region& region, uintptr_t address, size_t bytes, bool is_write) {
  const int64_t offset = offset_in(region, address), item = int64_t(region.item_bytes);
  const int64_t first = (offset < 0 ? offset - item + 1 : offset) / item, count = int64_t(bytes) / item;
  const std::string elements = count > 1
      ? "elements " + std::to_string(first) + " to " + std::to_string(first + count - 1)
      : "element " + std::to_string(first);
  return (is_write ? "wrote " : "read ") + elements + " (byte offset " + std::to_string(offset) + ") of " + region.name;
}

__attribute__((noinline)) void record(const Region& region, uintptr_t address, size_t bytes, bool is_write, const void* instruction) {
  if (int64_t(accesses.size()) == settings.access_limit) fail("too-large", "went past the trace's limit");
  const Position& at = emulator_position;
  accesses.push_back({int64_t(launches.size()) - 1,
                      at.block.x + int64_t(at.grid_size.x) * (at.block.y + at.grid_size.y * at.block.z),
                      at.thread.x + at.block_size.x * (at.thread.y + at.block_size.y * at.thread.z),
                      &region - tensors.data(), offset_in(region, address), int64_t(bytes), is_write,
                      int64_t(uintptr_t(instruction))});
}

__attribute__((noinline)) void outside(uintptr_t address, size_t bytes, bool is_write, const void* instruction) {
  const Region* nearest = nullptr;
  for (const auto* regions : {&tensors, &allocations, &shared}) {
    for (const Region& region : *regions) {
      if (!nearest || region.distance(address) < nearest->distance(address)) nearest = &region;
    }
  }
  if (nearest && settings.access_limit && nearest->distance(address) + bytes <= nearest->margin) {
    return record(*nearest, address, bytes, is_write, instruction);
  }
  if (!nearest || nearest->distance(address) > uintptr_t(1) << 35) {
    fail("out-of-bounds", std::string(is_write ? "wrote" : "read") + " an address that is near no tensor " +
                              "(a null or host pointer, or a wild index)", instruction);
  }
  const size_t length = nearest->bytes / nearest->item_bytes;
  fail("out-of-bounds", describe(*nearest, address, bytes, is_write) + ", which has " + std::to_string(length) +
                            (length == 1 ? " element" : " elements"), instruction);
}

__attribute__((noinline)) void misaligned(const Region& region, uintptr_t address, size_t bytes, bool is_write,
                                          const void* instruction) {
  fail("misaligned", describe(region, address, bytes, is_write) + " as one " + std::to_string(bytes) +
                         "-byte access, at an address that is not a multiple of " + std::to_string(bytes), instruction);
}

__attribute__((noinline)) void stuck(const void* instruction) {
  fail("hang", "is stuck in a loop that does not end", instruction);
}

void access(const void* pointer, size_t bytes, size_t alignment, bool is_write, const void* instruction) {
  const uintptr_t address = uintptr_t(pointer);
  if (!running || !settings.checked || address - uintptr_t(thread_stack) < stack_bytes) return;
  ++steps;
  if (++accesses_of_thread > stuck_after_accesses) stuck(instruction);
  if (ambient.front().holds(address, bytes)) return;
  for (const auto* regions : {&tensors, &shared, &allocations}) {
    for (const Region& region : *regions) {
      if (!region.holds(address, bytes)) continue;
      if (address & (alignment - 1)) misaligned(region, address, bytes, is_write, instruction);
      if (settings.access_limit && regions == &tensors) record(region, address, bytes, is_write, instruction);
      return;
    }
  }
  for (const Range& range : ambient) {
    if (range.holds(address, bytes)) return;
  }
  outside(address, bytes, is_write, instruction);
}

}  // namespace

void begin_launch(const Launch& launch) {
  if (!settings.checked) return;
  ambient = {{uintptr_t(launch.closure), launch.closure_bytes},
             {uintptr_t(&emulator_position), sizeof emulator_position}};
  stuck_after_accesses = 1 << 24;
  for (const Region& tensor : tensors) stuck_after_accesses += 16 * int64_t(tensor.bytes / tensor.item_bytes);
  dl_iterate_phdr(add_own_library, reinterpret_cast<void*>(launch.run_thread));
}

void begin_block() {
  shared.clear();
  if (const size_t bytes = running->shared_bytes) poisoned(dynamic_shared + shared_margin, bytes);
  shared.push_back({{uintptr_t(emulator_dynamic_shared()), running->shared_bytes}, 1, "extern __shared__", 0});
}

}  // namespace emulator

using namespace emulator;

void* emulator_shared(void** slot, size_t bytes, size_t item_bytes, const char* name) {
  if (!*slot) *slot = static_cast<char*>(aligned_alloc(128, (bytes / 128 + 1) * 128 + 2 * shared_margin)) + shared_margin;
  const Region region{{uintptr_t(*slot), bytes}, item_bytes, {}, 0};
  if (!running) return allocations.push_back(region), allocations.back().name = name, *slot;  // at file scope
  for (const Region& declared : shared) {
    if (declared.start == region.start) return *slot;
  }
  shared.push_back(region);
  shared.back().name = name;
  return poisoned(*slot, bytes);
}

void* emulator_dynamic_shared() { return dynamic_shared + shared_margin; }

void* emulator_malloc(size_t bytes) {
  void* address = aligned_alloc(256, (bytes / 256 + 1) * 256);
  if (address) allocations.push_back({{uintptr_t(poisoned(address, bytes)), bytes}, 1, "memory from cudaMalloc", 0});
  return address;
}

void emulator_free(void* address) {
  const auto is_it = [&](const Region& region) { return region.start == uintptr_t(address); };
  const auto found = std::find_if(allocations.begin(), allocations.end(), is_it);
  if (found != allocations.end()) allocations.erase(found), free(address);
}

EMULATOR_API void emulator_forget_tensors() { tensors.clear(), accesses.clear(); }

EMULATOR_API void emulator_add_tensor(uintptr_t start, size_t bytes, size_t item_bytes, size_t margin, const char* name) {
  tensors.push_back({{start, bytes}, item_bytes, name, margin});
}

EMULATOR_API const AccessRecord* emulator_accesses(int64_t* count) {
  return *count = int64_t(accesses.size()), accesses.data();
}

#define CALLER __builtin_return_address(0)
#define HOOKS(bytes)                                                                                \
  EMULATOR_API void __tsan_read##bytes(void* p) { access(p, bytes, bytes, false, CALLER); }         \
  EMULATOR_API void __tsan_write##bytes(void* p) { access(p, bytes, bytes, true, CALLER); }         \
  EMULATOR_API void __tsan_unaligned_read##bytes(void* p) { access(p, bytes, 1, false, CALLER); }   \
  EMULATOR_API void __tsan_unaligned_write##bytes(void* p) { access(p, bytes, 1, true, CALLER); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
EMULATOR_API void __tsan_read_range(void* p, size_t bytes) { access(p, bytes, 1, false, CALLER); }
EMULATOR_API void __tsan_write_range(void* p, size_t bytes) { access(p, bytes, 1, true, CALLER); }

// Clang copies a struct with one of these, and so loses its alignment.
#define COPY_HOOK(name)                                                \
  EMULATOR_API void* name(void* to, const void* from, size_t bytes) {  \
    access(from, bytes, 1, false, CALLER);                             \
    access(to, bytes, 1, true, CALLER);                                \
    return memmove(to, from, bytes);                                   \
  }
COPY_HOOK(__wrap_memcpy) COPY_HOOK(__tsan_memcpy) COPY_HOOK(__tsan_memmove)

EMULATOR_API void* __tsan_memset(void* to, int byte, size_t bytes) {
  access(to, bytes, 1, true, CALLER);
  return memset(to, byte, bytes);
}
