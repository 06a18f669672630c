/* What a graph holds. docs/graph-file.md defines tensors, views, sizes and states.
 *
 * A graph is built in five steps: fill it in, tach_check_graph, tach_pack_graph,
 * tach_fuse_quantizing and tach_arrange_graph. An MLP needs only the first and the last. After that
 * it is read-only. */
#ifndef TACH_GRAPH_GRAPH_H
#define TACH_GRAPH_GRAPH_H

#include <stdbool.h>
#include <stdint.h>

#include "tensortach/graph.h"

/* The limit on a size, and on the elements of a tensor or a view. */
#define TACH_MAX_SIZE ((int64_t)1 << 40)
#define TACH_MAX_NODE_VIEWS 9
/* The index of an absent tensor. */
#define TACH_ABSENT SIZE_MAX
#define TACH_DTYPE_COUNT (TACH_DTYPE_UINT8 + 1)

/* An integer, or TACH_FIRST_ENTRY plus an index into the free axes followed by the formulas. Equal
 * tach_sizes are equal in every call. */
typedef int64_t tach_size;
#define TACH_FIRST_ENTRY ((int64_t)1 << 62)

static inline bool tach_is_fixed(tach_size size) { return size < TACH_FIRST_ENTRY; }

/* `entries` holds the values of the free axes and the formulas. */
static inline int64_t tach_size_value(tach_size size, const int64_t *entries) {
    return tach_is_fixed(size) ? size : entries[size - TACH_FIRST_ENTRY];
}

typedef enum {
    TACH_SIZE_ADD,
    TACH_SIZE_SUB,
    TACH_SIZE_MUL,
    TACH_SIZE_DIV,
    TACH_SIZE_MIN,
    TACH_SIZE_MAX
} tach_size_op;

typedef struct {
    tach_size_op op;
    tach_size left;
    tach_size right;
} tach_formula;

typedef struct {
    tach_size smaller;
    tach_size larger;
    const char *message;
} tach_requirement;

typedef enum {
    TACH_ROLE_INPUT,
    TACH_ROLE_OUTPUT,
    TACH_ROLE_CONSTANT,
    TACH_ROLE_STATE,
    TACH_ROLE_TEMPORARY
} tach_role;

typedef struct {
    tach_role role;
    tach_dtype dtype;
    size_t rank;
    const tach_size *shape;
    const void *values; /* of a constant that is read while the graph runs */
    size_t state;       /* the index of a state tensor's state */
    /* The rest is set by tach_arrange_graph, for temporaries. A local one is used within one split
     * stage, so only a block of its rows exists, in each thread. */
    bool is_local;
    bool may_pad_rows;
    size_t slot; /* TACH_ABSENT if no node uses the tensor */
} tach_graph_tensor;

typedef struct {
    size_t tensor; /* TACH_ABSENT where an optional view is left out */
    tach_size start;
    size_t rank;
    const tach_size *shape;
    const tach_size *strides;
} tach_view;

typedef struct {
    const char *name;
    size_t tensor;
} tach_named_tensor;

typedef struct {
    const char *name; /* of the source's input */
    const char *output_name;
    size_t input_position;
    size_t output_position;
    tach_view view;
    tach_size kept;
} tach_graph_state;

typedef struct {
    const char *word; /* NULL for a size */
    tach_size size;
} tach_option;

typedef struct tach_kind tach_kind;

typedef struct {
    const tach_kind *kind;
    const char *name;
    size_t input_count;
    size_t view_count;
    const tach_view *views; /* the inputs, then the outputs */
    size_t weight_count;
    const size_t *weights;
    size_t option_count;
    const tach_option *options;
    void *parameters; /* the kind's own: what it made of the options and the weights */
} tach_node;

/* Consecutive nodes. If the stage is split, they all treat axis 0 of their views as independent
 * items, and a block of items goes through all of them while it is in cache. Otherwise the stage is
 * one item. */
typedef struct {
    size_t first_node;
    size_t end_node;
    bool is_split;
    tach_size items;
    size_t first_slot; /* those of its local tensors */
    size_t end_slot;
} tach_stage;

typedef struct tach_graph_block tach_graph_block;

struct tach_graph {
    tach_precision precision;
    size_t axis_count;
    const char *const *axes;
    size_t formula_count;
    tach_formula *formulas;
    size_t requirement_count;
    tach_requirement *requirements;
    size_t tensor_count;
    tach_graph_tensor *tensors;
    size_t input_count;
    const tach_named_tensor *inputs;
    size_t output_count;
    const tach_named_tensor *outputs;
    size_t state_count;
    tach_graph_state *states;
    size_t node_count;
    tach_node *nodes;
    size_t padding_mask; /* an index into `inputs`, or TACH_ABSENT */

    size_t stage_count;
    tach_stage *stages;
    /* Temporaries whose lifetimes do not overlap share a slot. The first `arena_slots` are in the
     * session's arena, and the others belong to stages. */
    size_t arena_slots;
    size_t slot_count;
    bool flushes_subnormals;

    tach_graph_block *blocks; /* all the memory that the graph owns */
    char *spare;
    size_t spare_bytes;
};

extern const char *const tach_dtype_names[TACH_DTYPE_COUNT];

static inline size_t tach_dtype_bytes(tach_dtype dtype) {
    static const unsigned char bytes[TACH_DTYPE_COUNT] = {4, 4, 8, 1, 2, 1, 1};
    return bytes[dtype];
}

/* Makes an empty graph. It also chooses the kernels and looks for an NVTX tool, so that no run has
 * to. */
tach_status tach_graph_new(tach_precision precision, tach_graph **out);

/* Gives zeroed memory that lasts as long as the graph, or NULL with the thread's message set. From
 * a cache line's size on, it is aligned to one. */
void *tach_graph_allocate(tach_graph *graph, size_t count, size_t size);

/* Makes the graph the owner of a block from tach_allocate. On failure it releases the block. */
tach_status tach_graph_adopt(tach_graph *graph, void *block);

/* Where the values of constant tensors come from. `read` fills in all of one. */
typedef struct {
    tach_status (*read)(const void *context, size_t tensor, void *into);
    const void *context;
} tach_constants;

/* Checks all that does not depend on a call's sizes. The caller has checked that indices and size
 * entries are in range. */
tach_status tach_check_graph(tach_graph *graph);

/* The part of that for the padding mask. */
tach_status tach_check_padding(const tach_graph *graph);

/* Reads the constants, and packs the weights. */
tach_status tach_pack_graph(tach_graph *graph, const tach_constants *constants);

/* At int8, lets norms and activations quantize the rows of the products that follow them. */
tach_status tach_fuse_quantizing(tach_graph *graph);

/* Groups the nodes into stages, of at most `most_nodes` if split, and gives each temporary a slot.
 */
tach_status tach_arrange_graph(tach_graph *graph, size_t most_nodes);

#endif
