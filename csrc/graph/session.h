/* What a session holds. */
#ifndef TACH_GRAPH_SESSION_H
#define TACH_GRAPH_SESSION_H

#include "graph/run.h"

/* A state tensor is a window on a buffer. After each call it slides forward, so that its end
 * becomes its start, and only at the buffer's end are the kept values copied back. All in bytes. */
typedef struct {
    char *buffer;
    size_t capacity;
    size_t position;
    size_t kept; /* 0 until the state has a size */
    uint64_t shape_hash;
} tach_state_window;

struct tach_session {
    tach_plan *plan;
    const tach_graph *graph;
    size_t max_sizes[TACH_GRAPH_MAX_AXES];
    char **bases;
    tach_state_window *windows;
    bool has_sized_state;
    bool fits;   /* the plan can be run, and the memory is laid out for it */
    char *arena; /* the start of one block, which holds the lanes too */
    size_t arena_bytes;
    tach_stage_memory memory;
    bool is_odd_call;
    char *padding_memory; /* the end of that block */
    size_t padding_bytes;
};

/* Plans for `sizes`. Unless `may_grow`, they must fit the memory that the session has. */
tach_status tach_session_plan(tach_session *session, const size_t *sizes, bool may_grow);

/* Runs the plan once, on the tensors that the bases point to. */
tach_status tach_session_run_plan(tach_session *session, const tach_stop_check *stop_check);

/* The functions of graph/padding.c. */

size_t tach_padding_bytes(const tach_plan *plan);
/* Gives TACH_UNSUPPORTED where there is nothing to leave out, or the model cannot take the shorter
 * sizes. The plan is then as it was, and the caller runs it. */
tach_status tach_run_without_padding(tach_session *session, const void *const *inputs,
                                     void *const *outputs, const tach_stop_check *stop_check);

/* The functions of graph/state.c. */

/* Makes each window's buffer large enough for the plan. */
tach_status tach_grow_windows(tach_session *session);
bool tach_windows_fit(const tach_session *session);
/* Checks that the plan keeps the state's size, and points the bases at the windows. */
tach_status tach_open_windows(tach_session *session);
void tach_advance_windows(tach_session *session);

#endif
