/* The GPU's operations against the CPU's, apart from products and attention. */
#include "twins.h"

#define TOLERANCE 4e-6

/* Past each size of team, and past the point where a team outgrows a warp. */
static const size_t widths[] = {1, 3, 10, 37, 128, 513, 1100, 2051};
static const float extremes[] = {0.0f, -0.0f, 1e-30f, 30,       -30,       200,
                                 -200, 1e10f, -1e10f, INFINITY, -INFINITY, NAN};

static twin *extreme_twin(void) {
    twin *t = TWIN(COUNT(extremes));
    memcpy(t->values, extremes, sizeof extremes);
    return synced(t);
}

static void check_binary(const twin *a, const twin *b, twin *y) {
    for (tach_binary_op op = TACH_ADD; op <= TACH_DIVIDE; op++) {
        CHECK_OK(tach_binary(op, a->cpu, b->cpu, y->cpu));
        CHECK_OK(tach_cuda_binary(op, a->gpu, b->gpu, y->gpu, stream));
        CHECK(twins_agree(y, 0));
    }
    release_twins();
}

static void test_binary(void) {
    check_binary(TWIN(5, 103), TWIN(5, 103), TWIN(5, 103));
    check_binary(TWIN(7, 44), TWIN(44), TWIN(7, 44));
    check_binary(TWIN(3, 1, 8), TWIN(5, 1), TWIN(3, 5, 8));
    check_binary(strided_twin(0, NULL, NULL), TWIN(12), TWIN(12));
    check_binary(strided_twin(0, NULL, NULL), strided_twin(0, NULL, NULL),
                 strided_twin(0, NULL, NULL));
    check_binary(STRIDED(LIST(8, 12), LIST(1, 8)), STRIDED(LIST(8, 12), LIST(14, 1)), TWIN(8, 12));
    check_binary(TWIN(8, 12), STRIDED(LIST(8, 12), LIST(14, 1)), TWIN(8, 12));
    check_binary(TWIN(2, 1, 2, 1, 2, 1, 2, 1), TWIN(3, 1, 3, 1, 3, 1, 4),
                 TWIN(2, 3, 2, 3, 2, 3, 2, 4));
    check_binary(TWIN(0, 3), TWIN(3), TWIN(0, 3));
    twin *both = TWIN(6, 8);
    check_binary(both, TWIN(8), both);
    twin *column = TWIN(COUNT(extremes), 1);
    memcpy(column->values, extremes, sizeof extremes);
    check_binary(synced(column), extreme_twin(), TWIN(COUNT(extremes), COUNT(extremes)));
}

/* y's strides are given, since a tensor does not tell them. */
static void check_assign(const twin *x, size_t rank, const size_t *shape, const size_t *strides) {
    twin *y = strided_twin(rank, shape, strides), *plain = twin_like(y),
         *one = strided_twin(0, NULL, NULL);
    for (int fills = 0; fills < 2; fills++) {
        one->values[0] = 1;
        CHECK_OK(tach_binary(TACH_MULTIPLY, fills ? one->cpu : x->cpu, one->cpu, plain->cpu));
        for (size_t i = 0; i < tach_tensor_size(y->cpu); i++) {
            size_t at = 0;
            for (size_t axis = rank, rest = i; axis-- > 0; rest /= shape[axis])
                at += rest % shape[axis] * strides[axis];
            y->values[at] = plain->values[i];
        }
        CHECK_OK(fills ? tach_cuda_fill(1, y->gpu, stream)
                       : tach_cuda_assign(x->gpu, y->gpu, stream));
        CHECK(twins_agree(y, 0));
    }
    release_twins();
}

