/* Bad arguments and failed calls leave the GPU usable, and hold none of its memory. */
#include "twins.h"

enum { ROWS = 3, WIDTH = 66, OPERATIONS = 24 };

typedef struct {
    twin *like_x[3], *scattered, *vector[3], *square, *sequence[7], *sums, *deep, *totals;
    int64_t *ids;
    double *loss;
    uint16_t *halves;
} operands;

static operands make_operands(void) {
    static const int64_t zeros[ROWS * WIDTH];
    operands o = {.scattered = STRIDED(LIST(WIDTH, WIDTH), LIST(2 * (size_t)WIDTH, 2)),
                  .square = TWIN(WIDTH, WIDTH),
                  .sums = TWIN(1, 2, 3),
                  .deep = TWIN(2, 2, 8200),
                  .totals = TWIN(1, 2, 1),
                  .ids = uploaded(zeros, sizeof zeros),
                  .loss = uploaded(zeros, sizeof(double)),
                  .halves = uploaded(zeros, sizeof zeros)};
    for (size_t i = 0; i < 3; i++) {
        o.like_x[i] = TWIN(ROWS, WIDTH);
        o.vector[i] = TWIN(WIDTH);
    }
    for (size_t i = 0; i < COUNT(o.sequence); i++) o.sequence[i] = TWIN(1, 3, 4);
    return o;
}

/* Counts the pointers that an operation takes, and hands out one of them in host memory. */
static size_t pointers_taken, pointer_on_host = SIZE_MAX;

static tach_tensor *use(const twin *t) {
    return pointers_taken++ == pointer_on_host ? t->cpu : t->gpu;
}

static void *use_array(void *on_gpu) {
    static double on_host[ROWS * WIDTH];
    return pointers_taken++ == pointer_on_host ? on_host : on_gpu;
}

static tach_status attend(const operands *o, bool backward) {
    twin *const *s = o->sequence;
    const tach_attention_inputs inputs = {use(s[0]), use(s[1]), use(s[2]),
                                          2,         true,      use_array(o->ids)};
    if (!backward) return tach_cuda_attention(&inputs, use(s[3]), use(o->sums), stream);
    return tach_cuda_attention_backward(&inputs, use(o->sums), use(s[3]), use(s[4]), use(s[5]),
                                        use(s[6]), stream);
}

static tach_status run(int operation, const operands *o) {
    const twin *x = o->like_x[0], *other = o->like_x[1], *y = o->like_x[2];
    twin *const *v = o->vector, *const *s = o->sequence;
    pointers_taken = 0;
    switch (operation) {
    case 0: return tach_cuda_assign(use(x), use(y), stream);
    case 1: return tach_cuda_fill(1, use(y), stream);
    case 2: return tach_cuda_to_half(use(v[0]), use_array(o->halves), stream);
    case 3: return tach_cuda_from_half(use_array(o->halves), use(v[0]), stream);
    case 4: return tach_cuda_binary(TACH_ADD, use(x), use(other), use(y), stream);
    case 5: return tach_cuda_unary(TACH_ABS, use(x), use(y), stream);
    case 6: return tach_cuda_power(use(x), 2, use(y), stream);
    case 7: return tach_cuda_reduce(TACH_SUM, use(o->deep), use(o->totals), stream);
    case 8: return tach_cuda_matmul(use(x), use(o->scattered), use(y), stream);
    case 9: return tach_cuda_matmul_add(use(x), use(o->square), use(y), stream);
    case 10:
        return tach_cuda_linear(use(x), use(o->square), use(v[0]), TACH_SOFTMAX, use(other), use(y),
                                stream);
    case 11: return tach_cuda_activate(TACH_SOFTMAX, use(x), use(y), stream);
    case 12: return tach_cuda_activate_backward(TACH_TANH, use(x), use(other), use(y), stream);
    case 13: return tach_cuda_layer_norm(use(x), use(v[0]), use(v[1]), 1, use(y), stream);
    case 14:
        return tach_cuda_layer_norm_backward(use(x), use(v[0]), 1, use(other), use(y), use(v[1]),
                                             use(v[2]), stream);
    case 15: return tach_cuda_embedding(use(x), use_array(o->ids), use(y), stream);
    case 16: return tach_cuda_embedding_backward(use_array(o->ids), use(x), use(y), stream);
    case 17: return attend(o, false);
    case 18: return attend(o, true);
    case 19:
        return tach_cuda_cross_entropy(use(x), use_array(o->ids), NULL, use_array(o->loss), use(y),
                                       stream);
    case 20:
        return tach_cuda_cross_entropy(use(x), NULL, use(other), use_array(o->loss), NULL, stream);
    case 21: return tach_cuda_squared_error(use(x), use(other), use_array(o->loss), use(y), stream);
    case 22:
        return tach_cuda_adamw_update((tach_adamw_step){.step = 1}, use(s[0]), use(s[1]), use(s[2]),
                                      use(s[3]), stream);
    default:
        return tach_cuda_sgd_update((tach_sgd_step){0}, use(s[0]), use(s[1]), use(s[2]), stream);
    }
}

