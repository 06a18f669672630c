/* Turns layers into a graph. */
#include "mlp/model.h"

#include <stdio.h>

#include "core/allocator.h"
#include "core/error.h"
#include "mlp/layer_checks.h"

void tach_name_layer(tach_layer_name name, size_t index, const tach_layer *layer,
                     tach_precision precision) {
    static const char *const precisions[] = {"float32", "float16", "int8"};
    (void)snprintf(name, sizeof(tach_layer_name), "mlp layer %zu: %zux%zu %s %s", index,
                   layer->inputs, layer->outputs, tach_activation_names[layer->activation],
                   precisions[precision]);
}

#define BATCH TACH_FIRST_ENTRY

/* All that a layer's node and its result point to. */
typedef struct {
    tach_dense_parameters parameters;
    tach_view views[TACH_DENSE_VIEWS];
    tach_layer_name name;
} layer_parts;

/* Adds a tensor of a row for each sample, and gives a view of all of it. */
static tach_status add_rows(tach_graph *graph, tach_role role, size_t width, tach_view *view) {
    /* The shape, whose last entry is also the first of the strides. */
    tach_size *sizes = tach_graph_allocate(graph, 3, sizeof *sizes);
    if (!sizes) return TACH_OUT_OF_MEMORY;
    sizes[0] = BATCH;
    sizes[1] = (tach_size)width;
    sizes[2] = 1;
    graph->tensors[graph->tensor_count] =
        (tach_graph_tensor){.role = role, .dtype = TACH_DTYPE_FLOAT32, .rank = 2, .shape = sizes};
    *view = (tach_view){graph->tensor_count++, 0, 2, sizes, sizes + 1};
    return TACH_OK;
}

static tach_status add_layer(tach_graph *graph, const tach_layer *layer, tach_view x, tach_view y) {
    layer_parts *parts = tach_graph_allocate(graph, 1, sizeof *parts);
    if (!parts) return TACH_OUT_OF_MEMORY;
    *parts = (layer_parts){.parameters = {.activation = layer->activation, .depth_axes = 1},
                           .views = {x, {.tensor = TACH_ABSENT}, y}};
    tach_name_layer(parts->name, graph->node_count, layer, graph->precision);
    graph->nodes[graph->node_count++] = (tach_node){.kind = &tach_dense_kind,
                                                    .name = parts->name,
                                                    .input_count = TACH_DENSE_Y,
                                                    .view_count = TACH_DENSE_VIEWS,
                                                    .views = parts->views,
                                                    .parameters = &parts->parameters};
    const tach_weights weights =
        tach_row_major_weights(layer->inputs, layer->outputs, layer->weights, layer->bias);
    TACH_TRY(tach_pack(&weights, graph->precision, &parts->parameters.weights));
    return tach_graph_adopt(graph, parts->parameters.weights.panels);
}

static tach_status build_graph(tach_graph *graph, const tach_layer *layers, size_t count) {
    static const char *const axes[] = {"batch"};
    static const tach_named_tensor input = {"x", TACH_MLP_X}, output = {"y", TACH_MLP_Y};
    graph->axis_count = graph->input_count = graph->output_count = 1;
    graph->axes = axes;
    graph->inputs = &input;
    graph->outputs = &output;
    graph->tensors = tach_graph_allocate(graph, count + 1, sizeof *graph->tensors);
    if (!graph->tensors) return TACH_OUT_OF_MEMORY;
    graph->nodes = tach_graph_allocate(graph, count, sizeof *graph->nodes);
    if (!graph->nodes) return TACH_OUT_OF_MEMORY;
    tach_view x, y;
    TACH_TRY(add_rows(graph, TACH_ROLE_INPUT, layers[0].inputs, &x));
    TACH_TRY(add_rows(graph, TACH_ROLE_OUTPUT, layers[count - 1].outputs, &y));
    for (size_t i = 0; i < count; i++) {
        tach_view result = y;
        if (i + 1 < count)
            TACH_TRY(add_rows(graph, TACH_ROLE_TEMPORARY, layers[i].outputs, &result));
        TACH_TRY(add_layer(graph, &layers[i], x, result));
        x = result;
    }
    return tach_arrange_graph(graph, count);
}

static tach_status build(tach_mlp *mlp, const tach_layer *layers, size_t count,
                         tach_precision precision) {
    *mlp = (tach_mlp){.inputs = layers[0].inputs, .outputs = layers[count - 1].outputs};
    TACH_TRY(tach_graph_new(precision, &mlp->graph));
    TACH_TRY(build_graph(mlp->graph, layers, count));
    TACH_TRY(tach_plan_create(mlp->graph, &mlp->plan));
    const size_t several_rows = 2;
    TACH_TRY(tach_plan_for(mlp->plan, &several_rows));
    mlp->stage = mlp->plan->stages[0];
    return TACH_OK;
}

tach_status tach_mlp_create(const tach_layer *layers, size_t count, tach_precision precision,
                            tach_mlp **out) {
    if (!out) return TACH_FAIL(TACH_INVALID_ARGUMENT, "tach_mlp_create: out is NULL");
    *out = NULL;
    TACH_TRY(tach_check_layers(layers, count, precision));
    tach_mlp *mlp = tach_allocate(1, sizeof *mlp);
    if (!mlp) return TACH_OUT_OF_MEMORY;
    const tach_status status = build(mlp, layers, count, precision);
    if (status == TACH_OK) {
        *out = mlp;
    } else {
        tach_mlp_free(mlp);
    }
    return status;
}

tach_graph *tach_mlp_into_graph(tach_mlp *mlp) {
    tach_graph *graph = mlp->graph;
    tach_release(mlp->plan);
    tach_release((void *)mlp->labels);
    tach_release(mlp);
    return graph;
}

void tach_mlp_free(tach_mlp *mlp) {
    if (mlp) tach_graph_free(tach_mlp_into_graph(mlp));
}

size_t tach_mlp_input_size(const tach_mlp *mlp) { return mlp ? mlp->inputs : 0; }

size_t tach_mlp_output_size(const tach_mlp *mlp) { return mlp ? mlp->outputs : 0; }
