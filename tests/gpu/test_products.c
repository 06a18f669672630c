/* The GPU's products against the CPU's: through cuBLASLt, and by our own kernel. */
#include "cuda/product/product.h"
#include "twins.h"

#define TOLERANCE 3e-5

typedef tach_status multiplier(const tach_cuda_product *, tach_cuda_stream);

static void check_matmul(const twin *a, const twin *b, twin *y) {
    CHECK_OK(tach_matmul_add(a->cpu, b->cpu, y->cpu));
    CHECK_OK(tach_cuda_matmul_add(a->gpu, b->gpu, y->gpu, stream));
    CHECK(twins_agree(y, TOLERANCE));
    /* What y held must not matter. */
    CHECK_OK(tach_cuda_fill(NAN, y->gpu, stream));
    CHECK_OK(tach_matmul(a->cpu, b->cpu, y->cpu));
    CHECK_OK(tach_cuda_matmul(a->gpu, b->gpu, y->gpu, stream));
    CHECK(twins_agree(y, TOLERANCE));
    release_twins();
}

enum { PLAIN, PADDED, TRANSPOSED, SCATTERED, REPEATED_ROW, LAYOUTS };

static twin *matrix(int layout, size_t rows, size_t columns) {
    const size_t strides[LAYOUTS][2] = {
        {columns, 1}, {columns + 3, 1}, {1, rows + 1}, {2 * columns, 2}, {0, 1}};
    return STRIDED(LIST(rows, columns), strides[layout]);
}

static void test_matmul(void) {
    const size_t sizes[][3] = {{5, 7, 3}, {1, 9, 4}, {6, 1, 4}, {6, 9, 1}, {1, 1, 1}};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        const size_t m = sizes[i][0], k = sizes[i][1], n = sizes[i][2];
        for (int pair = 0; pair < LAYOUTS * LAYOUTS; pair++) {
            check_matmul(matrix(pair / LAYOUTS, m, k), matrix(pair % LAYOUTS, k, n), TWIN(m, n));
        }
    }
    check_matmul(TWIN(3, 0), TWIN(0, 4), TWIN(3, 4));
    check_matmul(TWIN(0, 3), TWIN(3, 4), TWIN(0, 4));
    check_matmul(TWIN(0, 2, 3), TWIN(3, 4), TWIN(0, 2, 4));
    check_matmul(TWIN(3, 5, 70), TWIN(3, 70, 3), TWIN(3, 5, 3));
    check_matmul(TWIN(2, 3, 5, 7), TWIN(7, 4), TWIN(2, 3, 5, 4));
    check_matmul(TWIN(3, 1, 7), TWIN(7, 4), TWIN(3, 1, 4));
    check_matmul(TWIN(5, 7), TWIN(2, 3, 7, 4), TWIN(2, 3, 5, 4));
    check_matmul(TWIN(5, 7), TWIN(7, 4), TWIN(3, 5, 4));
    check_matmul(TWIN(2, 1, 5, 7), TWIN(3, 7, 4), TWIN(2, 3, 5, 4));
    check_matmul(TWIN(2, 5, 7), matrix(SCATTERED, 7, 4), TWIN(2, 5, 4));
    check_matmul(STRIDED(LIST(3, 5, 7), LIST(5, 1, 5)), TWIN(7, 4), TWIN(3, 5, 4));
    /* Heads that were split from one width. */
    check_matmul(STRIDED(LIST(2, 3, 5, 4), LIST(60, 4, 12, 1)),
                 STRIDED(LIST(2, 3, 4, 5), LIST(60, 4, 1, 12)), TWIN(2, 3, 5, 5));
}

static void test_linear(size_t outputs) {
    for (tach_activation activation = TACH_IDENTITY; activation <= TACH_SOFTMAX; activation++) {
        for (int extras = 0; extras < 4; extras++) {
            twin *x = TWIN(5, 9), *weight = matrix(extras, outputs, 9), *y = TWIN(5, outputs);
            const twin none = {0}, *bias = extras & 1 ? TWIN(outputs) : &none,
                       *residual = extras & 2 ? twin_like(y) : &none;
            x->values[10] = NAN;
            CHECK_OK(
                tach_linear(x->cpu, weight->cpu, bias->cpu, activation, residual->cpu, y->cpu));
            CHECK_OK(tach_cuda_linear(synced(x)->gpu, weight->gpu, bias->gpu, activation,
                                      residual->gpu, y->gpu, stream));
            CHECK(isnan(y->values[outputs]) && twins_agree(y, TOLERANCE));
            release_twins();
        }
    }
}

