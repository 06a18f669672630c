/* From a model file to a model. python/tensortach/mlp/model_file/ takes the same files. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "core/allocator.h"
#include "core/half.h"
#include "core/source.h"
#include "model_file/labels.h"
#include "model_file/metadata.h"
#include "model_file/tensors.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "model files are little-endian");

#define MAX_FILE_BYTES ((size_t)4 << 30)
#define MAX_HEADER_BYTES ((size_t)16 << 20)
#define LENGTH_BYTES sizeof(uint64_t)

/* What a load holds until it ends, however that is. */
typedef struct {
    const tach_source *source;
    size_t data_start;
    char *header_copy;
    tach_stored_layer *stored;
    tach_layer *layers;
    float *values;
} loading;

static tach_status read_header(loading *load, tach_json *header) {
    const tach_source *source = load->source;
    if (source->size > MAX_FILE_BYTES) return TACH_REFUSE("it is beyond the limit of 4 GiB");
    char start[LENGTH_BYTES + 1];
    if (source->size < sizeof start) return TACH_REFUSE("it is empty or cut off");
    TACH_TRY(tach_source_read(source, 0, sizeof start, start));
    if (memcmp(start, "version h", sizeof start) == 0)
        return TACH_REFUSE("it is a Git LFS pointer, not the model: run git lfs pull");
    uint64_t length = 0;
    memcpy(&length, start, sizeof length);
    if (start[LENGTH_BYTES] != '{' || length > MAX_FILE_BYTES)
        return TACH_REFUSE("it is not a model file: make one with tensortach convert or MLP.save");
    if (length > MAX_HEADER_BYTES) return TACH_REFUSE("its header is beyond the limit of 16 MiB");
    load->data_start = LENGTH_BYTES + length;
    if (load->data_start > source->size) return TACH_REFUSE("it is cut off, within its header");
    if (source->memory) {
        *header = (tach_json){source->memory + LENGTH_BYTES, source->memory + load->data_start};
        return TACH_OK;
    }
    load->header_copy = tach_allocate(length, 1);
    if (!load->header_copy) return TACH_OUT_OF_MEMORY;
    *header = (tach_json){load->header_copy, load->header_copy + length};
    return tach_source_read(source, LENGTH_BYTES, length, load->header_copy);
}

static tach_status read_tensor(const loading *load, const tach_entry *entry, void *into) {
    return tach_source_read(load->source, load->data_start + entry->begin,
                            entry->end - entry->begin, into);
}

/* Both widen in place, from the end, where a float covers only values that are done with. */
static void widen_halves(float *weights, size_t count) {
    const unsigned char *bytes = (const unsigned char *)weights;
    for (size_t i = count; i-- > 0;)
        weights[i] = tach_from_half(bytes[2 * i] | (uint32_t)bytes[2 * i + 1] << 8);
}

static void widen_steps(float *weights, size_t inputs, size_t outputs, const float *scale) {
    const signed char *steps = (const signed char *)weights;
    for (size_t k = inputs; k-- > 0;) {
        for (size_t c = outputs; c-- > 0;)
            weights[k * outputs + c] = (float)steps[k * outputs + c] * scale[c];
    }
}

/* Packing these at the stored precision gives back the stored integers, scales and halves. */
static tach_status read_layer(const loading *load, const tach_stored_layer *stored, float *weights,
                              float *bias) {
    const size_t inputs = stored->weights.shape[0], outputs = stored->weights.shape[1];
    TACH_TRY(read_tensor(load, &stored->weights, weights));
    if (stored->precision == TACH_FLOAT16) widen_halves(weights, inputs * outputs);
    if (stored->precision == TACH_INT8) {
        float *scale = bias; /* It borrows the room. */
        TACH_TRY(read_tensor(load, &stored->scale, scale));
        widen_steps(weights, inputs, outputs, scale);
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

static tach_status read_model(loading *load, tach_precision precision, tach_mlp **out) {
    tach_json header;
    tach_metadata metadata;
    TACH_TRY(read_header(load, &header));
    TACH_TRY(tach_read_metadata(header, &metadata));
    load->stored = tach_allocate(metadata.layer_count, sizeof *load->stored);
    if (!load->stored) return TACH_OUT_OF_MEMORY;
    const size_t data_bytes = load->source->size - load->data_start;
    TACH_TRY(tach_find_tensors(header, data_bytes, metadata.layer_count, load->stored));
    TACH_TRY(read_layers(load, &metadata));
    const tach_status status = tach_mlp_create(load->layers, metadata.layer_count, precision, out);
    /* The arguments are the file's: a weight is not finite. */
    if (status != TACH_OK) return status == TACH_INVALID_ARGUMENT ? TACH_INVALID_FILE : status;
    return metadata.labels.at ? tach_attach_labels(metadata.labels, *out) : TACH_OK;
}

static tach_status load_source(const tach_source *source, tach_precision precision,
                               tach_mlp **out) {
    loading load = {.source = source};
    const tach_status status = read_model(&load, precision, out);
    tach_release(load.values);
    tach_release(load.layers);
    tach_release(load.stored);
    tach_release(load.header_copy);
    if (status != TACH_OK) {
        tach_mlp_free(*out);
        *out = NULL;
    }
    return status;
}

static tach_status check_arguments(const void *source, const char *source_name,
                                   tach_precision precision, tach_mlp **out) {
    if (out) *out = NULL;
    if (!source || !out) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "cannot load a model: %s is NULL",
                         source ? "out" : source_name);
    }
    if ((unsigned)precision > TACH_INT8)
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "unknown precision %d", (int)precision);
    return TACH_OK;
}

/* Of a long path only the end, so that the cause is never cut off. */
static tach_status naming(const char *path, tach_status status) {
    enum { LONGEST_PATH = 200 };
    if (status == TACH_OK) return status;
    char cause[256];
    (void)snprintf(cause, sizeof cause, "%s", tach_last_error());
    const size_t length = strlen(path), skipped = length > LONGEST_PATH ? length - LONGEST_PATH : 0;
    return TACH_FAIL(status, "cannot load %s%s: %s", skipped ? "..." : "", path + skipped, cause);
}

tach_status tach_mlp_load(const char *path, tach_precision precision, tach_mlp **out) {
    TACH_TRY(check_arguments(path, "path", precision, out));
    tach_source source;
    tach_status status = tach_source_open(path, &source);
    if (status == TACH_OK) {
        status = load_source(&source, precision, out);
        tach_source_close(&source);
    }
    return naming(path, status);
}

tach_status tach_mlp_load_memory(const void *bytes, size_t size, tach_precision precision,
                                 tach_mlp **out) {
    TACH_TRY(check_arguments(bytes, "bytes", precision, out));
    const tach_source source = {.memory = bytes, .size = size};
    return naming("the model", load_source(&source, precision, out));
}
