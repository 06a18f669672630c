/* Runs every operation on tensors of exact size, where sanitizers see any step outside. Each ISA
 * must agree with the portable one, which the Python suite holds to float64, and each number of
 * threads must give the same bits. */
#include <math.h>
#include <stdlib.h>

#include "support.h"

enum { MAX_TENSORS = 64 };

typedef struct {
    size_t rows, width, outputs;
} sizes;

/* A tensor starts with values that depend only on its place here, so runs can be compared. */
typedef struct {
    size_t count;
    tach_tensor *tensors[MAX_TENSORS];
} workbench;

static tach_tensor *keep(workbench *bench, size_t rank, const size_t *shape) {
    CHECK(bench->count < MAX_TENSORS);
    CHECK_OK(tach_tensor_create(rank, shape, &bench->tensors[bench->count]));
    tach_tensor *tensor = bench->tensors[bench->count++];
    CHECK(tach_tensor_rank(tensor) == rank);
    uint32_t state = (uint32_t)bench->count;
    for (size_t i = 0; i < tach_tensor_size(tensor); i++) {
        state = state * 1664525U + 1013904223U;
        tach_tensor_values(tensor)[i] = (float)(state >> 8) * 0x1p-23f - 1.0f;
    }
    return tensor;
}
#define NEW(...) keep(bench, COUNT(((size_t[]){__VA_ARGS__})), (size_t[]){__VA_ARGS__})

static tach_tensor *transposed(workbench *bench, const tach_tensor *matrix) {
    const size_t *shape = tach_tensor_shape(matrix);
    CHECK_OK(tach_tensor_view(tach_tensor_values(matrix), 2, (size_t[]){shape[1], shape[0]},
                              (size_t[]){1, shape[1]}, &bench->tensors[bench->count]));
    return bench->tensors[bench->count++];
}

static void run_products(workbench *bench, sizes n) {
    tach_tensor *x = NEW(n.rows, n.width), *weight = NEW(n.outputs, n.width),
                *bias = NEW(n.outputs);
    tach_tensor *grad = NEW(n.rows, n.outputs);
    CHECK_OK(tach_linear(x, weight, bias, TACH_IDENTITY, grad, NEW(n.rows, n.outputs)));
    CHECK_OK(tach_matmul_add(grad, weight, NEW(n.rows, n.width)));
    CHECK_OK(tach_matmul(transposed(bench, grad), x, NEW(n.outputs, n.width)));
    CHECK_OK(
        tach_matmul(NEW(7, 1, 3, n.width), NEW(2, n.width, n.outputs), NEW(7, 2, 3, n.outputs)));
    tach_packed_linear *packed = NULL;
    CHECK_OK(tach_packed_linear_create(weight, bias, &packed));
    CHECK_OK(tach_packed_linear_forward(packed, x, TACH_GELU, grad, NEW(n.rows, n.outputs)));
    CHECK_OK(tach_packed_linear_forward_normalized(packed, x, NEW(n.width), NEW(n.width), 1e-5f,
                                                   TACH_GELU, NEW(n.rows, n.outputs)));
    tach_packed_linear_free(packed);
}

static void run_elementwise(workbench *bench, sizes n) {
    tach_tensor *x = NEW(n.rows, n.width), *grad = NEW(n.rows, n.width), *weight = NEW(n.width);
    CHECK_OK(tach_binary(TACH_ADD, x, weight, NEW(n.rows, n.width)));
    CHECK_OK(tach_binary(TACH_MULTIPLY, NEW(n.rows, 1), x, NEW(n.rows, n.width)));
    CHECK_OK(tach_reduce(TACH_SUM, x, NEW(1, n.width)));
    CHECK_OK(tach_reduce(TACH_SUM, x, NEW(1, 1)));
    CHECK_OK(tach_reduce(TACH_MAX, NEW(n.rows, 2, n.width), NEW(1, 2, 1)));
    for (int activation = 0; activation <= TACH_SOFTMAX; activation++) {
        CHECK_OK(tach_activate((tach_activation)activation, x, NEW(n.rows, n.width)));
        CHECK_OK(
            tach_activate_backward((tach_activation)activation, x, grad, NEW(n.rows, n.width)));
    }
    CHECK_OK(tach_layer_norm(x, weight, weight, 0.1f, NEW(n.rows, n.width)));
    CHECK_OK(tach_layer_norm_backward(x, weight, 0.1f, grad, NEW(n.rows, n.width), NEW(n.width),
                                      NEW(n.width)));
}

