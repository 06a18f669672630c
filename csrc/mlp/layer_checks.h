#ifndef TACH_MLP_LAYER_CHECKS_H
#define TACH_MLP_LAYER_CHECKS_H

#include "kernels/activations.h"
#include "tensortach/mlp.h"

#define TACH_MAX_WIDTH ((size_t)1 << 28)

/* Whether the layers chain, and their values fit the precision. */
tach_status tach_check_layers(const tach_layer *layers, size_t count, tach_precision precision);

#endif