static void test_copies(void) {
    check_assign(TWIN(5, 8), 2, LIST(5, 8), LIST(12, 1));
    check_assign(TWIN(8), 2, LIST(5, 8), LIST(1, 7));
    check_assign(STRIDED(LIST(35, 67), LIST(1, 36)), 2, LIST(35, 67), LIST(70, 1));
    check_assign(STRIDED(LIST(2, 33, 3, 9), LIST(1000, 1, 33, 100)), 4, LIST(2, 33, 3, 9),
                 LIST(891, 27, 9, 1));
    check_assign(STRIDED(LIST(9, 9), LIST(1, 9)), 3, LIST(3, 9, 9), LIST(81, 9, 1));

    twin *x = extreme_twin(), *y = twin_like(x);
    uint16_t *halves = uploaded(extremes, COUNT(extremes) * sizeof(uint16_t));
    CHECK_OK(tach_cuda_to_half(x->gpu, halves, stream));
    CHECK_OK(tach_cuda_from_half(halves, y->gpu, stream));
    for (size_t i = 0; i < COUNT(extremes); i++) {
        const float size = fabsf(extremes[i]);
        y->values[i] = size > 65504 ? extremes[i] * INFINITY : size < 1e-8f ? 0 : extremes[i];
    }
    CHECK(twins_agree(y, 0));
    release_twins();
}

static void check_unary_and_power(const twin *x, size_t stride) {
    float (*const functions[])(float) = {fabsf, expf, logf, sqrtf};
    twin *y = twin_like(x);
    const size_t size = tach_tensor_size(y->cpu);
    for (tach_unary_op op = TACH_ABS; op <= TACH_SQRT; op++) {
        for (size_t i = 0; i < size; i++) y->values[i] = functions[op](x->values[i * stride]);
        CHECK_OK(tach_cuda_unary(op, x->gpu, y->gpu, stream));
        CHECK(twins_agree(y, 1e-6));
    }
    const float exponents[] = {0, 1, 2, 3, -1, -2, 0.5f, 1.7f};
    for (size_t e = 0; e < COUNT(exponents); e++) {
        for (size_t i = 0; i < size; i++) {
            const float base = x->values[i * stride]; /* NumPy takes the root too */
            y->values[i] = exponents[e] == 0.5f ? sqrtf(base) : powf(base, exponents[e]);
        }
        CHECK_OK(tach_cuda_power(x->gpu, exponents[e], y->gpu, stream));
        CHECK(twins_agree(y, 1e-6));
    }
    release_twins();
}

static void check_reduce(twin *x, twin *y) {
    const size_t size = tach_tensor_size(x->cpu);
    /* Whole numbers add up exactly in any order, so one that is dropped or doubled shows. */
    for (size_t i = 0; i < size; i++) x->values[i] = roundf(50 * x->values[i]) - 101;
    for (int spoiled = 0; spoiled < (size ? 2 : 1); spoiled++) {
        if (spoiled) x->values[size / 2] = NAN;
        synced(x);
        for (tach_reduction op = TACH_SUM; op <= TACH_MAX; op++) {
            CHECK_OK(tach_reduce(op, x->cpu, y->cpu));
            CHECK_OK(tach_cuda_reduce(op, x->gpu, y->gpu, stream));
            CHECK(twins_agree(y, 0));
        }
    }
    release_twins();
}

static void test_reduce(void) {
    check_reduce(TWIN(17001), TWIN(1));
    check_reduce(TWIN(300, 10), TWIN(300, 1));
    check_reduce(TWIN(5, 700), TWIN(5, 1));
    check_reduce(TWIN(531, 37), TWIN(1, 37));
    check_reduce(TWIN(2, 2100, 3), TWIN(2, 1, 3));
    check_reduce(TWIN(3, 4, 1, 5, 6, 7), TWIN(1, 4, 1, 1, 6, 1));
    check_reduce(TWIN(3, 4), TWIN(3, 4));
    check_reduce(strided_twin(0, NULL, NULL), strided_twin(0, NULL, NULL));
    check_reduce(TWIN(3, 0), TWIN(3, 1));
    check_reduce(TWIN(0, 2, 3), TWIN(1, 2, 1));
    check_reduce(TWIN(0, 3), TWIN(0, 1));
}

