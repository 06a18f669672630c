/* The tiled and the single-row matrix product. Each picks the tile size that fits the rest of its
 * block. */
#ifndef TACH_KERNELS_SIMD_PRODUCT_H
#define TACH_KERNELS_SIMD_PRODUCT_H

#include "kernels/simd/quick_activate.h"
#include "kernels/simd/tile.h"

#define STRIP_VECTORS ((size_t)4)
/* Results are prefetched only above these sizes. With fewer rows they are already in cache, and
 * with fewer steps a prefetch would not finish in time. */
#define FEW_ROWS ((size_t)64)
#define FEW_STEPS ((size_t)64)
#define STREAMED_VECTORS ((size_t)4)
#define SHORT_ROW_STEPS ((size_t)16)

/* Runs `statement` with `name` set to `value`, 1 to `limit`, as a constant. */
#define CONSTANT_CASE(n, name, limit, statement)                                                   \
    case n:                                                                                        \
        if ((n) <= (limit)) {                                                                      \
            const size_t name = n;                                                                 \
            statement;                                                                             \
        }                                                                                          \
        break;
#define WITH_CONSTANT(name, value, limit, statement)                                               \
    switch (value) {                                                                               \
        CONSTANT_CASE(1, name, limit, statement)                                                   \
        CONSTANT_CASE(2, name, limit, statement)                                                   \
        CONSTANT_CASE(3, name, limit, statement)                                                   \
        CONSTANT_CASE(4, name, limit, statement)                                                   \
        CONSTANT_CASE(5, name, limit, statement)                                                   \
        CONSTANT_CASE(6, name, limit, statement)                                                   \
        CONSTANT_CASE(7, name, limit, statement)                                                   \
        CONSTANT_CASE(8, name, limit, statement)                                                   \
    default: break;                                                                                \
    }

TACH_INLINE void activate_stored(tach_precision precision, const tach_block *block, size_t row,
                                 size_t rows, size_t column, size_t most_columns) {
    if (!tach_is_applied_after_storing(block->activation)) return;
    float *y = block->y + row * block->y_stride + column;
    const size_t columns = tach_min(most_columns, block->columns - column);
    if (precision != TACH_INT8) {
        activate_quickly(block->activation, y, y, rows, columns, block->y_stride);
    } else {
        activate(block->activation, y, y, rows, columns, block->y_stride);
    }
}

/* Returns the next tile's row count, with `left` rows to go. A last tile of very few rows would be
 * limited by loading weights, so the last two tiles split their rows evenly. */
TACH_INLINE size_t next_tile_rows(size_t left, size_t tile_rows) {
    if (left <= tile_rows) return left;
    return left - tile_rows <= tile_rows / 3 ? tach_divide_up(left, 2) : tile_rows;
}

/* Only float32 is also read from plain matrices, and int8 rows are always quantized into one run.
 */
TACH_INLINE tile_shape shape_of_tile(tach_precision precision, size_t rows, size_t vectors) {
    return (tile_shape){precision,
                        rows,
                        vectors,
                        1,
                        .packed = precision != TACH_FLOAT32,
                        .reads_runs = precision != TACH_INT8};
}

TACH_INLINE void run_tile_column(tach_precision precision, size_t tile_rows, size_t vectors,
                                 const tach_block *block, size_t row, size_t column) {
    while (row < block->rows) {
        const size_t count = next_tile_rows(block->rows - row, tile_rows);
        WITH_CONSTANT(rows, count, tile_rows,
                      run_tile(shape_of_tile(precision, rows, vectors), block, row, column, NULL))
        row += count;
    }
}

/* Returns what a tile should prefetch. The first tiles of a column each take a part of the next
 * block's panels. The others prefetch what they are reading anyway. */
TACH_INLINE const char *prefetch_target(tile_shape shape, const tach_block *block, size_t tile,
                                        size_t column) {
    const size_t first = column / TACH_PANEL_COLUMNS, turn = tile / TILES_TO_FETCH_A_PANEL;
    if (first + turn >= block->upcoming_panels || turn >= shape.vectors / PANEL_VECTORS) {
        return block->weights + first * block->panel_bytes;
    }
    const size_t share = block->steps * (tach_step_bytes(shape.precision) / TILES_TO_FETCH_A_PANEL);
    return block->upcoming + (first + turn) * block->panel_bytes +
           tile % TILES_TO_FETCH_A_PANEL * share;
}

