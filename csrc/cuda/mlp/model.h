/* What tach_cuda_mlp holds. Its first layers run one by one, and the rest in one fused kernel;
 * either part may be empty. */
#ifndef TACH_CUDA_MLP_MODEL_H
#define TACH_CUDA_MLP_MODEL_H

#include "cuda/mlp/packing.h"
#include "mlp/model.h"
#include "tensortach/cuda_mlp.h"

typedef struct {
    tach_fused_size size;
    tach_fused_step first_step;
    size_t inputs;
    size_t weights; /* without padding */
    tach_layer_name name;
} tach_fused_layers;

struct tach_cuda_mlp {
    tach_fused_layers fused;
    tach_precision precision;
    size_t inputs, outputs;
    tach_cuda_buffer packed; /* the fused layers first */
    size_t hidden_stride;    /* the most that the outputs of a lone hidden layer take */
    size_t lone_count;
    struct {
        tach_lone_layer place;
        tach_layer_name name;
    } lone[];
};

#endif