static tach_tensor *whole_block(const twin *t) {
    tach_tensor *view = NULL;
    CHECK_OK(tach_tensor_view(t->block.data, 1, &t->block_values, NULL, &view));
    return view;
}

/* The GPU's values in the type that a product takes. Halves must hold them exactly. */
static void *in_type(const twin *t, bool half) {
    if (!half) return tach_tensor_values(t->gpu);
    uint16_t *halves = uploaded(t->values - t->lead, t->block_values * sizeof(uint16_t));
    tach_tensor *block = whole_block(t);
    CHECK_OK(tach_cuda_to_half(block, halves, stream));
    tach_tensor_free(block);
    return halves + t->lead;
}

static twin *in_steps_of(float step, twin *t) {
    for (size_t i = 0; i < t->block_values - t->lead - GUARD_VALUES; i++)
        t->values[i] = roundf(t->values[i] / step) * step;
    return synced(t);
}

/* `p` gives the sizes, types and activation, and y_stride. A NaN spoils the second row. */
static void check_product(multiplier *multiply, tach_cuda_product p, bool with_residual) {
    const size_t batch = p.batch ? p.batch : 1, rows = batch * p.rows;
    twin *a = in_steps_of(0.25f, TWIN(rows, p.depth)),
         *weight = in_steps_of(0.125f, TWIN(p.columns, p.depth));
    twin *bias = in_steps_of(0.25f, TWIN(p.columns)), *plain = TWIN(rows, p.columns);
    twin *y = in_steps_of(0.25f, STRIDED(LIST(rows, p.columns), LIST(p.y_stride, 1)));
    twin *residual = in_steps_of(0.25f, STRIDED(LIST(rows, p.columns), LIST(p.y_stride, 1)));
    if (p.depth) a->values[p.depth] = NAN;
    CHECK_OK(tach_linear(a->cpu, weight->cpu, bias->cpu, p.activation, NULL, plain->cpu));
    p.a = (tach_cuda_matrix){in_type(synced(a), p.half_inputs), p.depth, 1, p.rows * p.depth};
    p.b = (tach_cuda_matrix){in_type(weight, p.half_inputs), 1, p.depth, 0};
    p.bias = in_type(bias, p.half_output);
    p.residual = with_residual ? in_type(residual, p.half_output) : NULL;
    p.y = in_type(y, p.half_output);
    CHECK_OK(multiply(&p, stream));
    for (size_t i = 0; i < rows * p.columns; i++) {
        const size_t at = i / p.columns * p.y_stride + i % p.columns;
        y->values[at] = plain->values[i] + (with_residual ? residual->values[at] : 0);
    }
    if (p.half_output) {
        /* The guards come back too, as whatever NaN the conversions make of them. */
        twin *converted = TWIN(y->block_values);
        CHECK_OK(tach_cuda_from_half((const uint16_t *)p.y - y->lead, converted->gpu, stream));
        memcpy(converted->values, y->values - y->lead, y->block.bytes);
        y = converted;
    }
    /* These sums are exact in half, so what is left is the rounding of an activation's result. */
    CHECK(twins_agree(y, p.half_output ? 2e-3 : TOLERANCE));
    release_twins();
}

static void test_epilogues(multiplier *multiply) {
    for (int types = 0; types < 3; types++) {
        tach_cuda_product p = {
            .rows = 3, .depth = 8, .half_inputs = types > 0, .half_output = types > 1};
        for (p.activation = TACH_IDENTITY; p.activation <= TACH_SOFTMAX; p.activation++) {
            for (size_t turn = 0; turn < 4; turn++) {
                p.columns = turn & 1 ? 7 : 8;
                p.y_stride = p.columns + 4;
                p.batch = turn == 1 ? 2 : 0;
                check_product(multiply, p, turn & 2);
            }
        }
    }
    check_product(
        multiply,
        (tach_cuda_product){.rows = 67, .columns = 70, .depth = 35, .y_stride = 71, .batch = 2},
        true);
    check_product(
        multiply,
        (tach_cuda_product){.rows = 2, .columns = 3, .y_stride = 3, .activation = TACH_RELU}, true);
}