/* Prefetches the tile's addend, or else its part of y, so that its final stores do not stall. */
TACH_INLINE void prefetch_results(tile_shape shape, const tach_block *block, size_t row,
                                  size_t column) {
    const size_t stride = block->addend ? block->addend_stride : block->y_stride;
    const float *first = (block->addend ? block->addend : block->y) + row * stride + column;
    TACH_UNROLL for (size_t r = 0; r < shape.rows; r++, first += stride) {
        TACH_UNROLL for (size_t v = 0; v < shape.vectors; v += PANEL_VECTORS) {
            __builtin_prefetch(first + v * LANES, 0, 2);
        }
    }
}

TACH_INLINE bool are_unsigned(const tach_quantized_row *quantized, size_t rows) {
    int32_t negative_sizes = 0;
    TACH_UNROLL for (size_t r = 0; r < rows; r++) negative_sizes |= quantized[r].negative_sizes;
    return negative_sizes == 0;
}

TACH_INLINE void run_main_tile(tach_precision precision, size_t rows, size_t vectors,
                               const tach_block *block, size_t row, size_t column) {
    tile_shape shape = shape_of_tile(precision, rows, vectors);
    shape.is_main = true;
    const char *upcoming = prefetch_target(shape, block, row / rows, column);
    if (block->rows > FEW_ROWS && block->steps > FEW_STEPS)
        prefetch_results(shape, block, row, column);
    if (precision == TACH_INT8 && INT8_SIGNS_APART && are_unsigned(block->quantized + row, rows)) {
        shape.is_unsigned = true;
        run_tile(shape, block, row, column, upcoming);
    } else {
        run_tile(shape, block, row, column, upcoming);
    }
}

/* Runs the main tiles of rows `first` to `end`. It is a function of its own, so that its loop has
 * all the registers. */
typedef void main_tiles(const tach_block *block, size_t first, size_t end, size_t column);

/* The rows that main tiles take: all but those that next_tile_rows gives to shorter ones. */
TACH_INLINE size_t main_rows(size_t rows, size_t tile_rows) {
    const size_t left = rows % tile_rows;
    return rows - left - (rows > tile_rows && left > 0 && left <= tile_rows / 3 ? tile_rows : 0);
}

/* A tile needs eight or more accumulators to hide latency. So a tile of one vector gets more rows,
 * and on an ISA with narrow tiles a block of two rows takes the strip's whole width. */
TACH_INLINE void run_strip(tach_precision precision, size_t tile_rows, size_t tile_vectors,
                           main_tiles *run_main, const tach_block *block) {
    if (tile_vectors < STRIP_VECTORS && precision != TACH_INT8 && block->rows == 2 &&
        block->columns > tile_vectors * LANES) {
        if (block->columns > (STRIP_VECTORS - 1) * LANES) {
            run_tile(shape_of_tile(precision, 2, STRIP_VECTORS), block, 0, 0, NULL);
        } else {
            run_tile(shape_of_tile(precision, 2, STRIP_VECTORS - 1), block, 0, 0, NULL);
        }
        activate_stored(precision, block, 0, 2, 0, block->columns);
        return;
    }
    /* A long tile is activated as soon as it is stored. Short ones are too quick to pay for a call
     * each, so their whole strip is activated at the end. */
    const bool activates_tiles =
        block->steps * block->runs > FEW_STEPS && tach_is_applied_after_storing(block->activation);
    for (size_t column = 0; column < block->columns; column += tile_vectors * LANES) {
        const size_t columns = tach_min(tile_vectors * LANES, block->columns - column);
        const size_t end = columns == tile_vectors * LANES ? main_rows(block->rows, tile_rows) : 0;
        if (!activates_tiles && end > 0) run_main(block, 0, end, column);
        for (size_t row = 0; activates_tiles && row < end; row += tile_rows) {
            run_main(block, row, row + tile_rows, column);
            activate_stored(precision, block, row, tile_rows, column, columns);
        }
        WITH_CONSTANT(vectors, tach_divide_up(columns, LANES), tile_vectors,
                      run_tile_column(precision, vectors == 1 ? MAX_TILE_ROWS : tile_rows, vectors,
                                      block, end, column))
        if (activates_tiles)
            activate_stored(precision, block, end, block->rows - end, column, columns);
    }
    if (!activates_tiles) activate_stored(precision, block, 0, block->rows, 0, block->columns);
}

/* Two multiply-adds can start each cycle and each takes four, so a row needs eight independent
 * sums. */
TACH_INLINE size_t splits_for(size_t vectors) {
    return vectors >= 6 ? 1 : vectors >= 3 ? 2 : 8 / vectors;
}

/* L2 delivers at most one cache line per cycle. Four accumulators of a whole line each match that
 * rate, and measure 7% faster than eight, whose loads outrun the prefetcher. */