static void run_learning(workbench *bench, sizes n) {
    int64_t *ids = malloc(n.rows * sizeof *ids);
    CHECK(ids);
    for (size_t i = 0; i < n.rows; i++) ids[i] = (int64_t)((i * 7 + 3) % n.width);
    tach_tensor *x = NEW(n.rows, n.width), *grad = NEW(n.rows, n.width), *losses = NEW(3);
    double loss[3];
    CHECK_OK(tach_cross_entropy(x, ids, NULL, &loss[0], NEW(n.rows, n.width)));
    CHECK_OK(tach_cross_entropy(x, NULL, grad, &loss[1], NULL));
    CHECK_OK(tach_squared_error(x, grad, &loss[2], NEW(n.rows, n.width)));
    for (size_t i = 0; i < COUNT(loss); i++) tach_tensor_values(losses)[i] = (float)loss[i];
    CHECK_OK(tach_embedding(NEW(n.width, n.outputs), ids, NEW(n.rows, n.outputs)));
    CHECK_OK(tach_embedding_backward(ids, NEW(n.rows, n.outputs), NEW(n.width, n.outputs)));
    tach_tensor *square = NEW(n.rows, n.width);
    CHECK_OK(tach_binary(TACH_MULTIPLY, square, square, square));
    CHECK_OK(tach_adamw_update((tach_adamw_step){0.1, 0.9, 0.99, 0.1, 0.01, 3}, x, grad,
                               NEW(n.rows, n.width), square));
    CHECK_OK(tach_sgd_update((tach_sgd_step){0.1, 0.9, 0.01}, x, grad, NEW(n.rows, n.width)));
    free(ids);
}

static void run_attention(workbench *bench, sizes n) {
    const size_t keys = n.outputs, width = 2 * (1 + n.width % 40);
    bool *padding = calloc(2 * keys, sizeof *padding);
    CHECK(padding);
    padding[0] = padding[2 * keys - 1] = true;
    const tach_attention_inputs inputs = {NEW(2, n.rows, width), NEW(2, keys, width),
                                          NEW(2, keys, width),   2,
                                          n.rows % 2 == 1,       padding};
    tach_tensor *log_sum_exp = NEW(2, 2, n.rows);
    CHECK_OK(tach_attention(&inputs, NEW(2, n.rows, width), log_sum_exp));
    CHECK_OK(tach_attention_backward(&inputs, log_sum_exp, NEW(2, n.rows, width),
                                     NEW(2, n.rows, width), NEW(2, keys, width),
                                     NEW(2, keys, width)));
    free(padding);
}

/* The largest difference, as a share of a tensor's largest value or of 1. NaN fails. */
static void check_close(const workbench *actual, const workbench *expected, float tolerance) {
    CHECK(actual->count == expected->count);
    for (size_t t = 0; t < actual->count; t++) {
        const float *got = tach_tensor_values(actual->tensors[t]),
                    *wanted = tach_tensor_values(expected->tensors[t]);
        const size_t size = tach_tensor_size(actual->tensors[t]);
        float peak = 1;
        for (size_t i = 0; i < size; i++)
            peak = isfinite(wanted[i]) && fabsf(wanted[i]) > peak ? fabsf(wanted[i]) : peak;
        for (size_t i = 0; i < size; i++)
            CHECK(got[i] == wanted[i] || fabsf(got[i] - wanted[i]) <= tolerance * peak);
    }
}