static void test_our_kernel_takes_any_strides(void) {
    twin *a = STRIDED(LIST(66, 37), LIST(1, 67)), *b = STRIDED(LIST(37, 65), LIST(131, 2)),
         *y = TWIN(66, 65);
    const tach_cuda_product p = {.rows = 66,
                                 .columns = 65,
                                 .depth = 37,
                                 .a = {in_type(a, false), 1, 67, 0},
                                 .b = {in_type(b, false), 131, 2, 0},
                                 .residual = in_type(y, false),
                                 .y = in_type(y, false),
                                 .y_stride = 65};
    CHECK_OK(tach_matmul_add(a->cpu, b->cpu, y->cpu));
    CHECK_OK(tach_cuda_multiply(&p, stream));
    CHECK(twins_agree(y, TOLERANCE));
    release_twins();
}

/* The first half of each sum passes the largest half, and the second takes it all back. */
static void test_sums_are_float32(multiplier *multiply) {
    enum { DEPTH = 4096 };
    twin *a = TWIN(1, DEPTH), *b = TWIN(DEPTH, 1), *y = TWIN(1);
    for (size_t k = 0; k < DEPTH; k++) {
        a->values[k] = 32;
        b->values[k] = k < DEPTH / 2 ? 32 : -32;
    }
    const tach_cuda_product p = {.rows = 1,
                                 .columns = 1,
                                 .depth = DEPTH,
                                 .half_inputs = true,
                                 .half_output = true,
                                 .a = {in_type(synced(a), true), DEPTH, 1, 0},
                                 .b = {in_type(synced(b), true), 1, 1, 0},
                                 .y = in_type(y, true),
                                 .y_stride = 1};
    CHECK_OK(multiply(&p, stream));
    CHECK_OK(tach_cuda_from_half(p.y, y->gpu, stream));
    y->values[0] = 0;
    CHECK(twins_agree(y, 0));
    release_twins();
}

/* TF32 would lose the last bit of 1 + 2^-20. */
static void test_tf32_is_asked_for(void) {
    enum { SIDE = 64, SIZE = SIDE * SIDE };
    twin *a = TWIN(SIDE, SIDE), *identity = TWIN(SIDE, SIDE), *y = TWIN(SIDE, SIDE);
    for (size_t i = 0; i < SIZE; i++) {
        a->values[i] = y->values[i] = 1 + 0x1p-20f;
        identity->values[i] = i % (SIDE + 1) ? 0.0f : 1.0f;
    }
    CHECK(!tach_cuda_tf32());
    for (int turn = 0; turn < 3; turn++) {
        const bool allowed = turn == 1;
        if (turn) tach_cuda_set_tf32(allowed);
        CHECK_OK(tach_cuda_matmul(synced(a)->gpu, synced(identity)->gpu, y->gpu, stream));
        CHECK(twins_agree(y, allowed ? 0x1p-20 : 0));
        float *got = downloaded(y);
        /* A real cuBLASLt need not use what it is allowed. */
        if (allowed && call_count) CHECK(got[y->lead] == 1);
        free(got);
    }
    release_twins();
}

typedef struct {
    long products, kernels, heuristics, waits;
} calls;

static calls calls_for(tach_cuda_product p) {
    static const uint16_t zeros[4096];
    p.rows = p.depth = 8;
    p.y_stride = p.columns;
    p.a = p.b = (tach_cuda_matrix){uploaded(zeros, sizeof zeros), 32, 1, 0};
    p.bias = p.a.values;
    p.y = uploaded(zeros, sizeof zeros);
    const char *const names[] = {"cublasLtMatmul", "cuLaunchKernel",
                                 "cublasLtMatmulAlgoGetHeuristic", "cuStreamSynchronize"};
    long counts[COUNT(names)];
    for (size_t i = 0; i < COUNT(names); i++) counts[i] = call_count(names[i]);
    CHECK_OK(tach_cuda_multiply(&p, stream));
    for (size_t i = 0; i < COUNT(names); i++) counts[i] = call_count(names[i]) - counts[i];
    release_twins();
    return (calls){counts[0], counts[1], counts[2], counts[3]};
}

#define CHECK_CALLS(product, ...)                                                                  \
    do {                                                                                           \
        const calls made = calls_for(product), wanted = {__VA_ARGS__};                             \
        CHECK(!memcmp(&made, &wanted, sizeof made));                                               \
    } while (0)

