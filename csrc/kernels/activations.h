/* The activations: their names, as files and profiles spell them, and when kernels apply them. */
#ifndef TACH_KERNELS_ACTIVATIONS_H
#define TACH_KERNELS_ACTIVATIONS_H

#include <stdbool.h>

#include "tensortach/types.h"

#define TACH_ACTIVATION_COUNT (TACH_LEAKY_RELU + 1)

/* Only graphs have these two, so they have no gradient and are not in the public enum. */
enum { TACH_RELU6 = TACH_ACTIVATION_COUNT, TACH_HARD_SWISH, TACH_GRAPH_ACTIVATION_COUNT };

extern const char *const tach_activation_names[TACH_GRAPH_ACTIVATION_COUNT];

/* These need no spare registers, so a kernel applies them to its sums before it stores them. */
static inline bool tach_is_clip(tach_activation activation) {
    return activation == TACH_RELU || (int)activation == TACH_RELU6;
}

static inline bool tach_is_applied_after_storing(tach_activation activation) {
    return activation != TACH_IDENTITY && !tach_is_clip(activation);
}

#endif
