/* Divides a product and its epilogue between cuBLASLt and our kernels. */
#include "cuda/product/product.h"

#include "cuda/kernels/softmax.h"
#include "cuda/kernels/tiles.h"
#include "cuda/ops/rows.h"
#include "cuda/product/lt_product.h"

static size_t value_bytes(const tach_cuda_product *product) {
    return product->half_output ? sizeof(uint16_t) : sizeof(float);
}

static tach_status multiply_tiles(const tach_cuda_product *product, tach_cuda_stream stream) {
    static tach_cuda_kernel kernel = TACH_CUDA_KERNEL("product", "tach_tiled_product");
    const size_t tiles = tach_divide_up(product->rows, TACH_TILE_SIDE) *
                         tach_divide_up(product->columns, TACH_TILE_SIDE);
    const tach_cuda_grid grid = {product->batch * tiles, TACH_TILE_THREADS,
                                 TACH_TILE_OPERAND_BYTES};
    return tach_cuda_launch(&kernel, grid, product, stream);
}

/* Applies the epilogue alone, to the sums that y holds. */
static tach_status finish(const tach_cuda_product *rest, tach_cuda_stream stream) {
    static tach_cuda_kernel singles = TACH_CUDA_KERNEL("product", "tach_finish_singles");
    static tach_cuda_kernel fours = TACH_CUDA_KERNEL("product", "tach_finish_fours");
    if (!rest->bias && !rest->residual && rest->activation == TACH_IDENTITY) return TACH_OK;
    const uintptr_t addresses =
        (uintptr_t)rest->y | (uintptr_t)rest->bias | (uintptr_t)rest->residual;
    const size_t size = rest->batch * rest->rows * rest->columns;
    if ((rest->columns | rest->y_stride) % 4 || addresses % (4 * value_bytes(rest))) {
        return tach_cuda_launch(&singles, tach_cuda_spread(size), rest, stream);
    }
    return tach_cuda_launch(&fours, tach_cuda_spread(size / 4), rest, stream);
}

/* cuBLASLt's GELU is the tanh form, to no stated precision, so it serves only a result in half.
 * Checking that its ReLU keeps a NaN takes a wait, and a float32 product would gain too little from
 * the fusion. */
static bool fuses_activation(const tach_cuda_product *product) {
    return (product->activation == TACH_RELU && product->half_inputs) ||
           (product->activation == TACH_GELU_TANH && product->half_output);
}

/* Some algorithms load a bias 16 bytes at a time, and no preference tells them not to. */
static bool fuses_bias(const tach_cuda_product *product) {
    return product->batch == 1 && (uintptr_t)product->bias % 16 == 0;
}

/* Offers cuBLASLt the bias and the activation, then the bias, then neither. */
static tach_status multiply_fastest(const tach_cuda_product *product, tach_cuda_stream stream) {
    for (int parts = 2; parts >= 0; parts--) {
        if (parts > 0 && !fuses_bias(product)) continue;
        if ((parts == 2 && !fuses_activation(product)) || (parts == 1 && !product->bias)) continue;
        tach_cuda_product fused = *product, rest = *product;
        (parts > 0 ? &rest : &fused)->bias = NULL;
        (parts > 1 ? &rest : &fused)->activation = TACH_IDENTITY;
        /* It adds a residual before the activation, and ours comes after. */
        (product->activation == TACH_IDENTITY ? &rest : &fused)->residual = NULL;
        bool done = false;
        TACH_TRY(tach_lt_multiply(&fused, stream, &done));
        if (done) return finish(&rest, stream);
    }
    return multiply_tiles(product, stream);
}

typedef tach_status multiplier(const tach_cuda_product *, tach_cuda_stream);

static tach_status multiply(multiplier *method, tach_cuda_product product,
                            tach_cuda_stream stream) {
    static tach_cuda_kernel softmax = TACH_CUDA_KERNEL("softmax", "tach_softmax_rows");
    TACH_CUDA_ENTER();
    if (!product.rows || !product.columns) return TACH_OK;
    if (!product.batch) product.batch = 1;
    if (product.activation != TACH_SOFTMAX) return method(&product, stream);

    product.activation = TACH_IDENTITY;
    tach_cuda_product logits = product;
    logits.residual = NULL;
    TACH_TRY(method(&logits, stream));
    const tach_softmax_parameters rows = {
        tach_cuda_rows(product.batch * product.rows, product.columns), product.y_stride,
        product.half_output, product.y, product.y};
    TACH_TRY(tach_cuda_launch(&softmax, tach_cuda_row_grid(rows.rows), &rows, stream));
    product.bias = NULL;
    return finish(&product, stream);
}

tach_status tach_cuda_multiply(const tach_cuda_product *product, tach_cuda_stream stream) {
    return multiply(multiply_fastest, *product, stream);
}

tach_status tach_cuda_multiply_plainly(const tach_cuda_product *product, tach_cuda_stream stream) {
    return multiply(multiply_tiles, *product, stream);
}
