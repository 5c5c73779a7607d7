// Runs a grid block by block. One fiber runs threads in a loop, and another takes over the loop
// only when a thread waits, so a kernel without barriers pays for no switch.
#pragma once

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <deque>
#include <stdexcept>
#include <utility>

#include "memory.h"

namespace emulator {
namespace {

struct Fiber {
  char* stack;
  bool started;
  jmp_buf resume;
};

enum class State { ready, at_barrier, at_warp, converging, polling, ended };

struct Thread {
  uint3 index;
  State state;
  Fiber* fiber;
  unsigned mask;
  uint64_t offer;
  const Exchange* received;
  const char* intrinsic;    // in which it waits for its warp
  const void* barrier;      // where it waits
  const void* last_access;  // before it ended
  const void* last_return;  // if it ended there
  int lines_into_loop;
  bool has_departed;        // and was looked at for that
};

// A thread returned while others waited at a barrier. Python looks up the lines to see whether it went past that
// barrier, or returned before it, as GPUs allow. The layout is repeated in runtime.py.
struct Departure {
  Place barrier, exit;
  int64_t launch, block, thread, lines_into_loop;
};

constexpr int most_polls = 64;  // before a thread lets the others of its block run

std::deque<Fiber> fibers;
std::vector<Fiber*> idle;
Thread threads[1024];
Exchange exchanges[1024];  // by the first thread of a meeting
int thread_count, started_count, waiting_count, converging_count, barrier_votes;
std::vector<Departure> departures;
std::vector<std::pair<const void*, const void*>> departures_seen;
int64_t launch_count, cycles;
bool has_shown_progress;  // of this launch, in a program
Thread* current;
Fiber* current_fiber;
jmp_buf scheduler;

void enter(Thread& thread) {
  current = &thread;
  emulator_position.thread = thread.index;
  thread_number = uint32_t(&thread - threads);
  last_access = last_return = nullptr, polls = 0, is_spinning = false;
}

void yield() {
  if (!_setjmp(current_fiber->resume)) _longjmp(scheduler, 1);
}

void run_threads() {
  for (;;) {
    while (started_count < thread_count) {
      Thread& thread = threads[started_count++];
      enter(thread);
      accesses_of_thread = iterations = 0;
      thread.has_departed = false;
      steps += 4;  // starting a thread costs about as much as that many accesses
      sampling::is_on() ? sampling::run_thread() : running->run_thread(running->closure);
      thread.state = State::ended, thread.last_access = last_access;
      thread.last_return = last_access ? nullptr : last_return, thread.lines_into_loop = lines_into_loop;
      if (!races::suspects.empty()) races::judge_suspects();
    }
    idle.push_back(current_fiber);
    yield();
  }
}

// swapcontext makes a system call and _longjmp does not, so a context only starts a fiber.
__attribute__((noinline)) void switch_to(Fiber* fiber) {
  current_fiber = fiber;
  thread_stack = fiber->stack;
  if (_setjmp(scheduler)) return;
  if (fiber->started) _longjmp(fiber->resume, 1);
  fiber->started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber->stack, 0, stack_bytes};
  makecontext(&context, run_threads, 0);
  setcontext(&context);
}

Fiber* take_fiber() {
  if (idle.empty()) {
    // With a page at each end that stops an overrun.
    void* stack = mmap(nullptr, stack_bytes + 4096, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED) throw std::runtime_error("no memory is left for a thread's stack");
    mprotect(stack, 4096, PROT_NONE), mprotect(static_cast<char*>(stack) + stack_bytes, 4096, PROT_NONE);
    fibers.push_back({static_cast<char*>(stack), false, {}});
    return &fibers.back();
  }
  Fiber* fiber = idle.back();
  idle.pop_back();
  return fiber;
}

Thread& wait_at(State state, unsigned mask, uint64_t offer) {
  if (!running) throw std::runtime_error("a barrier or shuffle was called outside a kernel launch");
  Thread& thread = *current;
  thread.state = state, thread.fiber = current_fiber, thread.mask = mask, thread.offer = offer;
  ++waiting_count;
  if (!races::suspects.empty()) races::judge_suspects();
  iterations += 8;
  steps += 8;  // two switches cost about as much as that many accesses
  yield();
  return thread;
}

const Exchange& meet_warp(const char* intrinsic, unsigned mask, uint64_t offer, const void* caller) {
  if (running) current->intrinsic = intrinsic, current->barrier = caller;
  return *wait_at(State::at_warp, mask, offer).received;
}

bool is_same(const char* a, const char* b) { return a == b || strcmp(a, b) == 0; }

// As on a GPU, a thread that has ended is not waited for.
bool release_warps() {
  bool released = false;
  for (int t = 0; t < thread_count; ++t) {
    if (threads[t].state != State::at_warp) continue;
    Thread* warp = threads + t / 32 * 32;
    Exchange& exchange = exchanges[t] = {};
    bool complete = true;
    for (int lane = 0; lane < 32 && warp + lane < threads + thread_count; ++lane) {
      if (!(threads[t].mask >> lane & 1) || warp[lane].state == State::ended) continue;
      complete &= warp[lane].state == State::at_warp && warp[lane].mask == threads[t].mask &&
                  is_same(warp[lane].intrinsic, threads[t].intrinsic);
      exchange.lanes |= 1u << lane;
      exchange.value[lane] = warp[lane].offer;
    }
    if (complete)
      ordering::meet(t / 32, exchange.lanes, threads[t].mask == ~0u, is_same(threads[t].intrinsic, "__syncwarp"));
    for (int lane = 0; complete && lane < 32; ++lane) {
      if (!(exchange.lanes >> lane & 1)) continue;
      warp[lane].received = &exchange, warp[lane].state = State::ready;
      released = true;
    }
  }
  return released;
}

// For __activemask, whose offer is its line. The lanes that are furthest behind go first, and so join those ahead.
bool release_converging() {
  if (!converging_count) return false;
  for (Thread* warp = threads; warp < threads + thread_count; warp += 32) {
    const int count = std::min<int>(32, threads + thread_count - warp);
    const auto line_of = [](const Thread& one) { return one.state == State::converging ? one.offer : ~uint64_t(0); };
    const auto is_behind = [&](const Thread& a, const Thread& b) { return line_of(a) < line_of(b); };
    const void* const place = std::min_element(warp, warp + count, is_behind)->barrier;
    unsigned lanes = 0;
    for (int lane = 0; lane < count; ++lane) {
      lanes |= unsigned(warp[lane].state == State::converging && warp[lane].barrier == place) << lane;
    }
    for (int lane = 0; lane < count; ++lane) {
      if (lanes >> lane & 1) warp[lane].state = State::ready, warp[lane].mask = lanes, --converging_count;
    }
  }
  return true;
}

bool release_polling() {
  bool released = false;
  for (int t = 0; t < thread_count; ++t) {
    if (threads[t].state == State::polling) threads[t].state = State::ready, released = true;
  }
  return released;
}

// It explains a race that came before it.
[[noreturn]] void fail_to_meet(Thread& thread, const std::string& what, const void* place, const void* other) {
  enter(thread);
  abandon_for(failure_of("deadlock", what, place, other));
}

[[noreturn]] void fail_in_warp(Thread& thread) {
  const int first = int(&thread - threads) / 32 * 32;
  for (int t = first; t < std::min(first + 32, thread_count); ++t) {
    const Thread& other = threads[t];
    if (!(thread.mask >> t % 32 & 1) || other.state == State::ended) continue;
    const bool is_elsewhere = other.state != State::at_warp || !is_same(other.intrinsic, thread.intrinsic);
    if (!is_elsewhere && other.mask == thread.mask) continue;
    const std::string place = other.state == State::at_warp ? other.intrinsic : "__syncthreads";
    fail_to_meet(thread,
                 "waits in " + std::string(thread.intrinsic) + " for lane " + std::to_string(t % 32) +
                     " of its mask, which waits in " + (is_elsewhere ? place : "one with another mask") +
                     ". The lanes of a mask must all call the same intrinsic, with that mask.",
                 thread.barrier, other.barrier);
  }
  __builtin_unreachable();
}

void note_departure(Thread& thread, const void* barrier) {
  if (!settings.checked || sampling::is_on() || std::exchange(thread.has_departed, true)) return;
  if (!thread.last_return) {
    fail_to_meet(thread,
                 "skipped a __syncthreads() at which other threads wait. All threads of a block must come to it.",
                 barrier, thread.last_access);
  }
  const std::pair<const void*, const void*> places{barrier, thread.last_return};
  if (departures_seen.size() == 64 || std::count(departures_seen.begin(), departures_seen.end(), places)) return;
  departures_seen.push_back(places);
  if (is_program()) {
    return send_report("departure", std::string(running->kernel) + '\t' + std::to_string(block_number) + ' ' +
                                        std::to_string(&thread - threads) + ' ' + std::to_string(thread.lines_into_loop),
                       offset_of(barrier) + offset_of(places.second));
  }
  departures.push_back(
      {place_of(barrier), place_of(places.second), int64_t(launches.size()) - 1, block_number, &thread - threads,
       thread.lines_into_loop});
}

// Textbooks have races that they know to be harmless, and their readers want the output.
bool goes_on_after_a_race() { return settings.explains || is_program(); }

void release_barrier() {
  barrier_votes = 0;
  ordering::pass_barrier();
  mark_launch(&LaunchRecord::uses_barriers);
  const auto has_ended = [](const Thread& one) { return one.state == State::ended; };
  if (settings.traces_shared) recording::note_barrier(std::count_if(threads, threads + thread_count, has_ended));
  for (int t = 0; t < thread_count; ++t) {
    if (threads[t].state == State::at_warp) fail_in_warp(threads[t]);
  }
  const Thread* first = std::find_if_not(threads, threads + thread_count, has_ended);
  for (int t = 0; t < thread_count; ++t) {
    if (threads[t].state == State::ended) {
      note_departure(threads[t], first->barrier);
      continue;
    }
    if (settings.checked && threads[t].barrier != first->barrier) {
      fail_to_meet(threads[t],
                   "waits at one __syncthreads() and thread " + coordinates(first->index, running->block_size) +
                       " at another. All threads of a block must come to the same one.",
                   threads[t].barrier, first->barrier);
    }
    barrier_votes += int(threads[t].offer);
    threads[t].state = State::ready;
  }
  if (postponed.kind && !goes_on_after_a_race()) abandon_for(postponed);
}

void run_block(uint64_t number) {
  const dim3 grid = running->grid_size;
  emulator_position.block = {unsigned(number % grid.x), unsigned(number / grid.x % grid.y),
                             unsigned(number / grid.x / grid.y)};
  block_number = uint32_t(number);
  stop_if_interrupted(nullptr);
  if (is_program() && is_time_for_progress()) {
    const uint64_t blocks = uint64_t(grid.x) * grid.y * grid.z;
    send_report("progress", running->kernel, std::to_string(launch_count) + ' ' + std::to_string(number) + ' ' + std::to_string(blocks));
    has_shown_progress = true;
  }
  begin_block();
  started_count = waiting_count = converging_count = 0;
  while (started_count < thread_count) switch_to(take_fiber());
  while (waiting_count > 0) {
    if (!((release_warps() || release_converging()) | release_polling())) release_barrier();
    for (int number = 0; number < thread_count; ++number) {
      Thread& thread = threads[number];
      if (thread.state != State::ready) continue;
      --waiting_count;
      enter(thread);
      switch_to(thread.fiber);
    }
  }
  if (postponed.kind && !goes_on_after_a_race()) abandon_for(postponed);
}

}  // namespace

