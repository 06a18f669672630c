/* Leaves out an encoder's padded tokens. Sequences of like length run together, cut off after the
 * longest of them. */
#include <string.h>

#include "core/sort.h"
#include "graph/kind.h"
#include "graph/scalars.h"
#include "graph/session.h"

/* Another group reads all the weights again. That is worth it for a sequence that is shorter than
 * the group's first by more than this. */
#define MOST_PADDING_IN_A_GROUP ((size_t)6)

typedef struct {
    size_t length;
    size_t index;
} sequence;

static const tach_graph_tensor *mask_of(const tach_graph *graph) {
    return &graph->tensors[graph->inputs[graph->padding_mask].tensor];
}

static bool is_free_axis(const tach_graph *graph, tach_size size) {
    return !tach_is_fixed(size) && (size_t)(size - TACH_FIRST_ENTRY) < graph->axis_count;
}

static bool has_length_axis(const tach_graph *graph, const tach_graph_tensor *tensor) {
    return tensor->role == TACH_ROLE_INPUT && tensor->rank > 1 &&
           tensor->shape[1] == mask_of(graph)->shape[1];
}

tach_status tach_check_padding(const tach_graph *graph) {
    if (graph->padding_mask == TACH_ABSENT) return TACH_OK;
    const tach_graph_tensor *mask = mask_of(graph);
    const unsigned dtypes = TACH_NUMBERS | TACH_BOOLS;
    bool fits = graph->state_count == 0 && mask->rank == 2 &&
                (dtypes & TACH_DTYPE_BIT(mask->dtype)) && is_free_axis(graph, mask->shape[1]) &&
                mask->shape[0] != mask->shape[1] &&
                (mask->shape[0] == 1 || is_free_axis(graph, mask->shape[0]));
    for (const tach_graph_tensor *t = graph->tensors;
         fits && t < graph->tensors + graph->tensor_count; t++) {
        if (t->role != TACH_ROLE_INPUT && t->role != TACH_ROLE_OUTPUT) continue;
        const size_t leading = 1 + has_length_axis(graph, t);
        fits = t->rank > 0 && t->shape[0] == mask->shape[0] &&
               tach_all_fixed(t->shape + leading, t->rank - leading);
    }
    TACH_EXPECT(fits, "its padding mask does not fit its inputs and outputs");
    return TACH_OK;
}

/* Numbers the inputs, and then the outputs. */
static size_t tensor_of_port(const tach_graph *graph, size_t port) {
    return port < graph->input_count ? graph->inputs[port].tensor
                                     : graph->outputs[port - graph->input_count].tensor;
}

static size_t port_bytes(const tach_plan *plan, size_t port) {
    const size_t tensor = tensor_of_port(plan->graph, port);
    return plan->lengths[tensor] * tach_dtype_bytes(plan->graph->tensors[tensor].dtype);
}

static size_t list_bytes(size_t batch) {
    return tach_round_up(batch * sizeof(sequence), TACH_CACHE_LINE);
}

/* The list of sequences, and then a group's copy of each input and output. */
size_t tach_padding_bytes(const tach_plan *plan) {
    const tach_graph *graph = plan->graph;
    if (graph->padding_mask == TACH_ABSENT) return 0;
    size_t bytes = list_bytes((size_t)tach_size_value(mask_of(graph)->shape[0], plan->entries));
    for (size_t port = 0; port < graph->input_count + graph->output_count; port++)
        bytes += tach_round_up(port_bytes(plan, port), TACH_CACHE_LINE);
    return bytes;
}

static double mask_at(const void *mask, size_t index, tach_dtype dtype) {
    if (dtype == TACH_DTYPE_FLOAT32) return ((const float *)mask)[index];
    return (double)tach_integer_at(mask, (ptrdiff_t)index, dtype);
}

/* The importer's proof needs a token whose mask is 1. A sequence that ends in none stays whole. */
static size_t length_of(const void *mask, size_t index, size_t padded_length, tach_dtype dtype) {
    size_t length = padded_length;
    while (length > 0 && mask_at(mask, index * padded_length + length - 1, dtype) == 0) length--;
    const bool ends_in_a_token =
        length > 0 && mask_at(mask, index * padded_length + length - 1, dtype) == 1;
    return ends_in_a_token ? length : padded_length;
}

