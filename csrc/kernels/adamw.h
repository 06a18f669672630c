#ifndef TACH_KERNELS_ADAMW_H
#define TACH_KERNELS_ADAMW_H

#include <math.h>

#include "tensortach/ops.h"

/* One AdamW step, with its bias corrections worked in. */
typedef struct {
    float mean_rate;
    float square_rate;
    float square_kept;
    float root_correction;
    float eps;
    float step_size;
    float weight_kept;
} tach_adamw_factors;

#ifndef __cplusplus
static inline tach_adamw_factors tach_adamw_factors_of(tach_adamw_step step) {
    const double count = (double)step.step;
    return (tach_adamw_factors){
        .mean_rate = (float)(1 - step.beta1),
        .square_rate = (float)(1 - step.beta2),
        .square_kept = (float)step.beta2,
        .root_correction = (float)(1 / sqrt(1 - pow(step.beta2, count))),
        .eps = (float)step.eps,
        .step_size = (float)(step.learning_rate / (1 - pow(step.beta1, count))),
        .weight_kept = (float)(1 - step.learning_rate * step.weight_decay),
    };
}
#endif

#endif
