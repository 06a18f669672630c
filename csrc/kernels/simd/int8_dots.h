/* The int8 version of dots.h. Each row is read once for all of its few outputs, so it is quantized
 * in registers and never stored. */
#ifndef TACH_KERNELS_SIMD_INT8_DOTS_H
#define TACH_KERNELS_SIMD_INT8_DOTS_H

#include "kernels/simd/product.h"
#include "kernels/simd/quantize.h"

typedef int8_t vbyte __attribute__((vector_size(LANES * 4)));
typedef uint8_t vubyte __attribute__((vector_size(LANES * 4)));

/* Negates the bytes where `signs` is all ones. */
TACH_INLINE vuint v_negate_bytes(vuint bytes, vubyte signs) {
    return (vuint)(((vubyte)bytes ^ signs) - signs);
}

/* Quantizes four inputs, TACH_PANEL_COLUMNS apart, into the four bytes of each lane. Only the first
 * `count` values of `x` are read. */
TACH_INLINE vuint quantize_words(const float *x, size_t first, size_t count, vfloat inverse) {
    const vfloat zero = v_splat(0.0f);
    vuint words = {0};
    TACH_UNROLL for (size_t byte = 0; byte < TACH_INT8_STEP_INPUTS; byte++) {
        const size_t i = first + byte * TACH_PANEL_COLUMNS;
        const vfloat values = i + LANES <= count ? v_load(x + i)
                              : i < count        ? v_load_first(x + i, count - i, zero)
                                                 : zero;
        words |= (v_rounded(values * inverse) & 0xffU) << (uint32_t)(8 * byte);
    }
    return words;
}

TACH_INLINE void add_int8_line(const tach_block *block, const float *x, size_t first, size_t count,
                               vfloat inverse, size_t columns, vfloat *sums) {
    TACH_UNROLL for (size_t word = 0; word < TACH_PANEL_COLUMNS; word += LANES) {
        const vuint words = quantize_words(x + first, word, count, inverse);
        const vubyte signs = INT8_SIGNS_APART ? (vubyte)((vbyte)words < 0) : (vubyte){0};
        const vuint inputs = v_negate_bytes(words, signs);
        TACH_UNROLL for (size_t c = 0; c < columns; c++) {
            const vuint weights =
                (vuint)v_load(block->weights + c * block->step_bytes + first + 4 * word);
            sums[c] = v_dot_bytes(sums[c], inputs, v_negate_bytes(weights, signs));
        }
    }
}

TACH_INLINE void int8_dot_row(const tach_block *block, size_t row, size_t columns) {
    const float *x = (const float *)(block->x + row * block->x_stride_bytes);
    const vfloat peak = max_abs(x, block->steps, 1, 0), inverse = 127.0f / peak;
    vfloat sums[TACH_INT8_DOT_COLUMNS];
    TACH_UNROLL for (size_t c = 0; c < columns; c++) sums[c] = v_splat(0.0f);
    size_t i = 0;
    for (; i + TACH_CACHE_LINE <= block->steps; i += TACH_CACHE_LINE) {
        add_int8_line(block, x, i, TACH_CACHE_LINE, inverse, columns, sums);
    }
    if (i < block->steps) add_int8_line(block, x, i, block->steps - i, inverse, columns, sums);

    const tach_panel_header *header = (const void *)block->headers;
    TACH_UNROLL for (size_t c = 0; c < columns; c++) {
        vuint total = (vuint)sums[c];
        V_FOLD(total, total + (vuint)other)
        const int32_t sum = (int32_t)(total[0] - (uint32_t)header->sum[c] * INT8_INPUT_SHIFT);
        /* The same order of operations as `dequantize`, so the results are identical. */
        float value = (float)sum * header->scale[c] * scale_for(peak[0]) + header->bias[c];
        if (block->addend) value += block->addend[row * block->addend_stride + c];
        block->y[row * block->y_stride + c] =
            tach_is_clip(block->activation) ? v_clip(block->activation, v_splat(value))[0] : value;
    }
}

static void int8_dots(const tach_block *restrict block) {
    for (size_t row = 0; row < block->rows; row++) {
        WITH_CONSTANT(columns, block->columns, TACH_INT8_DOT_COLUMNS,
                      int8_dot_row(block, row, columns))
    }
    activate_stored(TACH_INT8, block, 0, block->rows, 0, block->columns);
}

#endif