static bool is_longer(const void *a, const void *b) {
    return ((const sequence *)a)->length > ((const sequence *)b)->length;
}

/* A call's arrays, and the sizes that they have. */
typedef struct {
    tach_session *session;
    const void *const *inputs;
    void *const *outputs;
    size_t sizes[TACH_GRAPH_MAX_AXES];
    size_t batch;
    size_t length;
} padded_call;

/* Copies the group's inputs to their places, or its outputs from theirs. */
static void copy_ports(const padded_call *call, const sequence *group, size_t count,
                       bool is_input) {
    tach_session *session = call->session;
    const tach_graph *graph = session->graph;
    char *place = session->padding_memory + list_bytes(call->batch);
    for (size_t port = 0; port < graph->input_count + graph->output_count; port++) {
        const size_t tensor = tensor_of_port(graph, port),
                     bytes = port_bytes(session->plan, port) / count;
        const bool is_cut = has_length_axis(graph, &graph->tensors[tensor]);
        const size_t stride = is_cut ? bytes / tach_max(group->length, 1) * call->length : bytes;
        session->bases[tensor] = place;
        for (size_t i = 0; is_input == (port < graph->input_count) && i < count; i++) {
            const size_t offset = group[i].index * stride;
            if (is_input) {
                memcpy(place + i * bytes, (const char *)call->inputs[port] + offset, bytes);
            } else {
                memcpy((char *)call->outputs[port - graph->input_count] + offset, place + i * bytes,
                       bytes);
            }
        }
        place += tach_round_up(count * bytes, TACH_CACHE_LINE);
    }
}

static tach_status plan_group(const padded_call *call, size_t count, size_t length) {
    const tach_size *shape = mask_of(call->session->graph)->shape;
    size_t sizes[TACH_GRAPH_MAX_AXES];
    memcpy(sizes, call->sizes, sizeof sizes);
    if (!tach_is_fixed(shape[0])) sizes[shape[0] - TACH_FIRST_ENTRY] = count;
    sizes[shape[1] - TACH_FIRST_ENTRY] = length;
    return tach_session_plan(call->session, sizes, false);
}

/* Gives TACH_UNSUPPORTED if the model cannot take a group's sizes. */
static tach_status run_groups(const padded_call *call, const sequence *sorted,
                              const tach_stop_check *stop_check) {
    for (size_t first = 0, count = 0; first < call->batch; first += count) {
        const sequence *group = sorted + first;
        for (count = 1; first + count < call->batch; count++) {
            if (group->length - group[count].length > MOST_PADDING_IN_A_GROUP) break;
        }
        if (plan_group(call, count, group->length) != TACH_OK) return TACH_UNSUPPORTED;
        copy_ports(call, group, count, true);
        TACH_TRY(tach_session_run_plan(call->session, stop_check));
        copy_ports(call, group, count, false);
    }
    return TACH_OK;
}

tach_status tach_run_without_padding(tach_session *session, const void *const *inputs,
                                     void *const *outputs, const tach_stop_check *stop_check) {
    const tach_graph *graph = session->graph;
    const tach_graph_tensor *mask = mask_of(graph);
    padded_call call = {session, inputs, outputs,
                        .batch = (size_t)tach_size_value(mask->shape[0], session->plan->entries),
                        .length = (size_t)tach_size_value(mask->shape[1], session->plan->entries)};
    memcpy(call.sizes, session->plan->sizes, sizeof call.sizes);
    sequence *sequences = (sequence *)session->padding_memory;
    bool has_padding = false;
    for (size_t i = 0; i < call.batch; i++) {
        sequences[i] =
            (sequence){length_of(inputs[graph->padding_mask], i, call.length, mask->dtype), i};
        has_padding |= sequences[i].length < call.length;
    }
    if (!has_padding) return TACH_UNSUPPORTED;
    tach_sort(sequences, call.batch, sizeof *sequences, is_longer);
    const tach_status status = run_groups(&call, sequences, stop_check);
    TACH_TRY(tach_session_plan(session, call.sizes, false));
    return status;
}
