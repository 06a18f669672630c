#include "graph/session.h"

#include <inttypes.h>
#include <string.h>

#include "core/allocator.h"
#include "core/error.h"
#include "core/subnormals.h"
#include "graph/sizes.h"

tach_status tach_session_new(const tach_graph *graph, tach_session **out) {
    const size_t base_bytes = (graph->tensor_count + graph->state_count) * sizeof(char *);
    const size_t bytes = sizeof **out + base_bytes + graph->state_count * sizeof(tach_state_window);
    tach_session *session = tach_allocate(1, bytes);
    if (!session) return TACH_OUT_OF_MEMORY;
    memset(session, 0, bytes);
    session->graph = graph;
    session->bases = (char **)(session + 1);
    session->windows = (tach_state_window *)((char *)session->bases + base_bytes);
    for (size_t i = 0; i < graph->tensor_count; i++)
        session->bases[i] = (char *)graph->tensors[i].values;
    if (tach_plan_create(graph, &session->plan) != TACH_OK) {
        tach_release(session);
        return TACH_OUT_OF_MEMORY;
    }
    *out = session;
    return TACH_OK;
}

void tach_session_free(tach_session *session) {
    if (!session) return;
    for (size_t i = 0; i < session->graph->state_count; i++)
        tach_release(session->windows[i].buffer);
    tach_release(session->arena);
    tach_release(session->plan);
    tach_release(session);
}

/* The lanes that the plan needs: for its best blocks on `threads`, or if that is 0 for one item. */
static tach_stage_memory needs_of(const tach_plan *plan, size_t threads) {
    tach_stage_memory needs = {.locals.count = 1, .scratch.count = tach_max(threads, 1)};
    const tach_stage_plan *const end = plan->stages + plan->graph->stage_count;
    for (const tach_stage_plan *stage = plan->stages; stage < end; stage++) {
        const size_t block = tach_min(stage->items, threads > 0 ? stage->block : 1);
        const size_t scratch = stage->fixed_scratch_bytes + block * stage->scratch_bytes;
        needs.locals.bytes = tach_max(needs.locals.bytes, block * stage->local_bytes);
        needs.scratch.bytes =
            tach_max(needs.scratch.bytes, tach_round_up(scratch, TACH_CACHE_LINE));
        const size_t busy = tach_divide_up(stage->items, stage->share) / 2;
        needs.locals.count = tach_max(needs.locals.count, tach_min(threads, busy));
    }
    return needs;
}

static bool covers(tach_lanes have, tach_lanes need) {
    return have.bytes >= need.bytes && have.count >= need.count;
}

static bool has_room(const tach_session *session, tach_stage_memory needs) {
    return session->arena_bytes >= session->plan->arena_bytes &&
           session->padding_bytes >= tach_padding_bytes(session->plan) &&
           covers(session->memory.locals, needs.locals) &&
           covers(session->memory.scratch, needs.scratch);
}

static tach_lanes covering(tach_lanes a, tach_lanes b) {
    return (tach_lanes){NULL, tach_max(a.bytes, b.bytes), tach_max(a.count, b.count)};
}

static size_t state_bytes(const tach_plan *plan) {
    size_t bytes = 0;
    for (size_t i = 0; i < plan->graph->state_count; i++) bytes += 2 * plan->states[i].length;
    return bytes;
}

static tach_status grow_memory(tach_session *session, tach_stage_memory needs) {
    const tach_plan *plan = session->plan;
    tach_lanes locals = covering(session->memory.locals, needs.locals);
    tach_lanes scratch = covering(session->memory.scratch, needs.scratch);
    const size_t arena_bytes = tach_max(session->arena_bytes, plan->arena_bytes);
    const size_t padding_bytes = tach_max(session->padding_bytes, tach_padding_bytes(plan));
    const size_t bytes =
        arena_bytes + padding_bytes + locals.bytes * locals.count + scratch.bytes * scratch.count;
    if (tach_max(locals.bytes, scratch.bytes) > TACH_MAX_SESSION_BYTES ||
        bytes + state_bytes(plan) > TACH_MAX_SESSION_BYTES) {
        return tach_refuse_sizes(session->graph, plan->sizes,
                                 "the graph needs more than the limit of 64 GiB of memory");
    }
    if (has_room(session, needs)) return TACH_OK;
    char *arena = tach_allocate(1, bytes);
    if (!arena) return TACH_OUT_OF_MEMORY;
    tach_release(session->arena);
    /* So no run waits for a page fault, and a bad file cannot read what the heap held. */
    memset(arena, 0, bytes);
    locals.start = arena + arena_bytes;
    scratch.start = locals.start + locals.bytes * locals.count;
    session->padding_memory = arena + (bytes - padding_bytes);
    session->padding_bytes = padding_bytes;
    session->arena = arena;
    session->arena_bytes = arena_bytes;
    session->memory.locals = locals;
    session->memory.scratch = scratch;
    return TACH_OK;
}

