/* The names of the activations, as files and profiles spell them. */
#ifndef TACH_KERNELS_ACTIVATIONS_H
#define TACH_KERNELS_ACTIVATIONS_H

#include "tensortach/types.h"

#define TACH_ACTIVATION_COUNT (TACH_LEAKY_RELU + 1)

/* Only graphs have these two, so they have no gradient and are not in the public enum. */
enum { TACH_RELU6 = TACH_ACTIVATION_COUNT, TACH_HARD_SWISH, TACH_GRAPH_ACTIVATION_COUNT };

extern const char *const tach_activation_names[TACH_GRAPH_ACTIVATION_COUNT];

#endif
