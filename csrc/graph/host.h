/* What the Python binding needs beyond the public functions: constants that lie in its own memory,
 * and sessions that grow to any sizes. It is valid C++, and none of it is exported. */
#ifndef TACH_GRAPH_HOST_H
#define TACH_GRAPH_HOST_H

#include "graph/graph.h"

/* Asked between steps, on the calling thread, whether to give up the call. */
typedef struct {
    bool (*should_stop)(void *context);
    void *context;
} tach_stop_check;

/* What a session knows about the sizes that it was last fitted to. It lasts as long as the session.
 */
typedef struct {
    const int64_t *entries; /* the free axes, then the formulas */
    size_t work;            /* of a call, in the units of core/pool.h */
} tach_fitted;

/* Makes a session with no memory for tensors yet. */
tach_status tach_session_new(const tach_graph *graph, tach_session **out);

/* Plans for `sizes`, and allocates what is lacking for them and for today's thread count. The state
 * is kept. */
tach_status tach_session_grow(tach_session *session, const size_t *sizes, tach_fitted *out);

/* These three work at the sizes that were last fitted, and check no pointer. The first gives
 * TACH_STOPPED if `stop_check`, which may be NULL, asks for that. */
tach_status tach_session_execute(tach_session *session, const void *const *inputs,
                                 void *const *outputs, const tach_stop_check *stop_check);
tach_status tach_read_state(tach_session *session, void *const *states);
void tach_write_state(tach_session *session, const void *const *states);

#endif
