/* What the opaque handles hold. */
#ifndef TACH_MLP_MODEL_H
#define TACH_MLP_MODEL_H

#include "kernels/packed.h"
#include "tensortach/mlp.h"

typedef struct {
    tach_packed weights;
    tach_activation activation;
} tach_packed_layer;

/* What a profile calls a layer, as in "mlp layer 0: 784x128 relu float32". */
typedef char tach_layer_name[80];
void tach_name_layer(tach_layer_name name, size_t index, const tach_layer *layer,
                     tach_precision precision);

/* What a forward pass needs for each row in flight. */
typedef struct {
    size_t hidden_stride;
    size_t scratch_bytes;
} tach_row_needs;

struct tach_mlp {
    tach_row_needs needs;
    size_t weight_bytes;
    size_t layer_count;
    /* They follow the layers in this block, out of the way of an unwatched pass. */
    tach_layer_name *names;
    char **labels; /* one block: a pointer for each class, then the text; or NULL */
    tach_packed_layer layers[];
};

/* Weights up to this size stay in L2 from one block of rows to the next. */
#define TACH_CACHED_WEIGHT_BYTES ((size_t)512 << 10)

struct tach_workspace {
    tach_row_needs room;
    size_t block_rows;
    size_t lane_count; /* one for each thread that may take rows of its own */
    size_t lane_bytes;
    /* In a lane, up to two buffers, which layers read and write in turn, then the scratch. */
    size_t buffer_count;
    size_t buffer_bytes;
    char *lanes;
};

#endif