TACH_INLINE bool streams_whole_lines(tach_precision precision, size_t steps) {
    const size_t steps_in_l1 = ((size_t)32 << 10) / (STREAMED_VECTORS * TACH_CACHE_LINE);
    return sizeof(vfloat) == TACH_CACHE_LINE && precision == TACH_FLOAT32 && steps > steps_in_l1;
}

TACH_INLINE void run_row(tach_precision precision, const tach_block *block) {
    size_t column = 0;
    if (streams_whole_lines(precision, block->steps)) {
        for (; column + STREAMED_VECTORS * LANES <= block->columns;
             column += STREAMED_VECTORS * LANES) {
            run_tile((tile_shape){precision, 1, STREAMED_VECTORS, 1, .packed = true}, block, 0,
                     column, NULL);
        }
    }
    for (; column < block->columns; column += MAX_TILE_VECTORS * LANES) {
        const size_t left =
            tach_min(MAX_TILE_VECTORS, tach_divide_up(block->columns - column, LANES));
        WITH_CONSTANT(
            vectors, left, MAX_TILE_VECTORS,
            run_tile((tile_shape){precision, 1, vectors, splits_for(vectors), .packed = true},
                     block, 0, column, NULL))
    }
    activate_stored(precision, block, 0, 1, 0, block->columns);
}

/* Where the block is not passed on, the compiler keeps its fields in registers and drops those that
 * a row never reads. It names them all, since clearing it first would be slow. */
TACH_INLINE tach_block block_of_row(tach_precision precision, const tach_packed *weights,
                                    const float *x, const float *addend, float *y,
                                    tach_activation activation) {
    return (tach_block){.headers = weights->panels,
                        .header_stride_bytes = weights->panel_bytes,
                        .weights = weights->panels + tach_header_bytes(precision),
                        .panel_bytes = weights->panel_bytes,
                        .step_bytes = weights->step_bytes,
                        .steps = weights->steps,
                        .columns = weights->outputs,
                        .rows = 1,
                        .x = (const char *)x,
                        .x_stride_bytes = 0,
                        .x_step_bytes = sizeof *x,
                        .runs = 1,
                        .x_run_bytes = 0,
                        .quantized = NULL,
                        .upcoming = NULL,
                        .upcoming_panels = 0,
                        .addend = addend,
                        .addend_stride = 0,
                        .y = y,
                        .y_stride = 0,
                        .activation = activation};
}

/* Runs a layer whose outputs fit one tile of so many vectors. */
TACH_INLINE void run_row_of_one_tile(tach_precision precision, size_t vectors, size_t splits,
                                     const tach_block *block) {
    if (tach_divide_up(block->columns, LANES) != vectors) __builtin_unreachable();
    run_tile((tile_shape){precision, 1, vectors, splits, .packed = true}, block, 0, 0, NULL);
    activate_stored(precision, block, 0, 1, 0, block->columns);
}

/* With few inputs, adding up many partial sums would cost more than they save. */
TACH_INLINE void run_short_row(tach_precision precision, size_t vectors, const tach_block *block) {
    if (block->steps > SHORT_ROW_STEPS) __builtin_unreachable();
    run_row_of_one_tile(precision, vectors, 2, block);
}

/* Defines the tach_product_kernels `name`. `restrict` lets the block's fields stay in registers
 * across vector stores. */