static void test_host_memory_is_refused(int operation, const operands *o) {
    CHECK_OK(run(operation, o));
    const size_t pointers = pointers_taken;
    for (pointer_on_host = 0; pointer_on_host < pointers; pointer_on_host++) {
        CHECK_FAILS(run(operation, o), TACH_INVALID_ARGUMENT, "host memory");
    }
    pointer_on_host = SIZE_MAX;
}

/* Fails the first such call, then the second, and so on until the operation makes no more. */
static long fail_each(const char *function, int operation, const operands *o) {
    enum { FAILURE = 13 }; /* neither library's code for a lack of memory or of support */
    const size_t held = tach_cuda_memory_in_use();
    for (long nth = 1;; nth++) {
        const long before = call_count(function);
        fail_call(function, nth, FAILURE);
        const tach_status status = run(operation, o);
        CHECK(tach_cuda_memory_in_use() == held);
        if (call_count(function) < before + nth) {
            fail_call(function, 0, 0);
            CHECK_OK(status);
            return nth - 1;
        }
        CHECK_FAILS(status, TACH_DEVICE_ERROR, "error 13");
    }
}

static void test_failed_driver_calls(const operands *o) {
    const char *const functions[] = {"cuModuleLoadData", "cuPointerGetAttributes",
                                     "cuMemAllocFromPoolAsync", "cuMemsetD8Async",
                                     "cuLaunchKernel"};
    for (size_t i = 0; i < COUNT(functions); i++) {
        long failures = 0;
        for (int operation = 0; operation < OPERATIONS; operation++)
            failures += fail_each(functions[i], operation, o);
        CHECK(failures > 0);
    }
}

static void test_failed_cublaslt_calls(void) {
    enum { LINEAR = 10, ALLOC_FAILED = 3 };
    const char *const functions[] = {"cublasLtMatmulDescCreate",
                                     "cublasLtMatmulDescSetAttribute",
                                     "cublasLtMatrixLayoutCreate",
                                     "cublasLtMatmulPreferenceCreate",
                                     "cublasLtMatmulPreferenceSetAttribute",
                                     "cublasLtMatmulAlgoGetHeuristic",
                                     "cublasLtMatmul"};
    operands o = make_operands();
    fail_call("cublasLtCreate", 1, ALLOC_FAILED);
    CHECK_FAILS(run(LINEAR, &o), TACH_OUT_OF_MEMORY, "cublasLtCreate");
    for (size_t i = 0; i < COUNT(functions); i++) {
        /* A new stride needs a new plan. */
        o.square = STRIDED(LIST(WIDTH, WIDTH), LIST(WIDTH + 1 + i, 1));
        CHECK(fail_each(functions[i], LINEAR, &o) > 0);
    }
    long (*live_descriptors)(void) = NULL;
    FIND_CONTROL(live_descriptors, "libcublasLt.so.13", "emulator_live_cublaslt_descriptors");
    CHECK(live_descriptors() == 0);
    release_twins();
}

static void test_bad_arguments(void) {
    twin *wide = TWIN(2, 3), *square = TWIN(2, 2), *repeating = STRIDED(LIST(2, 3), LIST(0, 1));
    const tach_status invalid = TACH_INVALID_ARGUMENT;
    CHECK_FAILS(tach_cuda_matmul(wide->gpu, wide->gpu, square->gpu, stream), invalid,
                "tach_cuda_matmul: (2, 3) by (2, 3) does not give (2, 2)");
    CHECK_FAILS(tach_cuda_matmul(square->gpu, square->gpu, square->gpu, stream), invalid,
                "shares memory");
    CHECK_FAILS(tach_cuda_assign(wide->gpu, square->gpu, stream), invalid,
                "(2, 3) does not broadcast to (2, 2)");
    CHECK_FAILS(tach_cuda_assign(wide->gpu, repeating->gpu, stream), invalid, "stride of 0");
    CHECK_FAILS(tach_cuda_fill(0, NULL, stream), invalid, "y is NULL");
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
    CHECK_FAILS(tach_cuda_unary((tach_unary_op)4, wide->gpu, wide->gpu, stream), invalid,
                "unknown operation 4");
    CHECK_FAILS(tach_cuda_power(wide->gpu, 2, square->gpu, stream), invalid, "needs (2, 3)");
    CHECK_FAILS(tach_cuda_to_half(wide->gpu, NULL, stream), invalid, "halves is NULL");
    double *odd = (void *)(tach_tensor_values(square->gpu) + 1);
    CHECK_FAILS(tach_cuda_squared_error(wide->gpu, wide->gpu, odd, NULL, stream), invalid,
                "loss is not aligned to 8 bytes");
    CHECK_FAILS(tach_cuda_set_cublaslt_path(NULL), invalid, "NULL");
    static char endless[100000];
    memset(endless, 'a', sizeof endless - 1);
    CHECK_FAILS(tach_cuda_set_cublaslt_path(endless), invalid, "more than");
    CHECK(twins_agree(wide, 0) && twins_agree(square, 0));
    release_twins();
}

int main(void) {
    start_gpu_tests();
    if (fail_call) test_failed_cublaslt_calls();
    const operands o = make_operands();
    if (fail_call) test_failed_driver_calls(&o);
    for (int operation = 0; operation < OPERATIONS; operation++)
        test_host_memory_is_refused(operation, &o);
    release_twins();
    test_bad_arguments();
    return 0;
}
