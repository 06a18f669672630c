/* Checks a graph from an untrusted file, and then packs it. */
#include <stdio.h>
#include <string.h>

#include "core/allocator.h"
#include "graph/kind.h"

/* Nodes may share weights, and each packs its own copy, so the file's size does not bound them. */
#define MAX_WEIGHT_VALUES ((size_t)1 << 32)

static tach_status in_node(const tach_node *node, tach_status status) {
    if (status == TACH_OK || status == TACH_OUT_OF_MEMORY) return status;
    char cause[256];
    (void)snprintf(cause, sizeof cause, "%s", tach_last_error());
    return TACH_FAIL(status == TACH_INVALID_ARGUMENT ? TACH_INVALID_FILE : status,
                     "%s node '%.60s': %s", node->kind->name, node->name, cause);
}

static tach_status check_tensors(const tach_graph *graph) {
    for (size_t i = 0; i < graph->tensor_count; i++) {
        const tach_graph_tensor *tensor = &graph->tensors[i];
        const bool is_fixed = tach_all_fixed(tensor->shape, tensor->rank);
        TACH_EXPECT(is_fixed || tensor->role != TACH_ROLE_CONSTANT,
                    "the shape of constant %zu depends on a free axis", i);
        size_t length = 0;
        TACH_EXPECT(!is_fixed ||
                        tach_evaluate_shape(tensor->shape, tensor->rank, NULL, NULL, &length),
                    "tensor %zu has a negative axis, or more than the limit of 2^40 values", i);
    }
    return TACH_OK;
}

/* Views that depend on a free axis are checked with each call's sizes. */
static tach_status check_bounds(const tach_graph *graph, const tach_view *view) {
    const tach_graph_tensor *tensor = &graph->tensors[view->tensor];
    if (!tach_all_fixed(tensor->shape, tensor->rank) || !tach_is_fixed(view->start) ||
        !tach_all_fixed(view->shape, view->rank) || !tach_all_fixed(view->strides, view->rank))
        return TACH_OK;
    tach_extent extent;
    TACH_EXPECT(tach_evaluate_view(view, NULL, tach_constant_length(tensor), &extent),
                "a view reaches outside tensor %zu", view->tensor);
    return TACH_OK;
}

static tach_status check_listing(const tach_graph *graph, size_t tensor, tach_role role,
                                 const char *name, bool *is_listed) {
    TACH_EXPECT(graph->tensors[tensor].role == role && !is_listed[tensor],
                "'%.60s' names tensor %zu, which has another role or another name", name, tensor);
    is_listed[tensor] = true;
    return TACH_OK;
}

static tach_status check_ports(tach_graph *graph, bool *is_listed) {
    TACH_EXPECT(graph->output_count + graph->state_count > 0, "it has no output");
    for (const tach_named_tensor *in = graph->inputs; in < graph->inputs + graph->input_count; in++)
        TACH_TRY(check_listing(graph, in->tensor, TACH_ROLE_INPUT, in->name, is_listed));
    for (size_t i = 0; i < graph->output_count; i++) {
        const tach_named_tensor *output = &graph->outputs[i];
        TACH_TRY(check_listing(graph, output->tensor, TACH_ROLE_OUTPUT, output->name, is_listed));
    }
    for (size_t i = 0; i < graph->state_count; i++) {
        const tach_graph_state *state = &graph->states[i];
        TACH_EXPECT(tach_is_present(&state->view), "the state '%.60s' has no view", state->name);
        TACH_TRY(check_listing(graph, state->view.tensor, TACH_ROLE_STATE, state->name, is_listed));
        TACH_TRY(check_bounds(graph, &state->view));
        graph->tensors[state->view.tensor].state = i;
        graph->flushes_subnormals = true;
    }
    for (size_t i = 0; i < graph->tensor_count; i++) {
        const tach_role role = graph->tensors[i].role;
        TACH_EXPECT(is_listed[i] || role == TACH_ROLE_CONSTANT || role == TACH_ROLE_TEMPORARY,
                    "tensor %zu is an input, an output or a state, but is not listed as one", i);
    }
    return TACH_OK;
}

typedef enum { AXES, INPUTS, OUTPUTS } name_list;

/* The source's inputs and outputs include the states'. NULL past the list's end. */
static const char *name_at(const tach_graph *graph, name_list list, size_t index) {
    if (list == AXES) return tach_graph_axis_name(graph, index);
    if (index < graph->state_count)
        return list == INPUTS ? graph->states[index].name : graph->states[index].output_name;
    index -= graph->state_count;
    if (list == INPUTS) return index < graph->input_count ? graph->inputs[index].name : NULL;
    return index < graph->output_count ? graph->outputs[index].name : NULL;
}

