/* Groups consecutive nodes into stages. */
#include "graph/stages.h"

#include "core/allocator.h"
#include "graph/kind.h"

/* A view that is in bounds and steps through all rows of a matrix stays within each row. */
static bool is_by_rows(const tach_graph *graph, const tach_view *view) {
    const tach_graph_tensor *tensor = &graph->tensors[view->tensor];
    return tensor->rank == 2 && view->shape[0] == tensor->shape[0] &&
           view->strides[0] == tensor->shape[1];
}

/* The length of axis 0, or 1 for a node that must run whole. */
static tach_size items_of(const tach_node *node) {
    const tach_view *view = node->views + node->input_count;
    while (!tach_is_present(view)) view++;
    return node->kind->splits ? view->shape[0] : 1;
}

/* Blocks run in any order and at the same time. So a tensor that the stage writes, and uses again,
 * must be used row by row. */
static bool can_join(const tach_graph *graph, const tach_node *node, size_t stage,
                     const tach_uses *uses) {
    for (size_t i = 0; i < node->view_count; i++) {
        const tach_view *view = &node->views[i];
        if (!tach_is_present(view) || uses[view->tensor].last_stage != stage) continue;
        const tach_uses *earlier = &uses[view->tensor];
        const bool is_written = earlier->is_written || i >= node->input_count;
        if (is_written && !(earlier->is_by_rows && is_by_rows(graph, view))) return false;
    }
    return true;
}

static void record_uses(const tach_graph *graph, size_t index, size_t stage, tach_uses *uses) {
    const tach_node *node = &graph->nodes[index];
    for (size_t i = 0; i < node->view_count; i++) {
        const tach_view *view = &node->views[i];
        if (!tach_is_present(view)) continue;
        tach_uses *use = &uses[view->tensor];
        if (use->first_stage == TACH_ABSENT) use->first_stage = stage;
        if (use->last_stage != stage)
            *use = (tach_uses){use->first_stage, stage, .is_by_rows = true, .is_matrix = true};
        use->last_node = index;
        use->is_written |= i >= node->input_count;
        use->is_by_rows &= is_by_rows(graph, view);
        use->is_matrix &= view->rank == 2;
    }
}

static void form_stages(tach_graph *graph, size_t most_nodes, tach_uses *uses) {
    tach_stage *stage = NULL;
    for (size_t i = 0; i < graph->node_count; i++) {
        const tach_node *node = &graph->nodes[i];
        const tach_size items = items_of(node);
        const bool joins =
            stage && stage->items == items &&
            (!stage->is_split || (i - stage->first_node < most_nodes &&
                                  can_join(graph, node, graph->stage_count - 1, uses)));
        if (!joins) {
            stage = &graph->stages[graph->stage_count++];
            *stage = (tach_stage){.first_node = i, .is_split = items != 1, .items = items};
        }
        stage->end_node = i + 1;
        record_uses(graph, i, graph->stage_count - 1, uses);
    }
}

tach_status tach_arrange_graph(tach_graph *graph, size_t most_nodes) {
    graph->stages = tach_graph_allocate(graph, graph->node_count, sizeof *graph->stages);
    if (!graph->stages) return TACH_OUT_OF_MEMORY;
    tach_uses *uses = tach_allocate(graph->tensor_count, sizeof *uses);
    if (!uses) return TACH_OUT_OF_MEMORY;
    for (size_t i = 0; i < graph->tensor_count; i++)
        uses[i] = (tach_uses){.first_stage = TACH_ABSENT, .last_stage = TACH_ABSENT};
    form_stages(graph, most_nodes, uses);
    for (size_t i = 0; i < graph->tensor_count; i++) {
        tach_graph_tensor *tensor = &graph->tensors[i];
        const tach_uses *use = &uses[i];
        tensor->slot = TACH_ABSENT;
        tensor->is_local = tensor->role == TACH_ROLE_TEMPORARY && use->is_by_rows &&
                           use->first_stage == use->last_stage &&
                           graph->stages[use->last_stage].is_split;
        tensor->may_pad_rows = tensor->is_local && use->is_matrix;
    }
    const tach_status status = tach_assign_slots(graph, uses);
    tach_release(uses);
    return status;
}