// Throws if a thread called fail.
void run_grid(const Launch& launch) {
  const dim3 grid = launch.grid_size, block = launch.block_size;
  emulator_position.grid_size = {grid.x, grid.y, grid.z};
  emulator_position.block_size = {block.x, block.y, block.z};
  thread_count = int(block.x * block.y * block.z);
  for (int t = 0; t < thread_count; ++t) {
    threads[t].index = {t % block.x, t / block.x % block.y, t / block.x / block.y};
  }
  if (_setjmp(abandon)) {
    idle.clear();
    for (Fiber& fiber : fibers) fiber.started = false, idle.push_back(&fiber);
    throw std::runtime_error(failure);
  }
  const uint64_t blocks = uint64_t(grid.x) * grid.y * grid.z, edge = settings.edge_blocks;
  if (sampling::is_on()) {
    for (uint64_t place = 0; place < std::min<uint64_t>(blocks, settings.sampled_blocks); ++place) {
      run_block(sampling::block_at(place, blocks));
    }
    return;
  }
  for (uint64_t number = 0; number < blocks && settings.edge_blocks >= 0; ++number) {
    if (edge > 0 && number == edge && blocks > 2 * edge) number = blocks - edge;
    run_block(number);
  }
}

}  // namespace emulator

using namespace emulator;

