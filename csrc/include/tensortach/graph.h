/* Inference with any model that `tensortach convert` or Graph.save has written.
 *
 * A graph is read-only, so threads share it. Each thread, and each stream of a model with state,
 * has its own session.
 *
 * A free axis, such as the batch, takes its size from each call. A list of `sizes` has one entry
 * for each free axis, in the order of tach_graph_axis_name. */
#ifndef TENSORTACH_GRAPH_H
#define TENSORTACH_GRAPH_H

#include <stddef.h>

#include "tensortach/status.h"
#include "tensortach/types.h"

#define TACH_GRAPH_MAX_RANK 12
#define TACH_GRAPH_MAX_AXES 16

typedef struct tach_graph tach_graph;
typedef struct tach_session tach_session;

/* The type of a tensor's values. A bool takes one byte. */
typedef enum tach_dtype {
    TACH_DTYPE_FLOAT32 = 0,
    TACH_DTYPE_INT32 = 1,
    TACH_DTYPE_INT64 = 2,
    TACH_DTYPE_BOOL = 3,
    TACH_DTYPE_FLOAT16 = 4,
    TACH_DTYPE_INT8 = 5,
    TACH_DTYPE_UINT8 = 6
} tach_dtype;

typedef enum tach_port_kind { TACH_INPUT = 0, TACH_OUTPUT = 1, TACH_STATE = 2 } tach_port_kind;

/* An input, an output or a part of the state. Its values are contiguous, in C order. */
typedef struct tach_port {
    const char *name; /* UTF-8 that lasts as long as the graph. A state has its input's name. */
    tach_dtype dtype;
    size_t rank;
    size_t shape[TACH_GRAPH_MAX_RANK];
    /* The index of the free axis that each axis is, or -1 if it is fixed or computed. */
    int free_axes[TACH_GRAPH_MAX_RANK];
    size_t bytes;
} tach_port;

/* Reads a graph's or an MLP's file, and packs its weights at `precision`, whichever it was saved
 * at. On failure `*out` is NULL, and the status is TACH_IO_ERROR, TACH_INVALID_FILE,
 * TACH_OUT_OF_MEMORY, or TACH_UNSUPPORTED for a newer format or weights that `precision` cannot
 * hold. The file may be untrusted. Limits: 4 GiB, 100,000 nodes, and 12 axes to a tensor. */
TACH_API tach_status tach_graph_load(const char *path, tach_precision precision, tach_graph **out);

/* The same, from a file's `size` bytes, at any alignment. They are not kept. */
TACH_API tach_status tach_graph_load_memory(const void *bytes, size_t size,
                                            tach_precision precision, tach_graph **out);

/* Free its sessions first. NULL is allowed. */
TACH_API void tach_graph_free(tach_graph *graph);

/* The number of free axes; 0 for NULL. */
TACH_API size_t tach_graph_axis_count(const tach_graph *graph);

/* UTF-8 that lasts as long as the graph; NULL past the last axis. */
TACH_API const char *tach_graph_axis_name(const tach_graph *graph, size_t index);

/* The number of inputs, outputs or states. The first two leave out the state. 0 for NULL. */
TACH_API size_t tach_graph_port_count(const tach_graph *graph, tach_port_kind kind);

/* Describes one of them, with its shape at `sizes`; NULL means all 1. It may allocate. */
TACH_API tach_status tach_graph_port(const tach_graph *graph, tach_port_kind kind, size_t index,
                                     const size_t *sizes, tach_port *out);

/* Allocates all that calls of up to `max_sizes` need; NULL means all 1. The state starts as zeros.
 * The session has scratch memory for the thread count that is set now. On failure `*out` is NULL.
 * Limit: 64 GiB. */
TACH_API tach_status tach_session_create(const tach_graph *graph, const size_t *max_sizes,
                                         tach_session **out);

/* NULL is allowed. */
TACH_API void tach_session_free(tach_session *session);

/* Runs the graph once, and advances the state. `sizes` are this call's, or NULL for the maxima.
 * `inputs` and `outputs` hold a pointer for each, aligned for its type; an output must not overlap
 * an input or another output. On one thread it allocates nothing, takes no lock and makes no system
 * call.
 *
 * An index outside its table gives TACH_INVALID_ARGUMENT, as do sizes that the model cannot take.
 * The outputs are then unspecified, and the state is as it was. The first call after a reset fixes
 * the size of the state. Graphs with state or recurrent layers treat subnormal numbers as zero. */
TACH_API tach_status tach_session_run(tach_session *session, const size_t *sizes,
                                      const void *const *inputs, void *const *outputs);

/* Sets the state to zeros. NULL is allowed. */
TACH_API void tach_session_reset(tach_session *session);

/* These copy the whole state, with a pointer for each part. Its shapes are those at `sizes`; NULL
 * means the maxima. Setting it also fixes its size, as a first call does. Neither allocates. */
TACH_API tach_status tach_session_get_state(tach_session *session, const size_t *sizes,
                                            void *const *states);
TACH_API tach_status tach_session_set_state(tach_session *session, const size_t *sizes,
                                            const void *const *states);

#endif
