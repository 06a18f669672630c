#include "mlp/layer_checks.h"

#include <math.h>
#include <stdio.h>

#include "core/error.h"
#include "kernels/packed.h"

static tach_status check_shape(const tach_layer *layers, size_t index) {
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
    return TACH_OK;
}

static tach_status check_values(const tach_layer *layer, size_t index, tach_precision precision) {
    char subject[32];
    (void)snprintf(subject, sizeof subject, "layer %zu", index);
    const tach_weights weights =
        tach_row_major_weights(layer->inputs, layer->outputs, layer->weights, layer->bias);
    TACH_TRY(tach_check_weights(subject, &weights, precision));
    for (size_t i = 0; layer->bias && i < layer->outputs; i++) {
        if (!isfinite(layer->bias[i]))
            return TACH_FAIL(TACH_INVALID_ARGUMENT, "%s has a bias that is NaN or infinite",
                             subject);
    }
    return TACH_OK;
}

tach_status tach_check_layers(const tach_layer *layers, size_t count, tach_precision precision) {
    if (!layers || count == 0)
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "a model needs at least one layer");
    if ((unsigned)precision > TACH_INT8) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "unknown precision %d", (int)precision);
    }
    for (size_t i = 0; i < count; i++) {
        TACH_TRY(check_shape(layers, i));
        TACH_TRY(check_values(&layers[i], i, precision));
    }
    return TACH_OK;
}
