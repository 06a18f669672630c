#include "threads.h"

#include <setjmp.h>
#include <ucontext.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "accesses.h"
#include "device.h"

// NOLINTBEGIN(*-avoid-setjmp-longjmp): swapcontext would make a system call for every switch
namespace emulator {

Index threadIdx, blockIdx, blockDim, gridDim;
const Kernel *kernels;

Kernel::Kernel(const char *file_, const char *name_, size_t parameter_bytes_, unsigned max_threads_,
               unsigned min_blocks_, void (*run_)(const void *)) noexcept
    : file(file_), name(name_), parameter_bytes(parameter_bytes_), max_threads(max_threads_),
      min_blocks(min_blocks_), run(run_), next(kernels) {
    kernels = this;
}

namespace {

constexpr unsigned max_threads = 1024, lanes = 32;
constexpr size_t stack_bytes = size_t(64) << 10;

enum class State { ready, at_warp, at_block, done };

struct Fiber {
    jmp_buf resume;
    bool started;
    State state;
    const char *operation;
};

Fiber fibers[max_threads];
alignas(64) char stacks[max_threads][stack_bytes];
jmp_buf scheduler, abandon;
const Kernel *running;
const void *running_parameters;
// Two sets, since a lane may make its next offer before the others have read the last.
Offer offers[2][lanes];
unsigned offer_set;
// Every other block runs its threads backwards, and every other grid its blocks, so that no order
// can be relied on.
bool backwards, last_block_first;

void pause_as(State state) {
    Fiber &fiber = fibers[threadIdx.x];
    fiber.state = state;
    if (!_setjmp(fiber.resume)) _longjmp(scheduler, 1);
}

void serve() {
    while (true) {
        running->run(running_parameters);
        pause_as(State::done);
    }
}

void resume(unsigned thread) {
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return;
    if (fibers[thread].started) _longjmp(fibers[thread].resume, 1);
    fibers[thread].started = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[thread], 0, stack_bytes};
    makecontext(&context, serve, 0);
    setcontext(&context);
}

// Runs a warp until each of its lanes is done or at the block's barrier.
void run_warp(unsigned first) {
    Fiber *warp = fibers + first;
    while (true) {
        unsigned waiting = 0;
        for (unsigned i = 0; i < lanes; i++) {
            const unsigned lane = backwards ? lanes - 1 - i : i;
            // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): launches check the block's size
            if (warp[lane].state == State::ready) resume(first + lane);
            waiting += warp[lane].state == State::at_warp;
        }
        if (!waiting) return;
        for (unsigned lane = 0; lane < lanes; lane++) {
            if (waiting < lanes || strcmp(warp[lane].operation, warp->operation) != 0) {
                fault("the lanes of a warp do not reach one warp function together");
            }
            warp[lane].state = State::ready;
        }
        if (!strcmp(warp->operation, "sync")) order_warp(first / lanes);
        offer_set ^= 1;
    }
}

void run_block(size_t shared_bytes) {
    begin_block(shared_bytes);
    backwards = !backwards;
    const unsigned threads = blockDim.x;
    for (unsigned waiting = threads; waiting; order_block()) {
        if (waiting < threads) fault("%u of %u threads reach __syncthreads", waiting, threads);
        for (unsigned thread = 0; thread < threads; thread++) fibers[thread].state = State::ready;
        for (unsigned i = 0; i < threads; i += lanes) run_warp(backwards ? threads - lanes - i : i);
        waiting = 0;
        for (unsigned i = 0; i < threads; i++) waiting += fibers[i].state == State::at_block;
    }
}

} // namespace

void run_grid(const Kernel &kernel, unsigned blocks, unsigned threads, size_t shared_bytes,
              const void *parameters) {
    // This is static, since a kernel may read only static data and device memory.
    alignas(16) static char constant_bank[max_parameter_bytes];
    running = &kernel;
    running_parameters = memcpy(constant_bank, parameters, kernel.parameter_bytes);
    gridDim.x = blocks;
    blockDim.x = threads;
    last_block_first = !last_block_first;
    if (_setjmp(abandon)) {
        for (Fiber &fiber : fibers) fiber.started = false;
    } else {
        for (unsigned turn = 0; turn < gridDim.x; turn++) {
            blockIdx.x = last_block_first ? gridDim.x - 1 - turn : turn;
            run_block(shared_bytes);
        }
    }
}

void fault(const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    lose_context("%s, block %u, thread %u: %s", running->name, blockIdx.x, threadIdx.x, text);
    _longjmp(abandon, 1);
}

bool is_thread_private(uintptr_t address) {
    return address - reinterpret_cast<uintptr_t>(stacks) < sizeof stacks;
}

void sync_block() { pause_as(State::at_block); }
void sync_warp() { exchange("sync", "", 0); }

const Offer *exchange(const char *operation, const void *bytes, size_t size) {
    Offer *set = offers[offer_set];
    memcpy(&set[threadIdx.x % lanes], bytes, size);
    fibers[threadIdx.x].operation = operation;
    pause_as(State::at_warp);
    return set;
}

} // namespace emulator
// NOLINTEND(*-avoid-setjmp-longjmp)
