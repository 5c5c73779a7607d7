// Which memory a thread may touch.
#pragma once

#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "allocations.h"
#include "casts.h"
#include "progress.h"
#include "races.h"
#include "recording.h"
#include "retry.h"

namespace emulator {
namespace {

constexpr size_t usual_shared_limit = 48 * 1024;
int64_t stuck_after_accesses;  // by one thread: far more than visiting every element would take

std::vector<Region> tensors, shared;  // `shared` holds what this block has declared
std::vector<Range> ambient;  // the kernel's own constants, arguments and __device__ variables
Region variables;            // the part of those that it has written to, if any
size_t shared_bytes_of_block;
races::Way way;              // of the accesses that come next
char* const dynamic_shared = reserve(most_shared_on_request);
std::vector<uintptr_t> host_variables;  // of a program's, those that this launch was given the address of

size_t shared_limit_of(const Launch& launch) {
  const bool has_asked = launch.shared_bytes <= launch.most_shared_bytes && launch.shared_bytes;
  return has_asked ? most_shared_on_request : usual_shared_limit;
}

// Another NaN than that of other fresh memory, which arithmetic hands on, so that failure.py can tell where it came from.
void* poisoned_shared(void* address, size_t bytes) {
  poisoned(address, bytes);
  for (size_t offset = 0; offset < bytes; offset += 4) static_cast<unsigned char*>(address)[offset] = 0xfe;
  return address;
}

std::vector<Range> own_library;  // of the last launch. None is ever unloaded

int find_own_library(dl_phdr_info* library, size_t, void* code) {
  std::vector<Range> segments;
  bool found = false;
  for (int h = 0; h < library->dlpi_phnum; ++h) {
    const auto& header = library->dlpi_phdr[h];
    if (header.p_type != PT_LOAD) continue;
    segments.push_back({library->dlpi_addr + header.p_vaddr, header.p_memsz});
    found |= segments.back().holds(uintptr_t(code), 1);
  }
  if (found) own_library = segments;
  return found;
}

// As -ftrivial-auto-var-init=pattern fills an int, an unsigned and an int64_t.
constexpr int64_t unset_indices[] = {int32_t(0xfefefefe), 0xfefefefe, int64_t(0xfefefefefefefefe)};

std::string why_so_far(int64_t index) {
  const bool is_unset = std::count(std::begin(unset_indices), std::end(unset_indices), index);
  return is_unset ? ": the index is a variable that was never given a value" : "";
}

[[noreturn]] void touched_the_hosts(bool is_write, const void* instruction) {
  fail("device", std::string(is_write ? "wrote" : "read") + " the CPU's memory. A kernel needs memory from cudaMalloc or " +
                     "cudaMallocManaged.", instruction);
}

bool is_mapped(uintptr_t address) {
  unsigned char is_resident;
  return !mincore(reinterpret_cast<void*>(address & -uintptr_t(getpagesize())), 1, &is_resident);
}

__attribute__((noinline)) void outside(uintptr_t address, size_t bytes, bool is_write, const void* instruction) {
  if (running && address - uintptr_t(thread_stack) < stack_bytes + 4096) {
    fail("out-of-bounds", "ran far past the end of a local array", instruction);
  }
  const std::string verb = is_write ? "wrote" : "read";
  for (const Region& region : released) {
    if (region.holds(address, 1)) fail_anywhere("out-of-bounds", verb + " " + region.name + " after it was freed", instruction);
  }
  if (is_program() && address < 1 << 24) fail_anywhere("out-of-bounds", verb + " through a null pointer", instruction);
  if (is_program() && running && !all_reserved.holds(address, 1) && is_mapped(address)) {
    if (!allocation_at(address - 1)) touched_the_hosts(is_write, instruction);
  }
  Region* nearest = nullptr;
  for (auto* regions : {&tensors, &allocations, &shared}) {
    for (Region& region : *regions) {
      if (region.is_shared && region.distance(address) > 1 << 16) continue;  // a wild index lands anywhere
      if (region.is_declared && region.distance(address) > 0) continue;
      if (!nearest || region.distance(address) < nearest->distance(address)) nearest = &region;
    }
  }
  const bool is_traced = running && settings.access_limit && !sampling::is_on();
  if (is_traced && nearest && nearest->distance(address) + bytes <= nearest->margin) {
    return recording::note(*nearest, nearest - tensors.data(), address, bytes, is_write, instruction, bytes);
  }
  for (const Region& region : tensors) {
    for (const int64_t index : unset_indices) {
      if (address != region.start + uintptr_t(index) * region.item_bytes) continue;
      fail_anywhere("out-of-bounds", verb + " far outside " + region.name + why_so_far(index), instruction);
    }
  }
  if (!nearest || nearest->distance(address) > uintptr_t(1) << 35) {
    fail_anywhere("out-of-bounds", verb + " an address that is near no " + (is_program() ? "allocation" : "tensor") +
                                       " (a null or host pointer, or a wild index)", instruction);
  }
  const bool is_dynamic = running && nearest == &shared.front();
  const char* cure = is_dynamic ? ": the launch gives its size in bytes, after the grid and the block" : "";
  fail_anywhere("out-of-bounds",
                describe(*nearest, address, bytes, is_write) + ", which has " + length_of(*nearest) + cure,
                instruction);
}

__attribute__((noinline)) void misaligned(const Region& region, uintptr_t address, size_t bytes, bool is_write,
                                          const void* instruction) {
  fail("misaligned", describe(region, address, bytes, is_write) + " as one " + std::to_string(bytes) +
                         "-byte access, at an address that is not a multiple of " + std::to_string(bytes), instruction);
}

// A member of a float4 is read alone here, and on a GPU together with the others.
void misaligned_vector(uintptr_t address, size_t bytes, const void* instruction) {
  for (const auto* regions : {&tensors, &shared, &allocations}) {
    for (const Region& region : *regions) {
      if (!region.holds(address, 1)) continue;
      const std::string size = std::to_string(bytes);
      fail("misaligned", "took " + place_in(region, address, bytes) + " for one " + size +
                             "-byte vector, at an address that is not a multiple of " + size, instruction);
    }
  }
}

// The gaps of one half of a matrix are the other half. A vector may be read across a gap, and never written.
__attribute__((noinline)) Region& across_a_gap(Region& view, uintptr_t address, size_t bytes, bool is_write,
                                               const void* instruction) {
  if (!view.has_gap_at(address, bytes)) return view;
  const auto owner_of = [](uintptr_t first, size_t size) {
    return std::find_if(tensors.begin(), tensors.end(),
                        [&](const Region& one) { return one.holds(first, size) && !one.has_gap_at(first, size); });
  };
  if (const auto owner = owner_of(address, bytes); owner != tensors.end()) return *owner;
  for (uintptr_t first = address; is_write && first < address + bytes; first += view.item_bytes) {
    if (owner_of(first, 1) != tensors.end()) continue;
    fail("out-of-bounds", "wrote at byte offset " + std::to_string(offset_in(view, first)) + " of " + view.name +
                              ", which is a view with a gap there: that memory belongs to another tensor", instruction);
  }
  return view;
}

Region* first_holding(std::vector<Region>& regions, uintptr_t address, size_t bytes) {
  for (Region& region : regions) {
    if (region.holds(address, bytes)) return &region;
  }
  return nullptr;
}

// Nothing can be thrown through a hook, and here the memory is there, so the host code goes on.
__attribute__((noinline)) void host_access(uintptr_t address, size_t bytes, bool is_write, const void* instruction) {
  const auto judge = [&](const Region& region) {
    const auto refuse = [&](const char* kind, const std::string& why) {
      note_unthrown_fault(kind, "the host code " + describe(region, address, bytes, is_write) + why, instruction);
    };
    if (region.space == MemorySpace::gpu) {
      const char* on_a_gpu = region.is_declared ? "this touches a copy that no kernel sees."
                             : is_program()     ? "this crashes the program."
                                                : "this crashes Python.";
      refuse("device", ", which is in the GPU's memory. Only a kernel can touch that: on a GPU " + std::string(on_a_gpu));
    } else if (is_not_waited_for(region, address, bytes)) {
      refuse("race", ", which the GPU may still be writing. A launch and an asynchronous copy return at once: wait for " +
                         std::string("them, with cudaDeviceSynchronize()."));
    }
  };
  for (const Region& tensor : tensors) {
    if (tensor.holds(address, bytes) && !fault.kind) judge(tensor);
  }
  if (!all_reserved.holds(address, 1) && !all_declared.holds(address, 1)) return;
  if (const Region* region = allocation_at(address, bytes)) judge(*region);
  else if (is_program() && all_reserved.holds(address, 1)) outside(address, bytes, is_write, instruction);
}

// Only a program has such regions.
__attribute__((noinline)) void look_if_written(Region& region, uintptr_t address, size_t bytes, const void* instruction) {
  if (memcmp(reinterpret_cast<void*>(address), &never_written, 4)) return;
  const std::string what = describe(region, address, bytes, false) + ", which nothing has written. CUDA does not clear " +
                           "new memory: here it holds NaN, or -655371 as an int";
  region.may_be_unwritten = false;
  send_note(failure_of("", what, instruction, nullptr).message, instruction);
}

// Host code may ask is_cuda(), which is always true here, before it copies an argument that kernels only read.
__attribute__((noinline)) void on_the_host(const Region& region, uintptr_t address, size_t bytes, bool is_write,
                                           const void* instruction) {
  if (is_program() && is_write) note_not_waited_for(region, address, bytes);
  if (region.space == MemorySpace::either || (region.space == MemorySpace::host_argument && !is_write)) return;
  fail("device", describe(region, address, bytes, is_write) + ", which is in the CPU's memory. " +
                     "Allocate it on the input's device, as empty_like(x) does.", instruction);
}

// nvcc leaves out an array that is never used, so one counts from its first access.
__attribute__((noinline)) void count_shared(Region& region, const void* instruction) {
  region.is_counted = true;
  if ((shared_bytes_of_block += region.bytes) <= shared_limit_of(*running)) return;
  fail("bad-launch",
       "uses " + region.name + ", which brings its block's shared memory to " + std::to_string(shared_bytes_of_block) +
           " bytes, over " + std::to_string(shared_limit_of(*running)),
       instruction);
}

__attribute__((noinline)) void check(uintptr_t address, size_t bytes, size_t alignment, bool is_write,
                                     const void* instruction) {
  emulator_unsigned_cast = {};
  if (!settings.checked) return;
  if (!running) return host_access(address, bytes, is_write, instruction);
  ++steps;
  if (++accesses_of_thread > stuck_after_accesses) stuck(instruction);
  if (ambient.front().holds(address, bytes)) return;
  polls += races::is_atomic(way) && !is_write;
  Region* found = first_holding(tensors, address, bytes);
  const bool is_tensor = found;
  if (found || (found = first_holding(shared, address, bytes)) || (found = allocation_at(address, bytes))) {
    Region& region = found->dimensions.empty() ? *found : across_a_gap(*found, address, bytes, is_write, instruction);
    last_access = instruction, polls *= way != races::Way::plain;
    if (region.space != MemorySpace::gpu) on_the_host(region, address, bytes, is_write, instruction);
    if (region.is_shared && !region.is_counted) count_shared(region, instruction);
    if (address & (alignment - 1)) misaligned(region, address, bytes, is_write, instruction);
    if (region.may_be_unwritten && !is_write && bytes >= 4) look_if_written(region, address, bytes, instruction);
    if (sampling::is_on() && is_tensor) sampling::touch(address, bytes, is_write);
    if (retry::is_on && is_tensor) retry::touch(address, bytes, is_write, instruction);
    if (recording::is_on()) {
      recording::note(region, is_tensor ? &region - tensors.data() : -1, address, bytes, is_write, instruction, alignment);
    }
    if (sampling::is_on()) return;  // made-up indices may repeat, and a thread cut short misses its barriers
    return races::touch(region, address, bytes, is_write, way, instruction);
  }
  for (const Range& range : ambient) {
    if (!range.holds(address, bytes)) continue;
    for (const uintptr_t start : host_variables) {
      if (address - start < 16) touched_the_hosts(is_write, instruction);
    }
    if (is_write && variables.bytes == 0)
      variables = {range, 0, "the __device__ variables", 0}, races::give_cells(variables);
    if (variables.holds(address, bytes)) races::touch(variables, address, bytes, is_write, way, instruction);
    return;
  }
  outside(address, bytes, is_write, instruction);
}

// Most accesses are to a thread's own variables.
inline void access(const void* pointer, size_t bytes, size_t alignment, bool is_write, const void* instruction) {
  if (uintptr_t(pointer) - uintptr_t(thread_stack) >= stack_bytes)
    check(uintptr_t(pointer), bytes, alignment, is_write, instruction);
}

// A volatile flag, written after a fence, is how threads hand each other results.
void volatile_access(const void* pointer, size_t bytes, bool is_write, const void* instruction) {
  if (running && settings.checked) {
    using races::Way;
    if (is_write) way = ordering::has_fenced() ? Way::atomic : Way::volatile_write;
    else way = is_spinning ? Way::polled : Way::atomic;
  }
  if (!running && allocation_at(uintptr_t(pointer))) not_waited_for.clear();  // the host may poll a flag
  access(pointer, bytes, bytes, is_write, instruction);
  way = races::Way::plain;
}

// A sampled launch works on tensors larger than memory, whose pages must stay untouched.
void refuse_if_too_large(const std::string& verb, size_t bytes, const void* instruction) {
  const bool runs_edges = settings.access_limit && settings.edge_blocks;
  if (sampling::is_on() ? bytes < sampling::most_host_bytes : !runs_edges || bytes < size_t(1) << 28) return;
  fail_anywhere("too-large", verb + " " + std::to_string(bytes) + " bytes, too many to emulate", instruction);
}

// In a kernel, like any access. The host may touch its own memory freely, but not run over a tensor's end.
void bulk_access(const void* pointer, size_t bytes, bool is_write, bool by_cuda, const void* instruction) {
  const uintptr_t address = uintptr_t(pointer);
  if (!settings.checked || bytes == 0) return;
  if (by_cuda) refuse_if_too_large("copies or fills", bytes, instruction);
  if (running) {
    const uintptr_t into_stack = address - uintptr_t(thread_stack);
    if (into_stack < stack_bytes && bytes > stack_bytes - into_stack) {
      fail("out-of-bounds", "ran past the end of a local variable", instruction);
    }
    return access(pointer, bytes, 1, is_write, instruction);
  }
  bool starts_in_one = address < 4096 || (is_program() && all_reserved.holds(address, 1));
  for (const auto* regions : {&tensors, &allocations}) {
    for (const Region& region : *regions) {
      if (region.holds(address, bytes)) return by_cuda ? void() : host_access(address, bytes, is_write, instruction);
      starts_in_one |= region.is_declared ? region.holds(address, 1) : region.distance(address) <= region.margin;
    }
  }
  if (starts_in_one) outside(address, bytes, is_write, instruction);
}

}  // namespace

void begin_launch(const Launch& launch) {
  races::suspects.clear(), postponed = {};  // a launch that failed may have left some
  if (!settings.checked) return;
  ambient = {{uintptr_t(launch.closure), launch.closure_bytes},
             {uintptr_t(&emulator_position), sizeof emulator_position}};
  races::begin_launch();
  for (auto* regions : {&tensors, &allocations}) {
    for (Region& region : *regions) races::give_cells(region);
  }
  variables.bytes = 0, way = races::Way::plain, races::is_for_its_block = false;
  stuck_after_accesses = 1 << 24;
  for (const Region& tensor : tensors) stuck_after_accesses += 16 * int64_t(tensor.bytes / tensor.item_bytes);
  if (is_program()) stuck_after_accesses = INT64_MAX;  // its one thread may do the work of a whole grid
  const auto has_the_kernel = [&](const Range& segment) { return segment.holds(uintptr_t(launch.run_thread), 1); };
  if (std::none_of(own_library.begin(), own_library.end(), has_the_kernel)) {
    dl_iterate_phdr(find_own_library, reinterpret_cast<void*>(launch.run_thread));
  }
  ambient.insert(ambient.end(), own_library.begin(), own_library.end());
}

void begin_block() {
  recording::begin_block();
  shared.clear();
  if (const size_t bytes = running->shared_bytes) poisoned_shared(dynamic_shared, bytes);
  const Range dynamic{uintptr_t(dynamic_shared), running->shared_bytes};
  shared.push_back({dynamic, 0, "extern __shared__", 0, 0, true});
  shared.back().is_counted = true, shared_bytes_of_block = running->shared_bytes;
  races::begin_block();
  for (Region& region : allocations) {
    if (region.is_shared) races::give_cells(region), region.is_counted = false;  // declared at file scope
  }
  races::give_cells(shared.back());
}

}  // namespace emulator

