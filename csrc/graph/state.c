/* Keeps a session's state from one call to the next. */
#include <string.h>

#include "core/allocator.h"
#include "graph/kind.h"
#include "graph/session.h"
#include "kernels/copy.h"

/* A plain state's two halves trade places, and nothing is ever copied. */
static bool swaps_halves(const tach_state_plan *state) {
    return state->has_separate_parts && state->length == 2 * state->kept;
}

/* A long history gets as much room again to slide in, so that on average a call copies no more than
 * it adds. */
static size_t capacity_for(const tach_state_plan *state) {
    return state->length + (2 * state->kept > state->length ? state->kept : 0);
}

bool tach_windows_fit(const tach_session *session) {
    for (size_t i = 0; i < session->graph->state_count; i++) {
        if (session->windows[i].capacity < session->plan->states[i].length) return false;
    }
    return true;
}

tach_status tach_grow_windows(tach_session *session) {
    for (size_t i = 0; i < session->graph->state_count; i++) {
        tach_state_window *window = &session->windows[i];
        const size_t capacity = capacity_for(&session->plan->states[i]);
        if (window->buffer && window->capacity >= capacity) continue;
        char *buffer = tach_allocate(1, capacity);
        if (!buffer) return TACH_OUT_OF_MEMORY;
        memset(buffer, 0, capacity);
        if (window->buffer) memcpy(buffer, window->buffer + window->position, window->kept);
        tach_release(window->buffer);
        *window = (tach_state_window){buffer, capacity, 0, window->kept, window->shape_hash};
    }
    return TACH_OK;
}

void tach_session_reset(tach_session *session) {
    if (!session) return;
    session->has_sized_state = false;
    for (size_t i = 0; i < session->graph->state_count; i++)
        session->windows[i].position = session->windows[i].kept = 0;
}

tach_status tach_open_windows(tach_session *session) {
    const tach_graph *graph = session->graph;
    for (size_t i = 0; i < graph->state_count; i++) {
        const tach_state_plan *state = &session->plan->states[i];
        tach_state_window *window = &session->windows[i];
        if (!session->has_sized_state) {
            memset(window->buffer, 0, state->kept);
        } else if (window->kept != state->kept || window->shape_hash != state->shape_hash) {
            return tach_refuse_sizes(graph, session->plan->sizes,
                                     "the state would change its size; reset it first");
        }
        const bool is_swapped = swaps_halves(state) && window->position == state->kept;
        if (!is_swapped && window->position > 0 &&
            (swaps_halves(state) || window->position + state->length > window->capacity)) {
            memmove(window->buffer, window->buffer + window->position, state->kept);
            window->position = 0;
        }
        char *start = window->buffer + window->position;
        session->bases[graph->states[i].view.tensor] = start;
        session->bases[graph->tensor_count + i] = is_swapped ? window->buffer : start + state->kept;
    }
    return TACH_OK;
}

void tach_advance_windows(tach_session *session) {
    for (size_t i = 0; i < session->graph->state_count; i++) {
        const tach_state_plan *state = &session->plan->states[i];
        tach_state_window *window = &session->windows[i];
        const size_t slid = window->position + state->length - state->kept;
        window->position = swaps_halves(state) && window->position > 0 ? 0 : slid;
        window->kept = state->kept;
        window->shape_hash = state->shape_hash;
    }
    session->has_sized_state = true;
}

/* Between a state's own layout and the caller's array, which is in C order. */
static void copy_state(const tach_session *session, size_t index, char *array, bool is_reading) {
    const tach_view *view = &session->graph->states[index].view;
    const tach_state_window *window = &session->windows[index];
    const size_t bytes = tach_dtype_bytes(tach_view_dtype(session->graph, view));
    tach_extent extent;
    if (!tach_evaluate_view(view, session->plan->entries, session->plan->lengths[view->tensor],
                            &extent))
        return;
    ptrdiff_t in_order[TACH_GRAPH_MAX_RANK], stride = 1;
    for (size_t axis = extent.rank; axis-- > 0; stride *= (ptrdiff_t)extent.shape[axis])
        in_order[axis] = stride;
    const ptrdiff_t *const strides[] = {is_reading ? extent.strides : in_order,
                                        is_reading ? in_order : extent.strides};
    tach_loops nest;
    tach_make_loops(&nest, extent.rank, extent.shape, 2, strides, false);
    tach_order_for_copy(&nest);
    char *own = window->buffer + window->position + extent.start * bytes;
    tach_copy(tach_chosen_kernels(), &(tach_copy_job){&nest, 1, bytes, is_reading ? own : array,
                                                      is_reading ? array : own, 1});
}

tach_status tach_read_state(tach_session *session, void *const *states) {
    TACH_TRY(tach_open_windows(session));
    for (size_t i = 0; i < session->graph->state_count; i++)
        copy_state(session, i, states[i], true);
    return TACH_OK;
}

void tach_write_state(tach_session *session, const void *const *states) {
    for (size_t i = 0; i < session->graph->state_count; i++) {
        tach_state_window *window = &session->windows[i];
        window->position = 0;
        window->kept = session->plan->states[i].kept;
        window->shape_hash = session->plan->states[i].shape_hash;
        memset(window->buffer, 0, window->kept);
        copy_state(session, i, (char *)states[i], false);
    }
    session->has_sized_state = true;
}
