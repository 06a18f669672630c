#include "kernels/packed.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "core/allocator.h"
#include "core/half.h"

/* So many inputs pay for a sum across lanes: one for each int8 output, and one for the peak. */
#define INT8_INPUTS_PER_DOT ((size_t)40)

/* The columns of a layer that go into one panel. */
typedef struct {
    const float *weights;
    size_t inputs;
    size_t columns;
    size_t input_stride;
    size_t column_stride;
} column_slice;

static float weight_at(column_slice slice, size_t input, size_t column) {
    return slice.weights[input * slice.input_stride + column * slice.column_stride];
}

/* Weight decay leaves subnormal numbers in trained models, and they are slow on many CPUs. */
static float without_subnormal(float value) { return fabsf(value) < FLT_MIN ? 0.0f : value; }

static float as_half(float value) { return tach_from_half(tach_round_to_half(value)); }

static void pack_float32(column_slice slice, float *steps) {
    for (size_t k = 0; k < slice.inputs; k++) {
        for (size_t c = 0; c < slice.columns; c++) {
            steps[k * TACH_PANEL_COLUMNS + c] = without_subnormal(weight_at(slice, k, c));
        }
    }
}

static void pack_float16(column_slice slice, uint16_t *steps) {
    for (size_t k = 0; k < slice.inputs; k++) {
        for (size_t c = 0; c < slice.columns; c++) {
            steps[k * TACH_PANEL_COLUMNS + c] = tach_round_to_half(weight_at(slice, k, c));
        }
    }
}

/* Where an int8 weight goes, after the header. */
typedef size_t byte_place(column_slice slice, size_t input, size_t column);

static size_t place_in_panel(column_slice slice, size_t input, size_t column) {
    (void)slice;
    return input / TACH_INT8_STEP_INPUTS * tach_step_bytes(TACH_INT8) +
           column * TACH_INT8_STEP_INPUTS + input % TACH_INT8_STEP_INPUTS;
}

static size_t column_bytes(size_t inputs, tach_precision precision) {
    return tach_round_up(inputs * (precision == TACH_INT8 ? 1 : sizeof(float)), TACH_CACHE_LINE);
}

static size_t place_in_column(column_slice slice, size_t input, size_t column) {
    const size_t in_line = input % TACH_CACHE_LINE;
    return column * column_bytes(slice.inputs, TACH_INT8) + (input - in_line) +
           in_line % TACH_PANEL_COLUMNS * TACH_INT8_STEP_INPUTS + in_line / TACH_PANEL_COLUMNS;
}

static inline void pack_int8(column_slice slice, byte_place *place, tach_panel_header *header,
                             int8_t *steps) {
    float peak[TACH_PANEL_COLUMNS];
    float inverse[TACH_PANEL_COLUMNS];
    for (size_t c = 0; c < slice.columns; c++) peak[c] = TACH_SMALLEST_PEAK;
    for (size_t k = 0; k < slice.inputs; k++) {
        for (size_t c = 0; c < slice.columns; c++) {
            const float size = fabsf(weight_at(slice, k, c));
            peak[c] = size > peak[c] ? size : peak[c];
        }
    }
    for (size_t c = 0; c < slice.columns; c++) {
        header->scale[c] = peak[c] / 127.0f;
        inverse[c] = 127.0f / peak[c];
    }
    for (size_t k = 0; k < slice.inputs; k++) {
        for (size_t c = 0; c < slice.columns; c++) {
            const float scaled = weight_at(slice, k, c) * inverse[c];
            const int8_t whole = (int8_t)(scaled + TACH_ROUNDER - TACH_ROUNDER);
            steps[place(slice, k, c)] = whole;
            header->sum[c] += whole;
        }
    }
}

static void pack_bias(const float *bias, size_t columns, float *header) {
    for (size_t c = 0; bias && c < columns; c++) header[c] = without_subnormal(bias[c]);
}

static void pack_panel(column_slice slice, const float *bias, tach_precision precision,
                       void *panel) {
    pack_bias(bias, slice.columns, panel);
    void *steps = (char *)panel + tach_header_bytes(precision);
    switch (precision) {
    case TACH_FLOAT32: pack_float32(slice, steps); break;
    case TACH_FLOAT16: pack_float16(slice, steps); break;
    case TACH_INT8: pack_int8(slice, place_in_panel, panel, steps); break;
    }
}