using namespace emulator;

void* emulator_shared(void** slot, size_t bytes, size_t item_bytes, const char* name, const char* type) {
  if (!*slot) *slot = reserve(bytes);
  Region region{{uintptr_t(*slot), bytes}, item_bytes, {}, 0, 0, true};
  region.type = type;
  if (!running) return add_allocation(region).name = name, *slot;  // at file scope
  for (const Region& declared : shared) {
    if (declared.start == region.start) return *slot;
  }
  shared.push_back(region);
  shared.back().name = name;
  races::give_cells(shared.back());
  return poisoned_shared(*slot, bytes);
}

void* emulator_dynamic_shared(const char* type) {
  // Declared with two types, it has none. A declaration at file scope runs once, and no block knows of it.
  if (running) shared.front().type = !*shared.front().type || shared.front().type == type ? type : "several";
  return dynamic_shared;
}

EMULATOR_API void emulator_forget_tensors() { tensors.clear(), sampling::filled.clear(); }

EMULATOR_API void emulator_add_tensor(uintptr_t start, size_t bytes, size_t item_bytes, size_t margin, const char* name,
                                      MemorySpace space, const Dimension* dimensions, size_t dimension_count) {
  tensors.push_back({{start, bytes}, item_bytes, name, margin, 0, false, space});
  tensors.back().dimensions.assign(dimensions, dimensions + dimension_count);
}
