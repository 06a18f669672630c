// The optimizers' steps, each in one pass over memory.
#include "cuda/kernels/updates.cuh"
#include "cuda/kernels/updates.h"

TACH_KERNEL(tach_adamw_values, tach_adamw_parameters, 256, 6) {
    for (size_t i = grid_index(); i < p.size; i += grid_size()) {
        p.parameter[i] = adamw_step(p.factors, p.parameter[i], p.grad[i], p.mean[i], p.square[i]);
    }
}

TACH_KERNEL(tach_sgd_values, tach_sgd_parameters, 256, 6) {
    for (size_t i = grid_index(); i < p.size; i += grid_size()) {
        p.parameter[i] = sgd_step(p.learning_rate, p.momentum, p.weight_decay, p.parameter[i],
                                  p.grad[i], p.velocity ? p.velocity + i : nullptr);
    }
}
