/* What a program can ask about a graph's free axes, inputs, outputs and state. */
#include "core/allocator.h"
#include "core/error.h"
#include "graph/sizes.h"

size_t tach_graph_axis_count(const tach_graph *graph) { return graph ? graph->axis_count : 0; }

const char *tach_graph_axis_name(const tach_graph *graph, size_t index) {
    return index < tach_graph_axis_count(graph) ? graph->axes[index] : NULL;
}

size_t tach_graph_port_count(const tach_graph *graph, tach_port_kind kind) {
    if (!graph) return 0;
    switch (kind) {
    case TACH_INPUT: return graph->input_count;
    case TACH_OUTPUT: return graph->output_count;
    case TACH_STATE: return graph->state_count;
    }
    return 0;
}

/* Fills in what does not depend on the sizes, and gives the shape. */
static const tach_size *find_port(const tach_graph *graph, tach_port_kind kind, size_t index,
                                  tach_port *out) {
    if (kind == TACH_STATE) {
        const tach_graph_state *state = &graph->states[index];
        *out = (tach_port){state->name, graph->tensors[state->view.tensor].dtype,
                           .rank = state->view.rank};
        return state->view.shape;
    }
    const tach_named_tensor *port = (kind == TACH_INPUT ? graph->inputs : graph->outputs) + index;
    const tach_graph_tensor *tensor = &graph->tensors[port->tensor];
    *out = (tach_port){port->name, tensor->dtype, .rank = tensor->rank};
    return tensor->shape;
}

tach_status tach_graph_port(const tach_graph *graph, tach_port_kind kind, size_t index,
                            const size_t *sizes, tach_port *out) {
    if (!graph || !out)
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "tach_graph_port: %s is NULL",
                         graph ? "out" : "graph");
    if (index >= tach_graph_port_count(graph, kind)) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT,
                         "tach_graph_port: the index is %zu, but there are %zu", index,
                         tach_graph_port_count(graph, kind));
    }
    const tach_size *shape = find_port(graph, kind, index, out);
    for (size_t i = 0; i < out->rank; i++) {
        const bool is_axis =
            !tach_is_fixed(shape[i]) && (size_t)(shape[i] - TACH_FIRST_ENTRY) < graph->axis_count;
        out->free_axes[i] = is_axis ? (int)(shape[i] - TACH_FIRST_ENTRY) : -1;
    }
    int64_t *entries = tach_allocate(tach_entry_count(graph), sizeof *entries);
    if (!entries) return TACH_OUT_OF_MEMORY;
    size_t elements = 0;
    const bool is_valid = tach_evaluate_sizes(graph, sizes, entries) &&
                          tach_evaluate_shape(shape, out->rank, entries, out->shape, &elements);
    tach_release(entries);
    out->bytes = elements * tach_dtype_bytes(out->dtype);
    return is_valid ? TACH_OK
                    : tach_refuse_sizes(graph, sizes,
                                        "an axis is negative, or beyond the limit of 2^40");
}
