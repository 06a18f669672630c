/* A plan is a graph's steps and memory layout at one set of sizes. Its own size depends only on the
 * graph, so planning for other sizes allocates nothing. */
#ifndef TACH_GRAPH_PLAN_H
#define TACH_GRAPH_PLAN_H

#include "graph/step.h"

#define TACH_MAX_SESSION_BYTES ((size_t)64 << 30)

typedef struct {
    const tach_step *steps;
    size_t step_count;
    size_t items;
    size_t block; /* the best number of items in a block */
    size_t share; /* the fewest items that are worth a thread of their own */
    size_t work;  /* for one item, in the units of core/pool.h */
    size_t fixed_work;
    size_t local_bytes; /* these two for each item of a block */
    size_t scratch_bytes;
    size_t fixed_scratch_bytes;
    /* For the profiler. */
    const tach_node *nodes;
    const tach_cost *costs;
} tach_stage_plan;

/* In bytes. */
typedef struct {
    size_t length;
    size_t kept;
    uint64_t shape_hash; /* tells apart two shapes that have as many values */
    /* No view spans both the kept part and the new one, so they need not lie side by side. */
    bool has_separate_parts;
} tach_state_plan;

typedef struct {
    const tach_graph *graph;
    size_t sizes[TACH_GRAPH_MAX_AXES];
    int64_t *entries;
    size_t *lengths;      /* the values of each tensor */
    size_t *slot_offsets; /* in the arena; or, for each item, among a stage's locals */
    size_t arena_bytes;
    size_t work; /* of a whole call */
    tach_state_plan *states;
    tach_stage_plan *stages;
    tach_step *steps;
    tach_cost *costs;
} tach_plan;

/* Makes a plan for no sizes yet. It is one block, for tach_release. */
tach_status tach_plan_create(const tach_graph *graph, tach_plan **out);

/* Checks the sizes and every view, and prepares the steps. NULL means all 1. On failure the plan
 * cannot be run. A split stage that is planned for several items can run any number of them. */
tach_status tach_plan_for(tach_plan *plan, const size_t *sizes);

#endif