static void check_activation(tach_activation activation, twin *x) {
    twin *y = twin_like(x), *grad = twin_like(x);
    CHECK_OK(tach_activate(activation, x->cpu, y->cpu));
    CHECK_OK(tach_cuda_activate(activation, x->gpu, y->gpu, stream));
    CHECK(twins_agree(y, TOLERANCE));
    const twin *saved = activation >= TACH_GELU && activation <= TACH_SILU ? x : synced(y);
    CHECK_OK(tach_activate_backward(activation, saved->cpu, grad->cpu, grad->cpu));
    CHECK_OK(tach_cuda_activate_backward(activation, saved->gpu, grad->gpu, grad->gpu, stream));
    CHECK(twins_agree(grad, TOLERANCE));
    CHECK_OK(tach_activate(activation, x->cpu, x->cpu));
    CHECK_OK(tach_cuda_activate(activation, x->gpu, x->gpu, stream));
    CHECK(twins_agree(x, TOLERANCE));
    release_twins();
}

/* Six rows: a NaN, an infinity of each sign, and a large offset spoil the first four. */
static twin *awkward_rows(size_t width) {
    twin *x = TWIN(6, width);
    x->values[width / 2] = NAN;
    x->values[2 * width - 1] = INFINITY;
    x->values[2 * width] = -INFINITY;
    for (size_t c = 0; c < width; c++) x->values[3 * width + c] += 1000;
    return synced(x);
}

static void test_activations(void) {
    for (tach_activation activation = TACH_IDENTITY; activation <= TACH_SOFTMAX; activation++) {
        check_activation(activation, TWIN(9, 31));
        check_activation(activation, TWIN(70, 4));
        check_activation(activation, TWIN(3, 0));
        check_activation(activation, extreme_twin());
    }
    for (size_t i = 0; i < COUNT(widths); i++)
        check_activation(TACH_SOFTMAX, awkward_rows(widths[i]));

    twin *saved = TWIN(COUNT(extremes)), *grad = extreme_twin();
    for (size_t i = 0; i < COUNT(extremes); i++) saved->values[i] = grad->values[i] = 0;
    CHECK_OK(
        tach_cuda_activate_backward(TACH_RELU, synced(saved)->gpu, grad->gpu, grad->gpu, stream));
    CHECK(twins_agree(grad, 0));
    release_twins();
}

static void check_layer_norm(twin *x, double tolerance) {
    const size_t width = tach_tensor_shape(x->cpu)[1];
    twin *weight = TWIN(width), *bias = TWIN(width), *grad = twin_like(x);
    twin *grads[] = {twin_like(x), TWIN(width), TWIN(width)};
    CHECK_OK(tach_layer_norm_backward(x->cpu, weight->cpu, 1e-2f, grad->cpu, grads[0]->cpu,
                                      grads[1]->cpu, grads[2]->cpu));
    CHECK_OK(tach_cuda_layer_norm_backward(x->gpu, weight->gpu, 1e-2f, grad->gpu, grads[0]->gpu,
                                           grads[1]->gpu, grads[2]->gpu, stream));
    for (size_t i = 0; i < COUNT(grads); i++) CHECK(twins_agree(grads[i], tolerance));
    CHECK_OK(tach_layer_norm(x->cpu, weight->cpu, bias->cpu, 1e-2f, x->cpu));
    CHECK_OK(tach_cuda_layer_norm(x->gpu, weight->gpu, bias->gpu, 1e-2f, x->gpu, stream));
    CHECK(twins_agree(x, tolerance));
    release_twins();
}

static void test_layer_norm(void) {
    for (size_t i = 0; i < COUNT(widths); i++) check_layer_norm(TWIN(3, widths[i]), 2e-5);
    check_layer_norm(TWIN(70, 33), 2e-5);
    check_layer_norm(TWIN(0, 5), 0);
    check_layer_norm(TWIN(5, 0), 0);
    /* A mean near 1,000 is good to 6e-5, and a weight doubles that. */
    check_layer_norm(awkward_rows(37), 2e-4);
}