#define DEFINE_PRODUCT_KERNELS(name, precision, tile_rows, tile_vectors, ...)                      \
    __attribute__((noinline)) static void name##_main(const tach_block *restrict block,            \
                                                      size_t first, size_t end, size_t column) {   \
        for (size_t row = first; row < end; row += (tile_rows))                                    \
            run_main_tile(precision, tile_rows, tile_vectors, block, row, column);                 \
    }                                                                                              \
    static void name##_tiles(const tach_block *restrict block) {                                   \
        run_strip(precision, tile_rows, tile_vectors, name##_main, block);                         \
    }                                                                                              \
    __attribute__((noinline)) static void name##_row(const tach_block *restrict block) {           \
        run_row(precision, block);                                                                 \
    }                                                                                              \
    const tach_product_kernels name = {STRIP_VECTORS * LANES, name##_tiles, name##_row, __VA_ARGS__}

#define DEFINE_WHOLE_ROW(name, precision, statement)                                               \
    __attribute__((noinline)) static void name(const tach_packed *weights, const float *x,         \
                                               const float *addend, float *y,                      \
                                               tach_activation activation) {                       \
        const tach_block block = block_of_row(precision, weights, x, addend, y, activation);       \
        statement;                                                                                 \
    }

#define DEFINE_ONE_TILE(name, precision, vectors)                                                  \
    DEFINE_WHOLE_ROW(name##_tile_##vectors, precision,                                             \
                     run_row_of_one_tile(precision, vectors, splits_for(vectors), &block))

/* A layer of one tile has a function for each width, which keeps all it needs in registers. */
#define DEFINE_FLOAT_KERNELS(name, precision)                                                      \
    static void name##_row(const tach_block *restrict block);                                      \
    DEFINE_ONE_TILE(name, precision, 1)                                                            \
    DEFINE_ONE_TILE(name, precision, 2)                                                            \
    DEFINE_ONE_TILE(name, precision, 3)                                                            \
    DEFINE_ONE_TILE(name, precision, 4)                                                            \
    DEFINE_ONE_TILE(name, precision, 5)                                                            \
    DEFINE_ONE_TILE(name, precision, 6)                                                            \
    DEFINE_ONE_TILE(name, precision, 7)                                                            \
    DEFINE_ONE_TILE(name, precision, 8)                                                            \
    DEFINE_WHOLE_ROW(name##_short_tile_1, precision, run_short_row(precision, 1, &block))          \
    DEFINE_WHOLE_ROW(name##_short_tile_2, precision, run_short_row(precision, 2, &block))          \
    DEFINE_WHOLE_ROW(name##_row_of_dots, precision, run_row_of_dots(&block))                       \
    DEFINE_WHOLE_ROW(name##_wide_row, precision, name##_row(&block))                               \
    static void name##_whole_row(const tach_packed *weights, const float *x, const float *addend,  \
                                 float *y, tach_activation activation) {                           \
        static tach_whole_row *const tiles[MAX_TILE_VECTORS] = {                                   \
            name##_tile_1, name##_tile_2, name##_tile_3, name##_tile_4,                            \
            name##_tile_5, name##_tile_6, name##_tile_7, name##_tile_8};                           \
        const size_t vectors = tach_divide_up(weights->outputs, LANES);                            \
        if (TACH_UNLIKELY(weights->by_column)) {                                                   \
            name##_row_of_dots(weights, x, addend, y, activation);                                 \
        } else if (TACH_LIKELY(weights->outputs <= LANES && weights->steps <= SHORT_ROW_STEPS)) {  \
            name##_short_tile_1(weights, x, addend, y, activation);                                \
        } else if (vectors == 2 && weights->steps <= SHORT_ROW_STEPS) {                            \
            name##_short_tile_2(weights, x, addend, y, activation);                                \
        } else if (vectors > MAX_TILE_VECTORS ||                                                   \
                   (vectors >= STREAMED_VECTORS &&                                                 \
                    streams_whole_lines(precision, weights->steps))) {                             \
            name##_wide_row(weights, x, addend, y, activation);                                    \
        } else {                                                                                   \
            tiles[vectors - 1](weights, x, addend, y, activation);                                 \
        }                                                                                          \
    }                                                                                              \
    DEFINE_PRODUCT_KERNELS(name, precision, FLOAT_TILE_ROWS, FLOAT_TILE_VECTORS, name##_whole_row, \
                           dots, NULL)

#define DEFINE_FLOAT32_KERNELS(name) DEFINE_FLOAT_KERNELS(name, TACH_FLOAT32)
#define DEFINE_FLOAT16_KERNELS(name) DEFINE_FLOAT_KERNELS(name, TACH_FLOAT16)
#define DEFINE_INT8_KERNELS(name)                                                                  \
    static void name##_row(const tach_block *restrict block);                                      \
    static void name##_whole_row(const tach_packed *weights, const float *x, const float *addend,  \
                                 float *y, tach_activation activation) {                           \
        tach_block block = block_of_row(TACH_INT8, weights, x, addend, y, activation);             \
        if (weights->by_column) {                                                                  \
            int8_dots(&block);                                                                     \
            return;                                                                                \
        }                                                                                          \
        _Alignas(TACH_CACHE_LINE) char bytes[2 * TACH_INT8_WHOLE_ROW_INPUTS];                      \
        const tach_quantized_row row = quantize(x, weights->inputs, 1, 0, bytes);                  \
        block.x = bytes;                                                                           \
        block.quantized = &row;                                                                    \
        name##_row(&block);                                                                        \
    }                                                                                              \
    DEFINE_PRODUCT_KERNELS(name, TACH_INT8, INT8_TILE_ROWS, INT8_TILE_VECTORS, name##_whole_row,   \
                           int8_dots, quantize)

#endif
