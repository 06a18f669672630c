/* Nested loops over several strided arrays at once, with neighbouring axes merged where every
 * array allows it. */
#ifndef TACH_KERNELS_LOOPS_H
#define TACH_KERNELS_LOOPS_H

#include <stdbool.h>
#include <stddef.h>

#define TACH_MAX_LOOPS 12
#define TACH_MAX_LOOP_ARRAYS 9

typedef struct {
    size_t length;
    ptrdiff_t strides[TACH_MAX_LOOP_ARRAYS]; /* in values */
} tach_loop;

/* The innermost loop comes first. The outermost runs `repeats` times its length, where `repeats` is
 * chosen at each use: so one nest serves a block of any number of rows. */
typedef struct {
    size_t arrays;
    size_t depth;      /* at least 1. Up to two further loops read as having length 1. */
    size_t iterations; /* of all loops together, for one repeat */
    tach_loop loops[TACH_MAX_LOOPS];
} tach_loops;

/* Builds a nest over the first `rank` axes of `shape`. `strides` has a list for each array, or NULL
 * for an absent one. If `is_repeated`, axis 0 has length 1 and is the one that repeats. */
void tach_make_loops(tach_loops *nest, size_t rank, const size_t *shape, size_t arrays,
                     const ptrdiff_t *const *strides, bool is_repeated);

static inline size_t tach_loop_length(const tach_loops *nest, size_t loop, size_t repeats) {
    return nest->loops[loop].length * (loop + 1 == nest->depth ? repeats : 1);
}

/* The iterations of all loops from `first` outward. */
static inline size_t tach_outer_iterations(const tach_loops *nest, size_t first, size_t repeats) {
    size_t count = first < nest->depth ? repeats : 1;
    for (size_t i = first; i < nest->depth; i++) count *= nest->loops[i].length;
    return count;
}

/* Where each of the first `arrays` arrays is, in that iteration of the loops from `first` outward.
 */
static inline void tach_loop_offsets(const tach_loops *nest, size_t first, size_t iteration,
                                     size_t arrays, ptrdiff_t *offsets) {
    for (size_t a = 0; a < arrays; a++) offsets[a] = 0;
    for (size_t i = first; iteration > 0; i++) {
        const tach_loop *loop = &nest->loops[i];
        const bool is_last = i + 1 >= nest->depth || iteration < loop->length;
        const size_t index = is_last ? iteration : iteration % loop->length;
        iteration = is_last ? 0 : iteration / loop->length;
        for (size_t a = 0; a < arrays; a++) offsets[a] += (ptrdiff_t)index * loop->strides[a];
    }
}

/* Gives the offsets of iteration `first`, and how many iterations before `end` follow it within
 * the innermost loop. */
static inline size_t tach_next_run(const tach_loops *nest, size_t first, size_t end, size_t arrays,
                                   ptrdiff_t *offsets) {
    tach_loop_offsets(nest, 0, first, arrays, offsets);
    if (nest->depth == 1) return end - first;
    const size_t left = nest->loops[0].length - first % nest->loops[0].length;
    return left < end - first ? left : end - first;
}

#endif