static void check_embedding(size_t count, size_t table_rows, size_t width) {
    twin *table = TWIN(table_rows, width), *rows = TWIN(count, width),
         *table_grad = twin_like(table);
    int64_t ids[700] = {0};
    CHECK(count <= COUNT(ids));
    for (size_t i = 0; i < count; i++) ids[i] = i % 3 ? (int64_t)(i * i % table_rows) : 0;
    const int64_t *gpu_ids = uploaded(ids, count * sizeof *ids);
    CHECK_OK(tach_embedding(table->cpu, ids, rows->cpu));
    CHECK_OK(tach_cuda_embedding(table->gpu, gpu_ids, rows->gpu, stream));
    CHECK(twins_agree(rows, 0));
    for (size_t i = 0; i < count * width; i++) rows->values[i] = (float)(i % 97);
    CHECK_OK(tach_embedding_backward(ids, rows->cpu, table_grad->cpu));
    CHECK_OK(tach_cuda_embedding_backward(gpu_ids, synced(rows)->gpu, table_grad->gpu, stream));
    CHECK(twins_agree(table_grad, 0));
    release_twins();
}

static void test_stray_ids(void) {
    const int64_t ids[] = {3, 1, -1, INT64_MIN, ((int64_t)1 << 32) + 1};
    twin *table = TWIN(3, 2), *rows = TWIN(COUNT(ids), 2);
    const int64_t *gpu_ids = uploaded(ids, sizeof ids);
    CHECK_OK(tach_cuda_embedding_backward(gpu_ids, rows->gpu, table->gpu, stream));
    for (size_t i = 0; i < 6; i++) table->values[i] = i / 2 == 1 ? rows->values[i] : 0;
    CHECK(twins_agree(table, 0));
    CHECK_OK(tach_cuda_embedding(table->gpu, gpu_ids, rows->gpu, stream));
    for (size_t i = 0; i < 2 * COUNT(ids); i++)
        rows->values[i] = i / 2 == 1 ? table->values[i] : NAN;
    CHECK(twins_agree(rows, 0));

    twin *logits = TWIN(COUNT(ids), 2), *grad = twin_like(logits);
    double loss = 0, *gpu_loss = uploaded(&loss, sizeof loss);
    CHECK_OK(
        tach_cross_entropy(logits->cpu, (const int64_t[]){1, 1, 1, 1, 1}, NULL, &loss, grad->cpu));
    for (size_t i = 0; i < 2 * COUNT(ids); i++)
        grad->values[i] = i / 2 == 1 ? grad->values[i] : NAN;
    CHECK_OK(tach_cuda_cross_entropy(logits->gpu, gpu_ids, NULL, gpu_loss, grad->gpu, stream));
    CHECK_OK(tach_cuda_download(&loss, gpu_loss, sizeof loss, stream));
    CHECK(isnan(loss) && twins_agree(grad, TOLERANCE));
    release_twins();
}