static tach_status check_names(const tach_graph *graph, name_list list) {
    static const char *const kinds[] = {"free axes", "inputs", "outputs"};
    for (size_t i = 0; name_at(graph, list, i); i++) {
        const char *name = name_at(graph, list, i);
        for (size_t j = 0; j < i; j++) {
            TACH_EXPECT(strcmp(name, name_at(graph, list, j)) != 0, "it has two %s named '%.60s'",
                        kinds[list], name);
        }
    }
    return TACH_OK;
}

static tach_status check_positions(const tach_graph *graph) {
    const size_t count = graph->state_count;
    for (const tach_graph_state *a = graph->states; a < graph->states + count; a++) {
        bool has_own_places = a->input_position < graph->input_count + count &&
                              a->output_position < graph->output_count + count;
        for (const tach_graph_state *b = graph->states; b < a; b++) {
            has_own_places &=
                a->input_position != b->input_position && a->output_position != b->output_position;
        }
        TACH_EXPECT(has_own_places, "two states have one position, or one lies beyond the last");
    }
    return TACH_OK;
}

static tach_status check_node(tach_graph *graph, tach_node *node, bool *is_written) {
    for (size_t i = 0; i < node->view_count; i++) {
        const tach_view *view = &node->views[i];
        if (!tach_is_present(view)) continue;
        const tach_role role = graph->tensors[view->tensor].role;
        if (i < node->input_count) {
            TACH_EXPECT(is_written[view->tensor] ||
                            (role != TACH_ROLE_OUTPUT && role != TACH_ROLE_TEMPORARY),
                        "it reads tensor %zu before any node writes it, so the nodes are out of "
                        "order or form a cycle",
                        view->tensor);
        } else {
            TACH_EXPECT(role != TACH_ROLE_INPUT && role != TACH_ROLE_CONSTANT,
                        "it writes to tensor %zu, which is an input or a constant", view->tensor);
            is_written[view->tensor] = true;
        }
        TACH_TRY(check_bounds(graph, view));
    }
    for (size_t i = 0; i < node->weight_count; i++) {
        const size_t tensor = node->weights[i];
        TACH_EXPECT(tensor == TACH_ABSENT || graph->tensors[tensor].role == TACH_ROLE_CONSTANT,
                    "weight %zu is not a constant", i);
    }
    node->parameters = tach_graph_allocate(graph, 1, node->kind->parameter_bytes);
    return node->parameters ? node->kind->check(graph, node) : TACH_OUT_OF_MEMORY;
}

/* Packing pads the last axis to whole panels. The node's check has refused empty weights. */
static size_t padded_length(const tach_graph_tensor *weight) {
    const size_t columns = (size_t)weight->shape[weight->rank - 1];
    return tach_constant_length(weight) / columns * tach_round_up(columns, TACH_PANEL_COLUMNS);
}

static tach_status check_nodes(tach_graph *graph, bool *is_written) {
    size_t weight_values = 0;
    for (tach_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        TACH_TRY(in_node(node, check_node(graph, node, is_written)));
        for (size_t i = 0; i < node->weight_count; i++) {
            if (node->weights[i] != TACH_ABSENT)
                weight_values += padded_length(&graph->tensors[node->weights[i]]);
        }
        TACH_EXPECT(weight_values <= MAX_WEIGHT_VALUES,
                    "its nodes use more than the limit of 2^32 weights");
    }
    for (size_t i = 0; i < graph->output_count; i++) {
        TACH_EXPECT(is_written[graph->outputs[i].tensor], "no node writes the output '%.60s'",
                    graph->outputs[i].name);
    }
    return TACH_OK;
}

tach_status tach_check_graph(tach_graph *graph) {
    TACH_TRY(check_tensors(graph));
    for (name_list list = AXES; list <= OUTPUTS; list++) TACH_TRY(check_names(graph, list));
    TACH_TRY(check_positions(graph));
    TACH_TRY(tach_check_padding(graph));
    bool *marks = tach_allocate(graph->tensor_count, 2 * sizeof *marks);
    if (!marks) return TACH_OUT_OF_MEMORY;
    memset(marks, 0, graph->tensor_count * 2 * sizeof *marks);
    tach_status status = check_ports(graph, marks);
    if (status == TACH_OK) status = check_nodes(graph, marks + graph->tensor_count);
    tach_release(marks);
    return status;
}

tach_status tach_pack_graph(tach_graph *graph, const tach_constants *constants) {
    for (const tach_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        for (const tach_view *view = node->views; view < node->views + node->input_count; view++) {
            const void *values = NULL;
            if (tach_is_present(view) && graph->tensors[view->tensor].role == TACH_ROLE_CONSTANT)
                TACH_TRY(tach_keep_constant(graph, view->tensor, constants, &values));
        }
        if (node->kind->pack) TACH_TRY(in_node(node, node->kind->pack(graph, node, constants)));
    }
    return TACH_OK;
}
