/* Reads an MLP's layers. */
#include "core/allocator.h"
#include "kernels/packed.h"
#include "model_file/labels.h"
#include "model_file/readers.h"
#include "model_file/tensors.h"

/* What a load holds until it ends, however that is. */
typedef struct {
    const tach_container *file;
    tach_stored_layer *stored;
    tach_layer *layers;
    float *values;
} loading;

static tach_status read_tensor(const loading *load, const tach_entry *entry, void *into) {
    return tach_read_range(load->file, (tach_byte_range){entry->begin, entry->end}, into);
}

static tach_status read_layer(const loading *load, const tach_stored_layer *stored, float *weights,
                              float *bias) {
    const size_t inputs = stored->weights.shape[0], outputs = stored->weights.shape[1];
    TACH_TRY(read_tensor(load, &stored->weights, weights));
    if (stored->precision == TACH_FLOAT16) tach_widen_halves(weights, inputs * outputs);
    if (stored->precision == TACH_INT8) {
        float *scale = bias; /* The bias is read later, over it. */
        TACH_TRY(read_tensor(load, &stored->scale, scale));
        tach_widen_int8(weights, inputs, outputs, scale);
    }
    return read_tensor(load, &stored->bias, bias);
}

static tach_status read_layers(loading *load, const tach_metadata *metadata) {
    size_t value_count = 0;
    for (size_t i = 0; i < metadata->layer_count; i++) {
        const size_t *shape = load->stored[i].weights.shape;
        value_count += (shape[0] + 1) * shape[1];
    }
    load->layers = tach_allocate(metadata->layer_count, sizeof *load->layers);
    if (!load->layers) return TACH_OUT_OF_MEMORY;
    float *weights = load->values = tach_allocate(value_count, sizeof *weights);
    if (!weights) return TACH_OUT_OF_MEMORY;
    for (size_t i = 0; i < metadata->layer_count; i++) {
        const size_t *shape = load->stored[i].weights.shape;
        float *bias = weights + shape[0] * shape[1];
        TACH_TRY(read_layer(load, &load->stored[i], weights, bias));
        load->layers[i] = (tach_layer){shape[0], shape[1], weights, bias,
                                       (tach_activation)metadata->activations[i]};
        weights = bias + shape[1];
    }
    return TACH_OK;
}

static tach_status read_model(loading *load, const tach_metadata *metadata,
                              tach_precision precision, tach_mlp **out) {
    load->stored = tach_allocate(metadata->layer_count, sizeof *load->stored);
    if (!load->stored) return TACH_OUT_OF_MEMORY;
    TACH_TRY(tach_find_tensors(load->file, metadata->layer_count, load->stored));
    TACH_TRY(read_layers(load, metadata));
    const tach_status status = tach_mlp_create(load->layers, metadata->layer_count, precision, out);
    /* The arguments are the file's: a weight is not finite. */
    if (status != TACH_OK) return status == TACH_INVALID_ARGUMENT ? TACH_INVALID_FILE : status;
    return metadata->labels.at ? tach_attach_labels(metadata->labels, *out) : TACH_OK;
}

tach_status tach_read_mlp(const tach_container *file, const tach_metadata *metadata,
                          tach_precision precision, tach_mlp **out) {
    loading load = {.file = file};
    const tach_status status = read_model(&load, metadata, precision, out);
    tach_release(load.values);
    tach_release(load.layers);
    tach_release(load.stored);
    return status;
}
