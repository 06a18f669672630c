/* The scratch memory of one eager operation. It is on the stack if it is small enough. */
#ifndef TACH_OPS_SCRATCH_H
#define TACH_OPS_SCRATCH_H

#include <stdbool.h>

#include "core/allocator.h"
#include "kernels/lanes.h"
#include "tensortach/status.h"

typedef struct {
    _Alignas(TACH_CACHE_LINE) char on_stack[16384];
    tach_lanes lanes;
} tach_scratch;

/* Chooses a thread count for `work`, and provides `values` floats, a multiple of 16, for each
 * thread. */
static inline tach_status tach_take_scratch(tach_scratch *scratch, size_t work, size_t values) {
    const size_t threads = tach_threads_for(work), bytes = values * sizeof(float);
    const bool fits = threads * bytes <= sizeof scratch->on_stack;
    scratch->lanes = (tach_lanes){fits ? scratch->on_stack : tach_allocate_result(threads, bytes),
                                  bytes, threads};
    return scratch->lanes.start ? TACH_OK : TACH_OUT_OF_MEMORY;
}

static inline void tach_return_scratch(const tach_scratch *scratch) {
    if (scratch->lanes.start != scratch->on_stack) tach_release(scratch->lanes.start);
}

#endif