tach_status tach_session_plan(tach_session *session, const size_t *sizes, bool may_grow) {
    const tach_graph *graph = session->graph;
    tach_plan *plan = session->plan;
    session->fits = false;
    TACH_TRY(tach_plan_for(plan, sizes));
    if (may_grow) {
        TACH_TRY(grow_memory(session, needs_of(plan, (size_t)tach_get_num_threads())));
        TACH_TRY(tach_grow_windows(session));
    } else if (!has_room(session, needs_of(plan, 0)) || !tach_windows_fit(session)) {
        return tach_refuse_sizes(graph, plan->sizes,
                                 "the graph needs more memory than at the session's maxima");
    }
    for (size_t i = 0; i < graph->tensor_count; i++) {
        const size_t slot = graph->tensors[i].slot;
        if (slot < graph->arena_slots)
            session->bases[i] = session->arena + plan->slot_offsets[slot];
    }
    session->fits = true;
    return TACH_OK;
}

tach_status tach_session_grow(tach_session *session, const size_t *sizes, tach_fitted *out) {
    TACH_TRY(tach_session_plan(session, sizes, true));
    *out = (tach_fitted){session->plan->entries, session->plan->work};
    return TACH_OK;
}

tach_status tach_session_create(const tach_graph *graph, const size_t *max_sizes,
                                tach_session **out) {
    if (out) *out = NULL;
    if (!graph || !out) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "tach_session_create: %s is NULL",
                         graph ? "out" : "graph");
    }
    tach_session *session = NULL;
    TACH_TRY(tach_session_new(graph, &session));
    for (size_t i = 0; i < graph->axis_count; i++)
        session->max_sizes[i] = max_sizes ? max_sizes[i] : 1;
    const tach_status status = tach_session_plan(session, session->max_sizes, true);
    if (status == TACH_OK) {
        *out = session;
    } else {
        tach_session_free(session);
    }
    return status;
}

tach_status tach_session_run_plan(tach_session *session, const tach_stop_check *stop_check) {
    const tach_graph *graph = session->graph;
    if (graph->state_count > 0) TACH_TRY(tach_open_windows(session));

    tach_fault fault = {.stop_check = stop_check};
    session->is_odd_call = !session->is_odd_call;
    const tach_frame first =
        tach_first_frame(session->bases, &session->memory, &fault, session->is_odd_call);
    const tach_float_mode mode = graph->flushes_subnormals ? tach_flush_subnormals() : 0;
    const tach_stage_plan *const end = session->plan->stages + graph->stage_count;
    for (const tach_stage_plan *stage = session->plan->stages; stage < end; stage++)
        tach_run_stage(stage, stage->items, &session->memory, &first);
    if (graph->flushes_subnormals) tach_set_float_mode(mode);

    if (atomic_load_explicit(&fault.is_set, memory_order_relaxed)) {
        if (!fault.node) return TACH_FAIL(TACH_STOPPED, "the call was stopped");
        return TACH_FAIL(TACH_INVALID_ARGUMENT,
                         "node '%.200s' got the index %" PRId64 ", which is outside an axis of %zu",
                         fault.node->name, fault.index, fault.limit);
    }
    if (graph->state_count > 0) tach_advance_windows(session);
    return TACH_OK;
}

tach_status tach_session_execute(tach_session *session, const void *const *inputs,
                                 void *const *outputs, const tach_stop_check *stop_check) {
    const tach_graph *graph = session->graph;
    if (graph->padding_mask != TACH_ABSENT) {
        const tach_status status = tach_run_without_padding(session, inputs, outputs, stop_check);
        if (status != TACH_UNSUPPORTED) return status;
    }
    char **bases = session->bases;
    for (size_t i = 0; i < graph->input_count; i++)
        bases[graph->inputs[i].tensor] = (char *)inputs[i];
    for (size_t i = 0; i < graph->output_count; i++) bases[graph->outputs[i].tensor] = outputs[i];
    return tach_session_run_plan(session, stop_check);
}

