/* A step is a node with its arguments worked out for one set of sizes. A frame is the rest of what
 * it needs: where this call's tensors are, and which items to do. */
#ifndef TACH_GRAPH_STEP_H
#define TACH_GRAPH_STEP_H

#include "graph/host.h"
#include "kernels/lanes.h"
#include "kernels/table.h"

/* The base of a tensor that is local to a stage, and that of an absent view. */
#define TACH_LOCAL_BASE UINT32_MAX
#define TACH_NO_BASE (UINT32_MAX - 1)

/* Where a view starts. Offsets count bytes. */
typedef struct {
    uint32_t base; /* an index into the frame's bases */
    ptrdiff_t offset;
    /* Added for each item before the block. For a local tensor, it is added for each item that a
     * block has room for, since the slots before this one grow with that. */
    ptrdiff_t per_item;
} tach_address;

/* Why a call ends early. Any thread may report the first index that it finds outside its table. */
typedef struct {
    atomic_bool is_set;
    const tach_node *node; /* NULL if the call was stopped */
    int64_t index;
    size_t limit;
    const tach_stop_check *stop_check; /* or NULL */
} tach_fault;

typedef struct {
    const tach_kernels *kernels;
    char *const
        *bases; /* where each tensor starts; then, for each state, where its new part does */
    char *locals;
    size_t block; /* the items that `locals` has room for */
    size_t first; /* the block's first item, and its length */
    size_t count;
    size_t items; /* of the whole stage */
    /* The threads that a step may use. Those that need scratch are also limited by the lanes. */
    size_t threads;
    tach_lanes scratch;
    tach_fault *fault;
    bool is_odd_call; /* see tach_dense_may_reverse */
} tach_frame;

static inline void *tach_locate(const tach_frame *frame, const tach_address *address) {
    if (TACH_LIKELY(address->base == TACH_LOCAL_BASE))
        return frame->locals + (address->offset + address->per_item * (ptrdiff_t)frame->block);
    return frame->bases[address->base] +
           (address->offset + address->per_item * (ptrdiff_t)frame->first);
}

static inline void *tach_locate_optional(const tach_frame *frame, const tach_address *address) {
    return TACH_LIKELY(address->base == TACH_NO_BASE) ? NULL : tach_locate(frame, address);
}

static inline void tach_report_fault(const tach_frame *frame, const tach_node *node, int64_t index,
                                     size_t limit) {
    if (atomic_exchange(&frame->fault->is_set, true)) return;
    frame->fault->node = node;
    frame->fault->index = index;
    frame->fault->limit = limit;
}

/* The threads worth using for `work`, in a step that needs no scratch. */
static inline size_t tach_frame_threads(const tach_frame *frame, size_t work) {
    return frame->threads == 1 ? 1 : tach_min(frame->threads, tach_threads_for(work));
}

/* Runs `frame->count` items. It cannot fail, except by reporting a fault. */
typedef void tach_step_function(const void *arguments, const tach_frame *frame);

typedef struct {
    tach_step_function *run;
    void *arguments;
} tach_step;

/* What a step costs for one item, except where said. */
typedef struct {
    uint64_t flops;
    uint64_t bytes;        /* the least that it must read and write */
    uint64_t weight_bytes; /* read once for any number of items */
    size_t packed_bytes;   /* what those weights take in the cache */
    size_t work;           /* in the units of core/pool.h */
    size_t rows;           /* that go through the weights */
    size_t scratch;        /* bytes in each lane */
    size_t fixed_scratch;  /* the same, for any number of items */
} tach_cost;

#endif
