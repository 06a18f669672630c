/* The names of the activations, as files and profiles spell them. */
#ifndef TACH_KERNELS_ACTIVATIONS_H
#define TACH_KERNELS_ACTIVATIONS_H

#include "tensortach/types.h"

#define TACH_ACTIVATION_COUNT (TACH_LEAKY_RELU + 1)

extern const char *const tach_activation_names[TACH_ACTIVATION_COUNT];

#endif