static void test_what_is_fused(void) {
    tach_cuda_product p = {.columns = 20};
    CHECK_CALLS(p, .products = 1, .heuristics = 1);
    CHECK_CALLS(p, .products = 1);
    p.activation = TACH_RELU;
    CHECK_CALLS(p, .products = 1, .kernels = 1);
    p.half_inputs = p.half_output = true;
    p.activation = TACH_GELU_TANH;
    CHECK_CALLS(p, .products = 1, .heuristics = 1);

    /* Each algorithm's ReLU is tried once, and is used from then on if it keeps a NaN. */
    p.activation = TACH_RELU;
    CHECK_CALLS(p, .products = 2, .heuristics = 1, .waits = 1);
    CHECK_CALLS(p, .products = 1);
    p.columns++;
    CHECK_CALLS(p, .products = 1, .heuristics = 1);
    p.half_output = false;
    CHECK_CALLS(p, .products = 2, .heuristics = 1, .waits = 1);

    /* If it drops a NaN, our own kernel applies the ReLU. */
    void (*set_relu_keeps_nan)(bool) = NULL;
    FIND_CONTROL(set_relu_keeps_nan, "libcublasLt.so.13", "emulator_set_relu_keeps_nan");
    set_relu_keeps_nan(false);
    p.columns++;
    CHECK_CALLS(p, .products = 2, .kernels = 1, .heuristics = 2, .waits = 1);
    CHECK_CALLS(p, .products = 1, .kernels = 1);
    check_product(tach_cuda_multiply,
                  (tach_cuda_product){.rows = 4,
                                      .columns = 5,
                                      .depth = 6,
                                      .y_stride = 5,
                                      .half_inputs = true,
                                      .activation = TACH_RELU},
                  true);
    set_relu_keeps_nan(true);
}

static void test_what_cublaslt_declines(void) {
    enum { NOT_SUPPORTED = 15 };
    const tach_cuda_product p = {.rows = 4, .columns = 29, .depth = 6, .y_stride = 29};
    const long kernels = call_count("cuLaunchKernel"), products = call_count("cublasLtMatmul");
    /* First the epilogue, which a kernel then does; then the product itself. */
    fail_call("cublasLtMatmulAlgoGetHeuristic", 1, NOT_SUPPORTED);
    check_product(tach_cuda_multiply, p, true);
    CHECK(call_count("cuLaunchKernel") == kernels + 1 &&
          call_count("cublasLtMatmul") == products + 1);
    fail_call("cublasLtMatmul", 1, NOT_SUPPORTED);
    check_product(tach_cuda_multiply, p, true);
    check_product(tach_cuda_multiply, p, true);
    CHECK(call_count("cuLaunchKernel") == kernels + 3 &&
          call_count("cublasLtMatmul") == products + 2);
}

/* More shapes than plans are kept. */
static void test_plans_give_way(void) {
    for (size_t depth = 1; depth < 700; depth++) {
        twin *a = in_steps_of(0.25f, TWIN(1, depth)), *b = in_steps_of(0.25f, TWIN(depth, 1)),
             *y = TWIN(1, 1);
        CHECK_OK(tach_matmul(a->cpu, b->cpu, y->cpu));
        CHECK_OK(tach_cuda_matmul(a->gpu, b->gpu, y->gpu, stream));
        CHECK(twins_agree(y, 0));
        release_twins();
    }
}

/* It must come first. */
static void test_without_cublaslt(void) {
    CHECK(setenv("EMULATED_GPU_NO_CUBLASLT", "1", 1) == 0);
    CHECK(tach_cuda_cublaslt_version() == 0);
    test_matmul();
    CHECK(unsetenv("EMULATED_GPU_NO_CUBLASLT") == 0);
    CHECK(tach_cuda_cublaslt_version() == 0 && call_count("cublasLtMatmul") == 0);
    /* A new path has it look again, and one that leads nowhere does not end the search. */
    CHECK_OK(tach_cuda_set_cublaslt_path("/no such folder/libcublasLt.so.13"));
    CHECK(tach_cuda_cublaslt_version() == 130000);
}

int main(void) {
    start_gpu_tests();
    if (call_count) {
        test_without_cublaslt();
        test_what_is_fused();
        test_what_cublaslt_declines();
    }
    (void)printf("cuBLASLt %zu\n", tach_cuda_cublaslt_version());
    for (size_t aligned = 0; aligned < 2; aligned++) {
        lead_values = aligned ? 64 : 1;
        test_matmul();
        test_linear(7 + aligned);
        test_epilogues(tach_cuda_multiply);
    }
    test_epilogues(tach_cuda_multiply_plainly);
    test_our_kernel_takes_any_strides();
    test_sums_are_float32(tach_cuda_multiply);
    test_sums_are_float32(tach_cuda_multiply_plainly);
    test_tf32_is_asked_for();
    test_plans_give_way();
    return 0;
}
