/* Which activations have GPU kernels. */
#ifndef TACH_CUDA_OPS_ACTIVATIONS_H
#define TACH_CUDA_OPS_ACTIVATIONS_H

#include "core/error.h"
#include "kernels/activations.h"
#include "mlp/layer_checks.h"

/* Refuses an activation that only the CPU has. */
static inline tach_status tach_cuda_check_activation(tach_activation activation) {
    if ((unsigned)activation >= TACH_ACTIVATION_COUNT)
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "unknown activation %d", (int)activation);
    if (activation <= TACH_SOFTMAX) return TACH_OK;
    return TACH_FAIL(TACH_UNSUPPORTED,
                     "the GPU lacks the activation %s, which runs only on the CPU",
                     tach_activation_names[activation]);
}

/* Makes the CPU's checks of the layers, and then the check above of each. */
static inline tach_status tach_cuda_check_layers(const tach_layer *layers, size_t count,
                                                 tach_precision precision) {
    TACH_TRY(tach_check_layers(layers, count, precision));
    for (size_t i = 0; i < count; i++) TACH_TRY(tach_cuda_check_activation(layers[i].activation));
    return TACH_OK;
}

#endif
