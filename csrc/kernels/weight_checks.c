/* Whether a layer's weights can be packed at a precision. */
#include <math.h>

#include "core/error.h"
#include "core/half.h"
#include "kernels/packed.h"

/* The first value that is NaN or at least `limit` in size, or NULL. */
static const float *first_beyond(const float *values, size_t count, float limit) {
    /* A first look with no early exit, which the compiler can vectorize. */
    int any = 0;
    for (size_t i = 0; i < count; i++) any |= !(fabsf(values[i]) < limit);
    for (size_t i = 0; any && i < count; i++) {
        if (!(fabsf(values[i]) < limit)) return values + i;
    }
    return NULL;
}

tach_status tach_check_weights(const char *subject, const tach_weights *weights,
                               tach_precision precision) {
    if (precision == TACH_INT8 && weights->inputs > TACH_INT8_MAX_INPUTS) {
        return TACH_FAIL(TACH_UNSUPPORTED,
                         "%s has %zu inputs, but int8 sums are exact only up to %zu: "
                         "use float32 or float16",
                         subject, weights->inputs, TACH_INT8_MAX_INPUTS);
    }
    const float limit = precision == TACH_FLOAT16 ? TACH_HALF_OVERFLOW : INFINITY;
    const float *weight = first_beyond(weights->values, weights->inputs * weights->outputs, limit);
    if (!weight) return TACH_OK;
    if (!isfinite(*weight))
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "%s has a weight that is NaN or infinite", subject);
    return TACH_FAIL(TACH_UNSUPPORTED,
                     "%s has a weight of %g, beyond float16's largest value, 65504: "
                     "use float32 or int8",
                     subject, (double)*weight);
}
