/* Creates a trainer from layers and options. */
#include "mlp/trainer.h"

#include <math.h>
#include <string.h>

#include "core/allocator.h"
#include "mlp/layer_checks.h"
#include "ops/tensor.h"

static tach_status check_options(const tach_train_options *options, tach_activation last) {
    const tach_status invalid = TACH_INVALID_ARGUMENT;
    if ((unsigned)options->loss > TACH_SQUARED_ERROR || (unsigned)options->optimizer > TACH_ADAMW) {
        return TACH_FAIL(invalid, "unknown loss %d or optimizer %d", (int)options->loss,
                         (int)options->optimizer);
    }
    if (options->loss == TACH_CROSS_ENTROPY && last != TACH_SOFTMAX) {
        return TACH_FAIL(invalid, "cross-entropy needs softmax as the last activation");
    }
    if (options->batch_size == 0) return TACH_FAIL(invalid, "batch_size must be at least 1");
    const double rate = options->learning_rate, momentum = options->momentum, l2 = options->l2;
    if (!isfinite(rate + momentum + l2) || rate < 0 || momentum < 0 || l2 < 0) {
        return TACH_FAIL(invalid,
                         "learning_rate %g, momentum %g and l2 %g must be finite and not negative",
                         rate, momentum, l2);
    }
    return TACH_OK;
}

/* Each array starts on a cache line. The gaps hold zeros, which no update changes. */
static size_t padded_size(size_t values) { return tach_round_up(values, TACH_PANEL_COLUMNS); }

static void copy_layers(tach_trainer *trainer, const tach_layer *layers) {
    float *weights = trainer->parameters, *bias = weights + trainer->weight_count;
    for (size_t i = 0; i < trainer->layer_count; i++) {
        const tach_layer *layer = &layers[i];
        const size_t size = layer->inputs * layer->outputs;
        memcpy(weights, layer->weights, size * sizeof(float));
        if (layer->bias) memcpy(bias, layer->bias, layer->outputs * sizeof(float));
        trainer->layers[i] =
            (tach_layer){layer->inputs, layer->outputs, weights, bias, layer->activation};
        weights += padded_size(size);
        bias += padded_size(layer->outputs);
    }
}

tach_status tach_trainer_make(const tach_layer *layers, size_t count,
                              const tach_train_options *options, bool learns, tach_trainer **out) {
    TACH_TRY(tach_check_layers(layers, count, TACH_FLOAT32));
    TACH_TRY(check_options(options, layers[count - 1].activation));
    size_t weight_count = 0, bias_count = 0;
    for (size_t i = 0; i < count; i++) {
        weight_count += padded_size(layers[i].inputs * layers[i].outputs);
        bias_count += padded_size(layers[i].outputs);
    }
    const size_t size = weight_count + bias_count;
    const size_t arrays = learns ? 2 + tach_optimizer_arrays(options) : 1;
    const size_t header_bytes =
        tach_round_up(sizeof(tach_trainer) + count * sizeof *layers, TACH_CACHE_LINE);
    tach_trainer *trainer = tach_allocate(1, header_bytes + arrays * size * sizeof(float));
    if (!trainer) return TACH_OUT_OF_MEMORY;
    float *values = memset((char *)trainer + header_bytes, 0, arrays * size * sizeof(float));
    *trainer = (tach_trainer){
        .options = *options,
        .random_state = options->seed,
        .weight_count = weight_count,
        .bias_count = bias_count,
        .parameters = values,
        .grads = learns ? values + size : NULL,
        .means = arrays > 2 ? values + 2 * size : NULL,
        .squares = arrays > 3 ? values + 3 * size : NULL,
        .layer_count = count,
    };
    copy_layers(trainer, layers);
    *out = trainer;
    return TACH_OK;
}

tach_status tach_trainer_create(const tach_layer *layers, size_t count,
                                const tach_train_options *options, tach_trainer **out) {
    TACH_NEED(out);
    *out = NULL;
    TACH_NEED(options);
    return tach_trainer_make(layers, count, options, true, out);
}

void tach_trainer_free(tach_trainer *trainer) { tach_release(trainer); }

void tach_trainer_set_stop(tach_trainer *trainer, bool (*should_stop)(void *context),
                           void *context) {
    if (!trainer) return;
    trainer->should_stop = should_stop;
    trainer->stop_context = context;
}

const tach_layer *tach_trainer_layers(const tach_trainer *trainer) {
    return trainer ? trainer->layers : NULL;
}
