/* Profiler regions for GPU work, the counterpart of TACH_KERNEL_REGION. A region covers what the
 * rest of the block queues on `stream`, so open it after the arguments are checked. Two events time
 * it, and are read once the GPU has passed them. If they cannot be made, the function returns an
 * error. */
#ifndef TACH_CUDA_REGION_H
#define TACH_CUDA_REGION_H

#include "cuda/runtime/device.h"
#include "profiler/kernel_region.h"

typedef struct {
    bool is_open;
    tach_path *outer;
    struct tach_cuda_span *span; /* NULL where no profiler takes the region */
} tach_cuda_region;

tach_status tach_cuda_region_begin(tach_cuda_region *region, const char *name, uint64_t flops,
                                   uint64_t bytes, tach_cuda_stream stream);
void tach_cuda_region_end(const tach_cuda_region *region);

static inline void tach_cuda_leave_region(const tach_cuda_region *region) {
    if (region->is_open) tach_cuda_region_end(region);
}

#define TACH_CUDA_REGION(name, flops, bytes, stream)                                               \
    __attribute__((cleanup(tach_cuda_leave_region))) tach_cuda_region TACH_JOIN_(region_,          \
                                                                                 __LINE__) = {0};  \
    if (tach_kernels_are_watched())                                                                \
    TACH_TRY(tach_cuda_region_begin(&TACH_JOIN_(region_, __LINE__), name, flops, bytes, stream))

bool tach_cuda_setup_begin(void);
void tach_cuda_setup_end(const bool *is_timed);

/* Leaves the rest of the block out of this thread's open regions. It is for work that the host does
 * once, such as loading code, while the GPU sits idle between a region's events. Within a region
 * the block ends with a wait. Use it within TACH_CUDA_ENTER, and do not nest it. */
#define TACH_CUDA_SETUP()                                                                          \
    __attribute__((cleanup(tach_cuda_setup_end), unused)) const bool is_setup_timed_ =             \
        tach_cuda_setup_begin()

#endif
