// A kernel's threads, as fibers on one CPU thread. Blocks run one after another.
#ifndef TACH_EMULATOR_THREADS_H
#define TACH_EMULATOR_THREADS_H

#include <stddef.h>
#include <stdint.h>

struct CUstream_st;

namespace emulator {

struct Index {
    unsigned x;
};
extern Index threadIdx, blockIdx, blockDim, gridDim;

struct Kernel {
    Kernel(const char *file, const char *name, size_t parameter_bytes, unsigned max_threads,
           unsigned min_blocks, void (*run)(const void *)) noexcept;

    const char *file, *name;
    size_t parameter_bytes;
    unsigned max_threads, min_blocks;
    void (*run)(const void *parameters);
    mutable size_t max_shared_bytes = size_t(48) << 10;
    const Kernel *next;
};
extern const Kernel *kernels;

// Queues run_grid with a copy of the parameters.
void launch(const Kernel &kernel, unsigned blocks, unsigned threads, size_t shared_bytes,
            CUstream_st *stream, const void *parameters);
void run_grid(const Kernel &kernel, unsigned blocks, unsigned threads, size_t shared_bytes,
              const void *parameters);

// Ends the running kernel as a failure.
[[noreturn, gnu::format(printf, 1, 2)]] void fault(const char *format, ...);
bool is_thread_private(uintptr_t address);

void sync_block();
void sync_warp();
void *block_memory();
void check_atomic(const void *address, size_t bytes);

// Waits for the warp's other lanes to offer their bytes to the same `operation`, and gives all 32.
struct Offer {
    uint32_t words[8];
};
const Offer *exchange(const char *operation, const void *bytes, size_t size);

float half_to_float(uint16_t bits);
uint16_t float_to_half(float value);
void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
uint32_t transpose_halves(uint32_t pair);

} // namespace emulator

#endif
