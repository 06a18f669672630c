/* What the bindings need of a model on the GPU, beyond the public header. */
#ifndef TACH_CUDA_MLP_HANDLE_H
#define TACH_CUDA_MLP_HANDLE_H

#include "tensortach/cuda_mlp.h"

/* Frees the model as tach_cuda_mlp_free does, but never waits: see tach_cuda_discard_shared. */
void tach_cuda_mlp_discard(tach_cuda_mlp *mlp);

#endif
