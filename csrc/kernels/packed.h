/* A layer's weights in the order that the kernels read them. It is the same on every ISA.
 *
 * Output columns are cut into panels of 16, zero-padded. A panel is a header, then a step for each
 * four bytes of an input row:
 *
 *             header                            step
 *   float32   bias[16]                          float[16]      one input's weights
 *   float16   bias[16]                          half[16]       one input's weights
 *   int8      bias[16], scale[16], sum[16]      int8[16][4]    four inputs' weights
 *
 * A layer with a few outputs and many inputs would waste most of a panel. It has one header, and
 * then each column's weights, zero-padded to whole cache lines. At float16 they are held as
 * float32, since converting each would take longer than its product. At int8, word i of a line
 * holds that line's inputs i, i + 16, i + 32 and i + 48, which kernels gather with no shuffle.
 */
#ifndef TACH_KERNELS_PACKED_H
#define TACH_KERNELS_PACKED_H

#include <stdbool.h>
#include <stdint.h>

#include "core/sizes.h"
#include "tensortach/status.h"

#define TACH_PANEL_COLUMNS ((size_t)16)
#define TACH_INT8_DOT_COLUMNS ((size_t)8)
#define TACH_INT8_STEP_INPUTS ((size_t)4)
#define TACH_INT8_MAX_INPUTS ((size_t)INT32_MAX / 127 / 127)
/* Keeps 127 / peak finite, so that zeros quantize to zeros. */
#define TACH_SMALLEST_PEAK 0x1p-100f
/* Adding this to a small float rounds it, and leaves the integer in the low bits. */
#define TACH_ROUNDER 0x1.8p23f

typedef struct {
    float bias[TACH_PANEL_COLUMNS];
    float scale[TACH_PANEL_COLUMNS];
    /* Of the column's integers: kernels that shift their inputs by 128 take it off again. */
    int32_t sum[TACH_PANEL_COLUMNS];
} tach_panel_header;

typedef struct {
    tach_precision precision;
    bool by_column;
    size_t inputs;
    size_t outputs;
    size_t steps;
    size_t step_bytes; /* or between columns */
    size_t panel_bytes;
    char *panels;
} tach_packed;

/* A stride of an odd number of cache lines, so that neighbours fall in different cache sets. */
static inline size_t tach_odd_lines(size_t values) {
    return (tach_divide_up(values, TACH_PANEL_COLUMNS) | 1) * TACH_PANEL_COLUMNS;
}

static inline size_t tach_header_bytes(tach_precision precision) {
    return precision == TACH_INT8 ? sizeof(tach_panel_header) : offsetof(tach_panel_header, scale);
}

static inline size_t tach_step_bytes(tach_precision precision) {
    return TACH_PANEL_COLUMNS * (precision == TACH_FLOAT16 ? 2 : 4);
}

static inline size_t tach_packed_bytes(const tach_packed *packed) {
    return tach_divide_up(packed->outputs, TACH_PANEL_COLUMNS) * packed->panel_bytes;
}

/* A layer's weights before packing. The strides count values between the weights of neighbouring
 * inputs, and of neighbouring outputs. */
typedef struct {
    size_t inputs;
    size_t outputs;
    const float *values;
    size_t input_stride;
    size_t output_stride;
    const float *bias; /* or NULL */
} tach_weights;

static inline tach_weights tach_row_major_weights(size_t inputs, size_t outputs,
                                                  const float *values, const float *bias) {
    return (tach_weights){inputs, outputs, values, outputs, 1, bias};
}

/* Checks that row-major weights are finite and fit the precision. Messages begin with `subject`,
 * such as "layer 2". */
tach_status tach_check_weights(const char *subject, const tach_weights *weights,
                               tach_precision precision);

/* The caller has checked that the weights fit the precision, and releases `out->panels`. */
tach_status tach_pack(const tach_weights *layer, tach_precision precision, tach_packed *out);

/* Both turn stored weights into float32 in place. Packing those at the stored precision gives back
 * the stored halves, integers and scales. */
void tach_widen_halves(float *weights, size_t count);
void tach_widen_int8(float *weights, size_t inputs, size_t outputs, const float *scale);

/* The inverse of tach_pack, at float32 and float16: `inputs` rows of weights, and the bias. */
void tach_unpack(const tach_packed *packed, float *weights, float *bias);

#endif
