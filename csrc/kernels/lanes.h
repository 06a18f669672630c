/* Scratch memory for a driver that may use several threads. */
#ifndef TACH_KERNELS_LANES_H
#define TACH_KERNELS_LANES_H

#include "core/pool.h"
#include "core/sizes.h"

/* A lane is the scratch memory of one thread. Each starts on a cache line. */
typedef struct {
    char *start;
    size_t bytes; /* of each */
    size_t count; /* at least 1 */
} tach_lanes;

static inline void *tach_lane(tach_lanes lanes, size_t thread) {
    return lanes.start + thread * lanes.bytes;
}

/* The threads that `work` is worth, and that have a lane. */
static inline size_t tach_lane_threads(tach_lanes lanes, size_t work) {
    return lanes.count == 1 ? 1 : tach_min(lanes.count, tach_threads_for(work));
}

#endif
