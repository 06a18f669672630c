/* Reports a kernel as a child of the calling thread's innermost open region, and as an NVTX range:
 *
 *     TACH_KERNEL_REGION("matmul", 2 * m * n * k, sizeof(float) * (m * k + k * n + m * n));
 *
 * The region lasts to the end of the block, however that is left, and regions nest. With no
 * profiler or NVTX tool it costs one branch, and its arguments are not evaluated. Open it on the
 * thread that called the library, around any work that other threads share. */
#ifndef TACH_PROFILER_KERNEL_REGION_H
#define TACH_PROFILER_KERNEL_REGION_H

#include <stdatomic.h>

#include "core/sizes.h"
#include "profiler/paths.h"

/* Nonzero while a kernel on some thread may have to report. Checking it first avoids reading
 * thread-local storage, which is a function call in a shared library. */
extern __attribute__((visibility("hidden"))) atomic_int tach_kernel_watchers;

static inline bool tach_kernels_are_watched(void) {
    return TACH_UNLIKELY(atomic_load_explicit(&tach_kernel_watchers, memory_order_relaxed));
}

static inline void tach_add_kernel_watchers(int count) {
    atomic_fetch_add_explicit(&tach_kernel_watchers, count, memory_order_relaxed);
}

/* The function behind tach_count_gpu_regions. The first GPU region sets it. */
extern void (*_Atomic tach_gpu_counter)(void);

/* Returns the path that a kernel starting now would be a child of, or NULL. */
tach_path *tach_innermost_path(void);

typedef struct {
    tach_path *path; /* NULL where no profiler takes the kernel */
    tach_path *outer;
    /* The same two, in the second profiler of the thread's tach_kernel_context. */
    tach_path *second_path, *second_outer;
    uint64_t start_ns, elapsed_ns, flops, bytes;
} tach_kernel_region;

/* For a kernel whose call runs in several intervals: prepare it, resume and pause it around each
 * interval, then finish it. */
void tach_kernel_prepare(tach_kernel_region *region, const char *name, uint64_t flops,
                         uint64_t bytes);
void tach_kernel_resume(tach_kernel_region *region, const char *name);
void tach_kernel_pause(tach_kernel_region *region);
void tach_kernel_finish(const tach_kernel_region *region);

/* For a call that runs in one interval. The first function returns `region`. */
tach_kernel_region *tach_kernel_begin(tach_kernel_region *region, const char *name, uint64_t flops,
                                      uint64_t bytes);
void tach_kernel_end(tach_kernel_region *region);

static inline void tach_kernel_leave_scope(tach_kernel_region *const *region) {
    if (*region) tach_kernel_end(*region);
}

#define TACH_KERNEL_REGION(name, flops, bytes)                                                     \
    tach_kernel_region TACH_JOIN_(region_, __LINE__);                                              \
    __attribute__((cleanup(tach_kernel_leave_scope), unused)) tach_kernel_region *const            \
    TACH_JOIN_(open_region_, __LINE__) =                                                           \
        tach_kernels_are_watched()                                                                 \
            ? tach_kernel_begin(&TACH_JOIN_(region_, __LINE__), name, flops, bytes)                \
            : NULL

#endif
