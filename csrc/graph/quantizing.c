/* Moves the quantizing of an int8 product's rows into the norm or the activation that makes them,
 * which has each row in L1. It is done on loading, since only then is the precision known. It
 * changes no result. */
#include <string.h>

#include "core/allocator.h"
#include "graph/dense_node.h"
#include "kernels/dense.h"

extern const tach_kind tach_norm_kind;

typedef struct {
    tach_node *writer; /* the last one */
    size_t writes;
    size_t reads;
} tensor_uses;

static void count_uses(const tach_graph *graph, tensor_uses *uses) {
    memset(uses, 0, graph->tensor_count * sizeof *uses);
    for (tach_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        for (size_t i = 0; i < node->view_count; i++) {
            if (!tach_is_present(&node->views[i])) continue;
            tensor_uses *use = &uses[node->views[i].tensor];
            if (i < node->input_count) {
                use->reads++;
            } else {
                use->writes++;
                use->writer = node;
            }
        }
    }
}

/* The node's parameters if it multiplies quantized rows, and otherwise NULL. */
static tach_dense_parameters *int8_product(const tach_node *node) {
    tach_dense_parameters *dense = node->parameters;
    const bool is_product = node->kind == &tach_dense_kind && !dense->winograd_bias;
    return is_product && tach_dense_quantizes_first(&dense->weights) ? dense : NULL;
}

/* The node whose result is exactly the rows that `node` multiplies, or NULL. */
static tach_node *maker_of_rows(const tach_graph *graph, const tach_node *node,
                                const tensor_uses *uses) {
    const tach_view *x = &node->views[TACH_DENSE_X];
    tach_node *writer = uses[x->tensor].writer;
    if (graph->tensors[x->tensor].role != TACH_ROLE_TEMPORARY || uses[x->tensor].writes != 1)
        return NULL;
    const tach_view *y = &writer->views[writer->input_count];
    return y->tensor == x->tensor && tach_reach_same_places(x, y) ? writer : NULL;
}

/* Gives the node `count` views that can be changed, starting with those that it has. */
static tach_view *copy_views(tach_graph *graph, tach_node *node, size_t count) {
    tach_view *views = tach_graph_allocate(graph, count, sizeof *views);
    if (!views) return NULL;
    memcpy(views, node->views, node->view_count * sizeof *views);
    node->views = views;
    node->view_count = count;
    return views;
}

/* A residual may still need the norm's floats, so the quantized rows get a tensor of the same
 * shape, which all products of that norm share. */
static tach_status read_from_norm(tach_graph *graph, tach_node *norm, tach_node *product) {
    if (norm->view_count == 2) {
        tach_view *views = copy_views(graph, norm, 3);
        if (!views) return TACH_OUT_OF_MEMORY;
        views[2] = views[1];
        views[2].tensor = graph->tensor_count++;
        graph->tensors[views[2].tensor] = graph->tensors[views[1].tensor];
    }
    tach_view *views = copy_views(graph, product, product->view_count);
    if (!views) return TACH_OUT_OF_MEMORY;
    views[TACH_DENSE_X] = norm->views[2];
    return TACH_OK;
}

static tach_status fuse_nodes(tach_graph *graph, const tensor_uses *uses) {
    for (tach_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        tach_dense_parameters *dense = int8_product(node);
        if (!dense || dense->depth_axes > 1 || node->input_count > TACH_DENSE_FACTOR ||
            dense->weights.inputs < TACH_LEAST_QUANTIZED_WIDTH)
            continue;
        tach_node *maker = maker_of_rows(graph, node, uses);
        if (!maker) continue;
        tach_dense_parameters *before = int8_product(maker);
        if (maker->kind == &tach_norm_kind) {
            TACH_TRY(read_from_norm(graph, maker, node));
            dense->is_x_quantized = true;
        } else if (before && !before->slopes && tach_is_applied_after_storing(before->activation) &&
                   uses[node->views[TACH_DENSE_X].tensor].reads == 1) {
            before->quantizes_y = dense->is_x_quantized = true;
        }
    }
    return TACH_OK;
}

static tach_status add_room_for_tensors(tach_graph *graph) {
    size_t norms = 0;
    for (size_t i = 0; i < graph->node_count; i++) norms += graph->nodes[i].kind == &tach_norm_kind;
    if (norms == 0) return TACH_OK;
    tach_graph_tensor *tensors =
        tach_graph_allocate(graph, graph->tensor_count + norms, sizeof *tensors);
    if (!tensors) return TACH_OUT_OF_MEMORY;
    graph->tensors = memcpy(tensors, graph->tensors, graph->tensor_count * sizeof *tensors);
    return TACH_OK;
}

tach_status tach_fuse_quantizing(tach_graph *graph) {
    if (graph->precision != TACH_INT8) return TACH_OK;
    TACH_TRY(add_room_for_tensors(graph));
    tensor_uses *uses = tach_allocate(graph->tensor_count, sizeof *uses);
    if (!uses) return TACH_OUT_OF_MEMORY;
    count_uses(graph, uses);
    const tach_status status = fuse_nodes(graph, uses);
    tach_release(uses);
    return status;
}