/* In half cycles for a row, with the widest vectors: a panel takes about one for each input. */
static bool is_faster_by_column(const tach_weights *layer, tach_precision precision) {
    if (precision == TACH_INT8) {
        return layer->outputs <= TACH_INT8_DOT_COLUMNS &&
               layer->inputs >= INT8_INPUTS_PER_DOT * (layer->outputs + 1);
    }
    const size_t products = layer->outputs * tach_divide_up(layer->inputs, TACH_PANEL_COLUMNS);
    const size_t sums_across_lanes = 12 * tach_divide_up(layer->outputs, 4);
    return layer->outputs < TACH_PANEL_COLUMNS &&
           products + sums_across_lanes < layer->inputs * 3 / 4;
}

static void pack_float_columns(column_slice slice, tach_precision precision, float *columns) {
    const size_t stride = column_bytes(slice.inputs, precision) / sizeof(float);
    for (size_t c = 0; c < slice.columns; c++) {
        for (size_t k = 0; k < slice.inputs; k++) {
            const float weight = weight_at(slice, k, c);
            columns[c * stride + k] =
                precision == TACH_FLOAT16 ? as_half(weight) : without_subnormal(weight);
        }
    }
}

static tach_status pack_by_column(column_slice slice, const float *bias, tach_precision precision,
                                  tach_packed *out) {
    const size_t stride = column_bytes(slice.inputs, precision);
    const size_t bytes = tach_header_bytes(precision) + slice.columns * stride;
    void *header = tach_allocate(1, bytes);
    if (!header) return TACH_OUT_OF_MEMORY;
    memset(header, 0, bytes);
    pack_bias(bias, slice.columns, header);
    void *columns = (char *)header + tach_header_bytes(precision);
    if (precision == TACH_INT8) {
        pack_int8(slice, place_in_column, header, columns);
    } else {
        pack_float_columns(slice, precision, columns);
    }
    *out = (tach_packed){precision,    true,   slice.inputs, slice.columns,
                         slice.inputs, stride, bytes,        header};
    return TACH_OK;
}

tach_status tach_pack(const tach_weights *layer, tach_precision precision, tach_packed *out) {
    const size_t input_stride = layer->input_stride, output_stride = layer->output_stride;
    if (is_faster_by_column(layer, precision)) {
        const column_slice all = {layer->values, layer->inputs, layer->outputs, input_stride,
                                  output_stride};
        return pack_by_column(all, layer->bias, precision, out);
    }
    const size_t steps = precision == TACH_INT8
                             ? tach_divide_up(layer->inputs, TACH_INT8_STEP_INPUTS)
                             : layer->inputs;
    const size_t panel_bytes = tach_round_up(
        tach_header_bytes(precision) + steps * tach_step_bytes(precision), TACH_CACHE_LINE);
    const size_t panel_count = tach_divide_up(layer->outputs, TACH_PANEL_COLUMNS);
    char *panels = tach_allocate(panel_count, panel_bytes);
    if (!panels) return TACH_OUT_OF_MEMORY;
    for (size_t p = 0; p < panel_count; p++) {
        memset(panels + p * panel_bytes, 0, panel_bytes);
        const size_t first = p * TACH_PANEL_COLUMNS;
        const column_slice slice = {layer->values + first * output_stride, layer->inputs,
                                    tach_min(TACH_PANEL_COLUMNS, layer->outputs - first),
                                    input_stride, output_stride};
        pack_panel(slice, layer->bias ? layer->bias + first : NULL, precision,
                   panels + p * panel_bytes);
    }
    *out = (tach_packed){precision,      false, layer->inputs,
                         layer->outputs, steps, tach_step_bytes(precision),
                         panel_bytes,    panels};
    return TACH_OK;
}

static float packed_weight(const tach_packed *packed, size_t input, size_t column) {
    const char *steps = packed->panels + column / TACH_PANEL_COLUMNS * packed->panel_bytes +
                        tach_header_bytes(packed->precision);
    const void *step = steps + (packed->by_column ? column : input) * packed->step_bytes;
    const size_t place = packed->by_column ? input : column % TACH_PANEL_COLUMNS;
    const bool is_half = packed->precision == TACH_FLOAT16 && !packed->by_column;
    return is_half ? tach_from_half(((const uint16_t *)step)[place]) : ((const float *)step)[place];
}

void tach_unpack(const tach_packed *packed, float *weights, float *bias) {
    for (size_t c = 0; c < packed->outputs; c++) {
        const void *header = packed->panels + c / TACH_PANEL_COLUMNS * packed->panel_bytes;
        bias[c] = ((const float *)header)[c % TACH_PANEL_COLUMNS];
    }
    for (size_t k = 0; k < packed->inputs; k++) {
        for (size_t c = 0; c < packed->outputs; c++)
            weights[k * packed->outputs + c] = packed_weight(packed, k, c);
    }
}