EMULATOR_API const Departure* emulator_departures(int64_t* count) {
  return *count = int64_t(departures.size()), departures.data();
}

int emulator_barrier(bool vote) {
  if (running) current->barrier = __builtin_return_address(0);
  wait_at(State::at_barrier, 0, vote);
  return barrier_votes;
}

Exchange emulator_meet_warp(const char* intrinsic, unsigned mask, uint64_t value, int source, int width) {
  if (running && (width < 1 || width > 32 || width & (width - 1))) {
    fail("undefined",
         "called " + std::string(intrinsic) + " with a width of " + std::to_string(width) +
             ". CUDA defines it only for a power of two up to 32.",
         __builtin_return_address(0));
  }
  if (running && settings.checked && source >= 0 && !(mask >> source & 1)) {
    char text[96];
    snprintf(text, sizeof text, "shuffles from lane %d, which is not in its mask 0x%08x, and so gets any value", source,
             mask);
    fail("undefined", text, __builtin_return_address(0));
  }
  if (running && !(mask >> (current - threads) % 32 & 1)) {
    fail("undefined", "takes part in a shuffle or __syncwarp whose mask leaves its own lane out",
         __builtin_return_address(0));
  }
  if (source >= 0) mark_launch(&LaunchRecord::uses_shuffles);
  return meet_warp(intrinsic, mask, value, __builtin_return_address(0));
}

