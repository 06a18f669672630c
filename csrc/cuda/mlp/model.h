/* The inside of tach_cuda_mlp: packed weights, and the stages that run them. */
#ifndef TACH_CUDA_MLP_MODEL_H
#define TACH_CUDA_MLP_MODEL_H

#include "cuda/mlp/handle.h"
#include "cuda/mlp/packing.h"
#include "mlp/model.h"

/* Either consecutive layers in one fused kernel, or a single layer as a matrix product. */
typedef struct {
    size_t first_layer, layer_count;
    size_t inputs, outputs;
    size_t weight_count; /* without padding */
    bool is_fused;
    union {
        tach_lone_layer lone;
        struct {
            size_t offset; /* of its steps in the packed weights, in bytes */
            tach_fused_size size;
            tach_fused_step first_step;
        } fused;
    };
    tach_layer_name name;
} tach_cuda_stage;

typedef struct {
    tach_cuda_stage *stages;
    size_t count;
} tach_cuda_plan;

struct tach_cuda_mlp {
    tach_precision precision;
    size_t inputs, outputs;
    tach_cuda_buffer packed;
    /* The kernel for small batches reads its weights once from memory, so it fuses all that it can.
     * Those for large batches keep them in shared memory, so each stage must fit the card's. */
    tach_cuda_plan small_batches, large_batches;
    tach_cuda_stage stages[]; /* of both plans */
};

#endif