static void check_losses(twin *logits) {
    const size_t rows = tach_tensor_shape(logits->cpu)[0],
                 classes = tach_tensor_shape(logits->cpu)[1];
    twin *wanted = twin_like(logits), *grad = twin_like(logits);
    for (size_t i = 0; i < rows * classes; i++) {
        wanted->values[i] =
            logits->values[i] == -INFINITY ? 0 : fabsf(wanted->values[i]) / (float)classes;
    }
    synced(wanted);
    int64_t labels[600] = {0};
    CHECK(rows <= COUNT(labels));
    for (size_t i = 0; i < rows; i++) labels[i] = (int64_t)((7 * i + classes - 1) % classes);
    const int64_t *gpu_labels = uploaded(labels, rows * sizeof *labels);
    double loss = 0, got = 0, *gpu_loss = uploaded(&got, sizeof got);
    enum { LABELS, PROBABILITIES, SQUARED_ERROR, KINDS };
    for (int turn = 0; turn < 2 * KINDS; turn++) {
        tach_tensor *cpu_grad = turn < KINDS ? grad->cpu : NULL,
                    *gpu_grad = turn < KINDS ? grad->gpu : NULL;
        if (turn % KINDS == LABELS) {
            CHECK_OK(tach_cross_entropy(logits->cpu, labels, NULL, &loss, cpu_grad));
            CHECK_OK(
                tach_cuda_cross_entropy(logits->gpu, gpu_labels, NULL, gpu_loss, gpu_grad, stream));
        } else if (turn % KINDS == PROBABILITIES) {
            CHECK_OK(tach_cross_entropy(logits->cpu, NULL, wanted->cpu, &loss, cpu_grad));
            CHECK_OK(tach_cuda_cross_entropy(logits->gpu, NULL, wanted->gpu, gpu_loss, gpu_grad,
                                             stream));
        } else {
            CHECK_OK(tach_squared_error(logits->cpu, wanted->cpu, &loss, cpu_grad));
            CHECK_OK(tach_cuda_squared_error(logits->gpu, wanted->gpu, gpu_loss, gpu_grad, stream));
        }
        CHECK_OK(tach_cuda_download(&got, gpu_loss, sizeof got, stream));
        CHECK(is_close(got, loss, TOLERANCE));
        CHECK(twins_agree(grad, TOLERANCE / fmax(1, (double)rows / 10)));
    }
    release_twins();
}

static void test_losses(void) {
    for (size_t i = 0; i < COUNT(widths); i++) check_losses(TWIN(3, widths[i]));
    check_losses(TWIN(600, 10));
    check_losses(TWIN(0, 10));
    check_losses(awkward_rows(10));
    twin *masked = TWIN(2, 5);
    masked->values[0] = -INFINITY;
    check_losses(synced(masked));
}

static void test_optimizers(void) {
    twin *parameter = TWIN(301), *grad = TWIN(301), *mean = TWIN(301), *square = TWIN(301);
    for (size_t i = 0; i < 301; i++) square->values[i] = fabsf(square->values[i]);
    grad->values[0] = NAN;
    grad->values[1] = grad->values[2] = parameter->values[1] = parameter->values[2] = 0;
    mean->values[1] = square->values[1] = 0x1p-111f;
    twin *const all[] = {synced(parameter), synced(grad), synced(mean), synced(square)};
    for (uint64_t count = 1; count < 4; count++) {
        const tach_adamw_step adamw = {0.1, 0.9, 0.99, 1e-8, 0.1, count};
        CHECK_OK(tach_adamw_update(adamw, parameter->cpu, grad->cpu, mean->cpu, square->cpu));
        CHECK_OK(tach_cuda_adamw_update(adamw, parameter->gpu, grad->gpu, mean->gpu, square->gpu,
                                        stream));
        const bool heavy = count > 1;
        const tach_sgd_step sgd = {0.1, heavy ? 0.9 : 0, 0.01};
        CHECK_OK(tach_sgd_update(sgd, parameter->cpu, grad->cpu, heavy ? mean->cpu : NULL));
        CHECK_OK(
            tach_cuda_sgd_update(sgd, parameter->gpu, grad->gpu, heavy ? mean->gpu : NULL, stream));
        for (size_t i = 0; i < COUNT(all); i++) CHECK(twins_agree(all[i], TOLERANCE));
    }
    float *squares = downloaded(square);
    CHECK(squares[square->lead + 1] == 0);
    free(squares);
    release_twins();
}

int main(void) {
    start_gpu_tests();
    for (size_t aligned = 0; aligned < 2; aligned++) {
        lead_values = aligned ? GUARD_VALUES : 1;
        test_binary();
        test_copies();
    }
    check_unary_and_power(STRIDED(LIST(101), LIST(3)), 3);
    check_unary_and_power(extreme_twin(), 1);
    test_reduce();
    test_activations();
    test_layer_norm();
    check_embedding(700, 50, 5);
    check_embedding(257, 1, 3);
    check_embedding(9, 4, 600);
    check_embedding(0, 4, 3);
    check_embedding(3, 4, 0);
    test_stray_ids();
    test_losses();
    test_optimizers();
    return 0;
}
