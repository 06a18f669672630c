/* An MLP is a graph of dense nodes, which form one stage over the rows. Its plan serves any number
 * of rows, so the model holds it, and a workspace is only memory. */
#ifndef TACH_MLP_MODEL_H
#define TACH_MLP_MODEL_H

#include "graph/dense_node.h"
#include "graph/run.h"
#include "tensortach/mlp.h"

/* The graph's first two tensors. */
enum { TACH_MLP_X, TACH_MLP_Y };

/* What a profile calls a layer, as in "mlp layer 0: 784x128 relu float32". */
typedef char tach_layer_name[80];
void tach_name_layer(tach_layer_name name, size_t index, const tach_layer *layer,
                     tach_precision precision);

struct tach_mlp {
    tach_stage_plan stage; /* a copy of the plan's one stage */
    size_t inputs;
    size_t outputs;
    tach_graph *graph;
    tach_plan *plan;
    char **labels; /* one block: a pointer for each class, then the text; or NULL */
};

static inline const tach_dense_parameters *tach_mlp_layer(const tach_mlp *mlp, size_t index) {
    return mlp->graph->nodes[index].parameters;
}

/* Frees all of the model but its graph, which it gives. */
tach_graph *tach_mlp_into_graph(tach_mlp *mlp);

struct tach_workspace {
    /* What it has room for, for each row of a block. */
    size_t local_bytes;
    size_t scratch_bytes;
    tach_stage_memory memory;
    /* A call changes little of its first frame, and a small model has no time to build one. */
    tach_frame frame;
    char *bases[2];
    tach_fault never_set;
};

#endif
