#include "kernels/activations.h"

const char *const tach_activation_names[] = {"identity", "relu",       "sigmoid", "tanh",
                                             "gelu",     "gelu_tanh",  "silu",    "softmax",
                                             "elu",      "leaky_relu", "relu6",   "hard_swish"};