static void clear(workbench *bench) {
    while (bench->count > 0) tach_tensor_free(bench->tensors[--bench->count]);
}

static void check_everywhere(void (*run)(workbench *, sizes), sizes n) {
    workbench portable = {0}, alone = {0}, shared = {0};
    CHECK_OK(tach_set_isa("portable"));
    run(&portable, n);
    for (size_t i = 0; i < ISA_COUNT; i++) {
        if (tach_set_isa(isa_names[i]) != TACH_OK) continue;
        run(&alone, n);
        check_close(&alone, &portable, 2e-5f);
        CHECK_OK(tach_set_num_threads(3));
        run(&shared, n);
        CHECK_OK(tach_set_num_threads(1));
        check_close(&shared, &alone, 0);
        clear(&alone);
        clear(&shared);
    }
    clear(&portable);
}

static void test_bad_arguments(workbench *bench) {
    const tach_status invalid = TACH_INVALID_ARGUMENT;
    tach_tensor *wide = NEW(2, 3), *square = NEW(2, 2), *tensor = NULL;
    double loss = 0;
    CHECK_FAILS(tach_matmul(wide, wide, square), invalid,
                "matmul: (2, 3) by (2, 3) does not give (2, 2)");
    CHECK_FAILS(tach_matmul(square, square, square), invalid, "y shares memory with a");
    CHECK_FAILS(tach_binary(TACH_ADD, wide, square, wide), invalid, "do not broadcast");
    CHECK_FAILS(tach_reduce(TACH_SUM, wide, square), invalid, "does not reduce to (2, 2)");
    CHECK_FAILS(tach_activate(TACH_RELU, transposed(bench, square), square), invalid,
                "x must be row-major");
    CHECK_FAILS(tach_linear(wide, wide, NEW(3), TACH_RELU, NULL, square), invalid,
                "bias has shape (3), but needs (2)");
    CHECK_FAILS(tach_layer_norm(wide, NULL, NULL, 0, wide), invalid, "weight is NULL");
    CHECK_FAILS(tach_embedding(wide, (int64_t[]){0, -1}, NEW(2, 3)), invalid, "ids[1] is -1");
    CHECK_FAILS(tach_cross_entropy(wide, (int64_t[]){3, 0}, NULL, &loss, NULL), invalid,
                "labels[0] is 3");
    CHECK_FAILS(tach_sgd_update((tach_sgd_step){0.1, 0.9, 0}, wide, wide, NULL), invalid,
                "velocity is NULL");
    tach_tensor *tokens = NEW(1, 2, 6);
    const tach_attention_inputs inputs = {tokens, tokens, tokens, 4, false, NULL};
    CHECK_FAILS(tach_attention(&inputs, NEW(1, 2, 6), NEW(1, 4, 2)), invalid,
                "4 heads do not divide a width of 6");
    CHECK_FAILS(tach_tensor_create(2, (size_t[]){SIZE_MAX, 2}, &tensor), invalid,
                "no memory holds");
    CHECK_FAILS(tach_tensor_create(9, (size_t[9]){0}, &tensor), invalid, "at most 8 axes");
    clear(bench);
}

int main(void) {
    void (*const runs[])(workbench *, sizes) = {run_products, run_elementwise, run_learning,
                                                run_attention};
    for (size_t r = 0; r < COUNT(runs); r++) {
        for (size_t n = 1; n <= 35; n++)
            check_everywhere(runs[r], (sizes){1 + n % 14, n, 1 + n * 11 % 70});
        /* Large enough for blocks, and for threads. */
        check_everywhere(runs[r], (sizes){277, 1029, 67});
        check_everywhere(runs[r], (sizes){16, 530, 384});
    }
    test_bad_arguments(&(workbench){0});
    CHECK(tach_memory_in_use() == 0);
    return 0;
}
