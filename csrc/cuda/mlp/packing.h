/* Packs a model's weights into the layout that the GPU reads. Nothing here needs a GPU. */
#ifndef TACH_CUDA_MLP_PACKING_H
#define TACH_CUDA_MLP_PACKING_H

#include "cuda/kernels/mlp_forward.h"
#include "tensortach/mlp.h"

/* A larger layer is not fused: even for one row, it is faster spread over the whole GPU. */
#define TACH_MOST_FUSED_WEIGHTS ((size_t)1 << 20)

#define TACH_PACKED_PART_ALIGNMENT ((size_t)256)

/* How many of the last layers one kernel can run, at float16. */
size_t tach_count_fusable(const tach_layer *layers, size_t count);

typedef struct {
    size_t steps, units;
    size_t width; /* the most outputs of a step, with their padding */
} tach_fused_size;

tach_fused_size tach_measure_fused(const tach_layer *layers, size_t count);

/* Of `count` fusable layers, how many of the first fit a block's shared memory together. */
size_t tach_count_fitting(const tach_layer *layers, size_t count, size_t shared_bytes);

/* Writes every one of the units, as kernels/mlp_forward.h lays them out. */
void tach_pack_fused(const tach_layer *layers, size_t count, void *model);

/* A layer that runs alone. Its parts follow one another, at these offsets in bytes. */
typedef struct {
    size_t inputs, outputs;
    tach_activation activation;
    size_t weights; /* a row for each output, at the model's precision */
    size_t bias, half_bias;
    size_t end;
} tach_lone_layer;

/* Rows of weights and of hidden values start on 16 bytes, as cuBLASLt's best kernels need. */
static inline size_t tach_padded_row(size_t values) { return (values + 7) / 8 * 8; }

tach_lone_layer tach_place_lone(const tach_layer *layer, tach_precision precision, size_t start);

/* `model` is zeroed, and holds `place->end` bytes. */
void tach_pack_lone(const tach_layer *layer, tach_precision precision, const tach_lone_layer *place,
                    void *model);

#endif
