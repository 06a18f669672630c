#include "model_file/tensors.h"

#include <stdlib.h>
#include <string.h>

#include "core/allocator.h"
#include "mlp/layer_checks.h"

typedef struct {
    tach_stored_layer *layers;
    size_t count;
} layer_table;

static bool is_present(const tach_entry *entry) { return entry->rank > 0; }

/* The place for a name such as layers.2.bias, or NULL. */
static tach_entry *slot_for(const layer_table *table, const char *name) {
    static const char prefix[] = "layers.";
    if (strncmp(name, prefix, strlen(prefix)) != 0) return NULL;
    const char *number = name + strlen(prefix);
    const size_t digits = strspn(number, "0123456789");
    if (digits == 0 || digits > 4 || (digits > 1 && *number == '0')) return NULL;
    const size_t index = strtoul(number, NULL, 10);
    if (index >= table->count) return NULL;
    tach_stored_layer *layer = &table->layers[index];
    if (strcmp(number + digits, ".weights") == 0) return &layer->weights;
    if (strcmp(number + digits, ".bias") == 0) return &layer->bias;
    return strcmp(number + digits, ".scale") == 0 ? &layer->scale : NULL;
}

static tach_status keep_tensor(void *table, const char *name, const tach_entry *entry) {
    tach_entry *slot = slot_for(table, name);
    if (!slot) return TACH_REFUSE("the tensor '%s' belongs to none of its layers", name);
    if (is_present(slot)) return TACH_REFUSE("it has the tensor '%s' twice", name);
    if (entry->rank == 0) return TACH_REFUSE("the tensor '%s' has no axis", name);
    *slot = *entry;
    return TACH_OK;
}

static bool has_bytes(const tach_entry *entry, size_t bytes) {
    return entry->end >= entry->begin && entry->end - entry->begin == bytes;
}

static bool is_row_of(const tach_entry *entry, size_t outputs) {
    return strcmp(entry->dtype, "F32") == 0 && entry->rank == 1 && entry->shape[0] == outputs &&
           has_bytes(entry, outputs * sizeof(float));
}

static tach_status check_weights(tach_stored_layer *layer, size_t index) {
    const tach_entry *weights = &layer->weights;
    if (!is_present(weights)) return TACH_REFUSE("layers.%zu.weights is missing", index);
    if (strcmp(weights->dtype, "F16") == 0) {
        layer->precision = TACH_FLOAT16;
    } else if (strcmp(weights->dtype, "I8") == 0) {
        layer->precision = TACH_INT8;
    } else if (strcmp(weights->dtype, "F32") != 0) {
        return TACH_REFUSE("layers.%zu.weights is %s, not F32, F16 or I8", index, weights->dtype);
    }
    const size_t inputs = weights->shape[0], outputs = weights->shape[1];
    if (weights->rank != 2 || inputs - 1 >= TACH_MAX_WIDTH || outputs - 1 >= TACH_MAX_WIDTH)
        return TACH_REFUSE("layers.%zu.weights must have two axes, of 1 to 2^28", index);
    static const size_t value_bytes[] = {[TACH_FLOAT32] = 4, [TACH_FLOAT16] = 2, [TACH_INT8] = 1};
    if (!has_bytes(weights, inputs * outputs * value_bytes[layer->precision]))
        return TACH_REFUSE("the offsets of layers.%zu.weights do not fit its shape", index);
    return TACH_OK;
}

static tach_status check_layer(tach_stored_layer *layers, size_t index) {
    tach_stored_layer *layer = &layers[index];
    TACH_TRY(check_weights(layer, index));
    const size_t inputs = layer->weights.shape[0], outputs = layer->weights.shape[1];
    if (index > 0 && inputs != layers[index - 1].weights.shape[1]) {
        return TACH_REFUSE("layer %zu takes %zu inputs, but the layer before it gives %zu", index,
                           inputs, layers[index - 1].weights.shape[1]);
    }
    if (!is_row_of(&layer->bias, outputs))
        return TACH_REFUSE("layers.%zu.bias must be %zu values of F32", index, outputs);
    if (layer->precision == TACH_INT8 && !is_row_of(&layer->scale, outputs))
        return TACH_REFUSE("layers.%zu.scale must be %zu values of F32", index, outputs);
    if (layer->precision != TACH_INT8 && is_present(&layer->scale))
        return TACH_REFUSE("layers.%zu.scale is only for weights of I8", index);
    return TACH_OK;
}

static tach_status check_offsets(const tach_container *file, const tach_stored_layer *layers,
                                 size_t count) {
    tach_byte_range *ranges = tach_allocate(3 * count, sizeof *ranges);
    if (!ranges) return TACH_OUT_OF_MEMORY;
    size_t used = 0;
    for (const tach_stored_layer *layer = layers; layer < layers + count; layer++) {
        ranges[used++] = (tach_byte_range){layer->weights.begin, layer->weights.end};
        ranges[used++] = (tach_byte_range){layer->bias.begin, layer->bias.end};
        if (is_present(&layer->scale))
            ranges[used++] = (tach_byte_range){layer->scale.begin, layer->scale.end};
    }
    const tach_status status = tach_check_cover(file, ranges, used);
    tach_release(ranges);
    return status;
}

tach_status tach_find_tensors(const tach_container *file, size_t count, tach_stored_layer *layers) {
    memset(layers, 0, count * sizeof *layers);
    layer_table table = {layers, count};
    TACH_TRY(tach_visit_header(file->header, (tach_header_visitor){NULL, keep_tensor, &table}));
    for (size_t i = 0; i < count; i++) TACH_TRY(check_layer(layers, i));
    return check_offsets(file, layers, count);
}
