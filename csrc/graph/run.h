/* The inference loop: takes each block of a stage's items through all of its steps. */
#ifndef TACH_GRAPH_RUN_H
#define TACH_GRAPH_RUN_H

#include "graph/plan.h"
#include "profiler/kernel_region.h"

/* The regions of a stage with several blocks lie on the stack. Later steps count as the enclosing
 * region's own time. */
#define TACH_MAX_WATCHED_STEPS ((size_t)128)

/* The memory that a stage runs in. Each lane has room for at least one item. */
typedef struct {
    tach_lanes locals;
    tach_lanes scratch; /* at least as many lanes as `locals` */
} tach_stage_memory;

static inline void tach_run_steps(const tach_stage_plan *stage, const tach_frame *frame) {
    const tach_step *const end = stage->steps + stage->step_count;
    for (const tach_step *step = stage->steps; step < end; step++)
        step->run(step->arguments, frame);
}

void tach_run_blocks(const tach_stage_plan *stage, size_t items, const tach_stage_memory *memory,
                     const tach_frame *first, size_t threads);

/* The frame of one item on one thread, which all stages of a call start from. A call reads the
 * kernel table only once, because quantized rows differ between ISAs. */
static inline tach_frame tach_first_frame(char *const *bases, const tach_stage_memory *memory,
                                          tach_fault *fault, bool is_odd_call) {
    return (tach_frame){.kernels = tach_chosen_kernels(),
                        .bases = bases,
                        .locals = memory->locals.start,
                        .block = 1,
                        .first = 0,
                        .count = 1,
                        .items = 1,
                        .threads = 1,
                        .scratch = {memory->scratch.start, memory->scratch.bytes, 1},
                        .fault = fault,
                        .is_odd_call = is_odd_call};
}

/* Runs `items` items. Inline, because a small model takes less time than a few calls do. */
static inline void tach_run_stage(const tach_stage_plan *stage, size_t items,
                                  const tach_stage_memory *memory, const tach_frame *first) {
    const size_t threads = tach_threads_for(stage->work * items + stage->fixed_work);
    const bool is_plain =
        items == 1 && threads == 1 && !first->fault->stop_check && !tach_kernels_are_watched();
    if (TACH_LIKELY(is_plain)) {
        tach_run_steps(stage, first);
    } else if (items > 0) {
        tach_run_blocks(stage, items, memory, first, threads);
    }
}

/* Whether threads would take items of their own, and so need their own locals. Otherwise they share
 * each step. */
static inline bool tach_shares_items(const tach_stage_plan *stage, size_t items, size_t threads) {
    return threads > 1 && tach_divide_up(items, stage->share) >= 2 * threads;
}

#endif