static tach_status fit_within_maxima(const char *caller, tach_session *session,
                                     const size_t *sizes) {
    if (!session) return TACH_FAIL(TACH_INVALID_ARGUMENT, "%s: session is NULL", caller);
    if (!sizes) sizes = session->max_sizes;
    bool fits = session->fits;
    for (size_t i = 0; i < session->graph->axis_count; i++) {
        fits &= session->plan->sizes[i] == sizes[i];
        if (sizes[i] <= session->max_sizes[i]) continue;
        return TACH_FAIL(TACH_INVALID_ARGUMENT,
                         "%s: the axis '%.60s' is %zu, but the session was made for up to %zu",
                         caller, session->graph->axes[i], sizes[i], session->max_sizes[i]);
    }
    return fits ? TACH_OK : tach_session_plan(session, sizes, false);
}

static size_t bytes_of(const tach_session *session, size_t tensor) {
    return session->plan->lengths[tensor] * tach_dtype_bytes(session->graph->tensors[tensor].dtype);
}

static tach_status check_pointer(const char *caller, const tach_session *session,
                                 const void *const *pointers, size_t index, size_t tensor,
                                 const char *name) {
    const size_t alignment = tach_dtype_bytes(session->graph->tensors[tensor].dtype);
    if (pointers && pointers[index] && ((uintptr_t)pointers[index] & (alignment - 1)) == 0)
        return TACH_OK;
    return TACH_FAIL(TACH_INVALID_ARGUMENT, "%s: the pointer for '%.60s' is NULL or misaligned",
                     caller, name);
}

static tach_status check_buffers(const tach_session *session, const void *const *inputs,
                                 const void *const *outputs) {
    static const char caller[] = "tach_session_run";
    const tach_graph *graph = session->graph;
    for (size_t i = 0; i < graph->input_count; i++) {
        const tach_named_tensor *input = &graph->inputs[i];
        TACH_TRY(check_pointer(caller, session, inputs, i, input->tensor, input->name));
    }
    for (size_t o = 0; o < graph->output_count; o++) {
        const tach_named_tensor *output = &graph->outputs[o];
        TACH_TRY(check_pointer(caller, session, outputs, o, output->tensor, output->name));
        /* The inputs, and then the outputs before this one. */
        const size_t y_bytes = bytes_of(session, output->tensor), count = graph->input_count;
        for (size_t i = 0; y_bytes > 0 && i < count + o; i++) {
            const tach_named_tensor *other =
                i < count ? &graph->inputs[i] : &graph->outputs[i - count];
            const uintptr_t x = (uintptr_t)(i < count ? inputs[i] : outputs[i - count]);
            const uintptr_t y = (uintptr_t)outputs[o];
            const size_t x_bytes = bytes_of(session, other->tensor);
            if (x_bytes == 0 || (y - x >= x_bytes && x - y >= y_bytes)) continue;
            return TACH_FAIL(TACH_INVALID_ARGUMENT,
                             "%s: the output '%.60s' overlaps the %s '%.60s'", caller, output->name,
                             i < count ? "input" : "output", other->name);
        }
    }
    return TACH_OK;
}

tach_status tach_session_run(tach_session *session, const size_t *sizes, const void *const *inputs,
                             void *const *outputs) {
    TACH_TRY(fit_within_maxima(__func__, session, sizes));
    TACH_TRY(check_buffers(session, inputs, (const void *const *)outputs));
    return tach_session_execute(session, inputs, outputs, NULL);
}

static tach_status check_state_call(const char *caller, tach_session *session, const size_t *sizes,
                                    const void *const *states) {
    TACH_TRY(fit_within_maxima(caller, session, sizes));
    for (size_t i = 0; i < session->graph->state_count; i++) {
        const tach_graph_state *state = &session->graph->states[i];
        TACH_TRY(check_pointer(caller, session, states, i, state->view.tensor, state->name));
    }
    return TACH_OK;
}

tach_status tach_session_get_state(tach_session *session, const size_t *sizes,
                                   void *const *states) {
    TACH_TRY(check_state_call(__func__, session, sizes, (const void *const *)states));
    return tach_read_state(session, states);
}

tach_status tach_session_set_state(tach_session *session, const size_t *sizes,
                                   const void *const *states) {
    TACH_TRY(check_state_call(__func__, session, sizes, states));
    tach_write_state(session, states);
    return TACH_OK;
}
