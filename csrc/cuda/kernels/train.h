/* The parameters of the train_*.cu files. */
#ifndef TACH_CUDA_KERNELS_TRAIN_H
#define TACH_CUDA_KERNELS_TRAIN_H

#include "tensortach/train.h"

enum {
    TACH_TRAIN_THREADS = 256,
    TACH_TRAIN_SUM_THREADS = 128,
    TACH_TRAIN_LOSS_LANES = 16, /* for a row, layer by layer */
    TACH_TILE = 16,             /* a tile's rows, and its columns */
    TACH_TILE_VALUES = 256,
    TACH_TILE_BYTES = 512,
    TACH_TRAIN_SCRATCH_BYTES = 256 /* of shared memory, for a block's sums */
};

/* Rows of a data set: those that `order` lists, or without it the first ones. */
typedef struct {
    tach_dataset data;
    const size_t *order;
} tach_train_batch;

typedef struct {
    double loss, right;
} tach_train_sums;

/* The score of many batches. It stays on the GPU, so that no step waits for the host. */
typedef struct {
    tach_train_sums sums;
    size_t rows;
    unsigned diverged; /* set by the first batch whose loss is not finite; it cancels steps */
    unsigned closed;   /* that batch's loss is in `sums`, and no later one will be */
} tach_train_tally;

/* How a batch is scored. Each of `blocks` blocks leaves its sums, for the next kernel to add. */
typedef struct {
    tach_train_batch batch;
    tach_loss loss;
    tach_activation activation; /* the last layer's */
    unsigned outputs, blocks;
    tach_train_sums *block_sums;
    tach_train_tally *tally;
} tach_train_scoring;

/* A layer of the fused kernels. A slab holds one partial sum of every gradient: for each layer the
 * weights' tiles, then the bias. */
typedef struct {
    unsigned inputs, outputs, input_tiles, output_tiles;
    tach_activation activation;
    /* These are offsets in a band, which is all the tiles of 16 rows. `saved` holds what the
     * activation's gradient needs, and `grad` the gradient before the activation. */
    unsigned input, output, saved, grad;
    unsigned first_piece; /* of the model's pieces of gradient, each a warp's work */
    size_t weights, bias; /* in the parameters */
    size_t packed;        /* the first tile, in either half copy */
    size_t in_slab;
} tach_fused_layer;

typedef struct {
    const tach_fused_layer *layers;
    unsigned layer_count, band_tiles, pieces;
    size_t slab_size;
    uint16_t *forward, *backward; /* the weights, and their transposes, as tiles for mma's B */
} tach_fused_model;

/* A block takes a group of bands at a time. */
typedef struct {
    tach_fused_model model;
    tach_train_scoring scoring;
    const float *parameters;
    unsigned group_bands, output_stride, slab_count;
    size_t groups;
    float *slabs; /* NULL to evaluate */
    /* These serve models too large for shared memory. */
    void *tiles;     /* of every band */
    float *outputs;  /* a group's rows for each block */
    float *unscales; /* for each group, what undoes the scaling of its gradients */
} tach_fused_parameters;

typedef struct {
    tach_train_scoring scoring;
    tach_optimizer optimizer;
    float learning_rate, momentum, l2;
    float grad_share; /* turns a sum over the batch into the gradient of the mean */
    size_t step;      /* from 1, with the cancelled ones */
    size_t *cancelled_steps;
    float *parameters, *means, *squares;
} tach_train_update;

/* With no slabs, the kernel only packs the weights. */
typedef struct {
    tach_train_update update;
    tach_fused_model model;
    const float *slabs;
    unsigned slab_count;
    unsigned sharers; /* the threads that share a gradient's slabs: 1 or 8 */
} tach_fused_update_parameters;

typedef struct {
    tach_train_update update;
    const float *grads;
    const float *unscale; /* NULL for 1 */
    uint16_t *halves;     /* of the parameters, or NULL */
    size_t count, weight_count;
} tach_layered_update_parameters;

typedef struct {
    tach_train_batch batch;
    size_t inputs;
    float *x;
} tach_gather_parameters;

typedef struct {
    tach_train_scoring scoring;
    float *outputs;       /* before the activation; each becomes its gradient */
    float *block_largest; /* of those gradients */
    float *unscale;
} tach_layered_loss_parameters;

#endif