unsigned emulator_active_lanes(int line) {
  if (running) current->barrier = __builtin_return_address(0), ++converging_count;
  return wait_at(State::converging, 0, line).mask;
}

int64_t emulator_clock() { return cycles += 100; }

void emulator_iteration() {
  stop_if_interrupted(__builtin_return_address(0));
  if (++iterations > most_iterations && settings.checked && (running || !is_program())) stuck(__builtin_return_address(0));
  if (sampling::is_on() && running && iterations > sampling::most_iterations) sampling::cut_thread_short();
  if (polls <= (is_spinning ? 1 : most_polls) || !running) return;
  const bool was_spinning = is_spinning;
  wait_at(State::polling, 0, 0);
  is_spinning = was_spinning;
}

void emulator_note_return(int lines) {
  last_return = __builtin_return_address(0), last_access = nullptr, lines_into_loop = lines;
}

void emulator_note_spinning(bool is_so) { is_spinning = is_so; }

bool emulator_in_kernel() { return running; }

void emulator_enter_kernel(const char* name, unsigned most_threads) {
  if (running && most_threads && unsigned(thread_count) > most_threads) {
    fail("bad-launch",
         "is one of " + std::to_string(thread_count) + " in its block, and the kernel's __launch_bounds__ allow " +
             std::to_string(most_threads),
         __builtin_return_address(0));
  }
  if (running) return;
  const std::string kernel = name;
  fail_anywhere("bad-launch", "called the kernel " + kernel + " like a function: launch it as " + kernel +
                                  "<<<blocks, threads>>>(...)", __builtin_return_address(0));
}

void emulator_trap(const char* reason) {
  if (running) fail("crash", reason, __builtin_return_address(0));
  if (is_program()) show_printed(), send_note(std::string("the host code ") + reason), abort();
  throw std::runtime_error(reason);
}
