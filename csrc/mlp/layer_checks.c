#include "mlp/layer_checks.h"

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

static tach_status check_shape(const tach_layer *layers, size_t index, tach_precision precision) {
    const tach_layer *layer = &layers[index];
    if (layer->inputs - 1 >= TACH_MAX_WIDTH || layer->outputs - 1 >= TACH_MAX_WIDTH) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "layer %zu is %zu x %zu, but widths are 1 to %zu",
                         index, layer->inputs, layer->outputs, TACH_MAX_WIDTH);
    }
    if (index > 0 && layer->inputs != layers[index - 1].outputs) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT,
                         "layer %zu takes %zu inputs, but the layer before it gives %zu", index,
                         layer->inputs, layers[index - 1].outputs);
    }
    if (!layer->weights) return TACH_FAIL(TACH_INVALID_ARGUMENT, "layer %zu has no weights", index);
    if ((unsigned)layer->activation >= TACH_ACTIVATION_COUNT) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "layer %zu has the unknown activation %d", index,
                         (int)layer->activation);
    }
    if (precision == TACH_INT8 && layer->inputs > TACH_INT8_MAX_INPUTS) {
        return TACH_FAIL(TACH_UNSUPPORTED,
                         "layer %zu has %zu inputs, but int8 sums are exact only up to %zu: "
                         "use float32 or float16",
                         index, layer->inputs, TACH_INT8_MAX_INPUTS);
    }
    return TACH_OK;
}

static tach_status check_values(const tach_layer *layer, size_t index, tach_precision precision) {
    const float limit = precision == TACH_FLOAT16 ? TACH_HALF_OVERFLOW : INFINITY;
    const float *weight = first_beyond(layer->weights, layer->inputs * layer->outputs, limit);
    if (weight && isfinite(*weight)) {
        return TACH_FAIL(TACH_UNSUPPORTED,
                         "layer %zu has a weight of %g, beyond float16's largest value, 65504: "
                         "use float32 or int8",
                         index, (double)*weight);
    }
    if (weight || (layer->bias && first_beyond(layer->bias, layer->outputs, INFINITY))) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "layer %zu has a %s that is NaN or infinite", index,
                         weight ? "weight" : "bias");
    }
    return TACH_OK;
}

tach_status tach_check_layers(const tach_layer *layers, size_t count, tach_precision precision) {
    if (!layers || count == 0)
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "a model needs at least one layer");
    if ((unsigned)precision > TACH_INT8) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "unknown precision %d", (int)precision);
    }
    for (size_t i = 0; i < count; i++) TACH_TRY(check_shape(layers, i, precision));
    for (size_t i = 0; i < count; i++) TACH_TRY(check_values(&layers[i], i, precision));
    return TACH_OK;
}
