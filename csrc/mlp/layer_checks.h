#ifndef TACH_MLP_LAYER_CHECKS_H
#define TACH_MLP_LAYER_CHECKS_H

#include "kernels/activations.h"
#include "kernels/packed.h"
#include "tensortach/mlp.h"

#define TACH_MAX_WIDTH ((size_t)1 << 28)

static inline tach_weights tach_layer_weights(const tach_layer *layer) {
    return tach_row_major_weights(layer->inputs, layer->outputs, layer->weights, layer->bias);
}

/* Whether the layers chain, and their values fit the precision. */
tach_status tach_check_layers(const tach_layer *layers, size_t count, tach_precision precision);

#endif
