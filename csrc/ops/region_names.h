/* The profiler's names for the operations that an enum selects, on the CPU and the GPU. */
#ifndef TACH_OPS_REGION_NAMES_H
#define TACH_OPS_REGION_NAMES_H

#include "tensortach/ops.h"

static inline const char *tach_binary_region(tach_binary_op op) {
    static const char *const names[] = {"add", "subtract", "multiply", "divide"};
    return names[op];
}

static inline const char *tach_activation_region(tach_activation activation, bool backward) {
#define BOTH_WAYS(name) {name, name "_backward"}
    static const char *const names[][2] = {
        BOTH_WAYS("identity"), BOTH_WAYS("relu"),      BOTH_WAYS("sigmoid"), BOTH_WAYS("tanh"),
        BOTH_WAYS("gelu"),     BOTH_WAYS("gelu_tanh"), BOTH_WAYS("silu"),    BOTH_WAYS("softmax"),
        BOTH_WAYS("elu"),      BOTH_WAYS("leaky_relu")};
#undef BOTH_WAYS
    return names[activation][backward];
}

#endif
