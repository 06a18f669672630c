/* The two halves of tach_arrange_graph. */
#ifndef TACH_GRAPH_STAGES_H
#define TACH_GRAPH_STAGES_H

#include "graph/graph.h"

/* The nodes and stages that use a tensor. */
typedef struct {
    size_t first_stage; /* TACH_ABSENT until a node uses it */
    size_t last_stage;
    size_t last_node;
    /* The rest describes its uses in `last_stage`. */
    bool is_written;
    bool is_by_rows; /* item i uses row i, and no other */
    bool is_matrix;  /* every view has two axes */
} tach_uses;

/* Gives each temporary its slot, and each stage its range of slots. */
tach_status tach_assign_slots(tach_graph *graph, const tach_uses *uses);

#endif
