/* Each mistake gets a status and a message, leaks nothing, and spoils no later call. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

#include "support.h"

static const float ones[] = {1, 1, 1, 1, 1, 1};

static void check_refused(tach_layer second, tach_precision precision, tach_status status,
                          const char *words) {
    const tach_layer layers[] = {{3, 2, ones, ones, TACH_RELU}, second};
    tach_mlp *mlp = (tach_mlp *)&second;
    CHECK_FAILS(tach_mlp_create(layers, 2, precision, &mlp), status, words);
    CHECK(mlp == NULL);
    CHECK(tach_memory_in_use() == 0);
}

static void test_bad_layers(void) {
    const float with_nan[] = {1, NAN}, with_infinity[] = {-INFINITY, 1}, large[] = {1, 1e6f};
    const tach_status invalid = TACH_INVALID_ARGUMENT;
    check_refused((tach_layer){3, 1, ones, NULL, TACH_RELU}, TACH_FLOAT32, invalid,
                  "layer 1 takes 3 inputs, but the layer before it gives 2");
    check_refused((tach_layer){2, 0, ones, NULL, TACH_RELU}, TACH_FLOAT32, invalid, "2 x 0");
    check_refused((tach_layer){2, SIZE_MAX, ones, NULL, TACH_RELU}, TACH_INT8, invalid, "widths");
    check_refused((tach_layer){2, 1, NULL, NULL, TACH_RELU}, TACH_FLOAT32, invalid, "no weights");
    // NOLINTBEGIN(*EnumCastOutOfRange)
    check_refused((tach_layer){2, 1, ones, NULL, (tach_activation)99}, TACH_FLOAT32, invalid,
                  "unknown activation 99");
    check_refused((tach_layer){2, 1, ones, NULL, TACH_RELU}, (tach_precision)3, invalid,
                  "unknown precision 3");
    // NOLINTEND(*EnumCastOutOfRange)
    check_refused((tach_layer){2, 1, with_nan, NULL, TACH_RELU}, TACH_INT8, invalid,
                  "layer 1 has a weight that is NaN");
    check_refused((tach_layer){2, 1, ones, with_infinity, TACH_RELU}, TACH_FLOAT16, invalid,
                  "layer 1 has a bias");
    check_refused((tach_layer){2, 1, large, NULL, TACH_RELU}, TACH_FLOAT16, TACH_UNSUPPORTED,
                  "layer 1 has a weight of 1e+06");

    tach_mlp *mlp = NULL;
    const tach_layer layer = {1, 1, ones, NULL, TACH_RELU};
    CHECK_FAILS(tach_mlp_create(NULL, 1, TACH_FLOAT32, &mlp), invalid, "at least one layer");
    CHECK_FAILS(tach_mlp_create(&layer, 0, TACH_FLOAT32, &mlp), invalid, "at least one layer");
    CHECK_FAILS(tach_mlp_create(&layer, 1, TACH_FLOAT32, NULL), invalid, "out is NULL");
}

static void test_bad_calls(void) {
    const tach_status invalid = TACH_INVALID_ARGUMENT;
    tach_mlp *mlp = sample_mlp(TACH_INT8), *other = sample_mlp(TACH_FLOAT32);
    tach_workspace *ws = NULL, *others = NULL;
    CHECK_FAILS(tach_workspace_create(NULL, 1, &ws), invalid, "mlp is NULL");
    CHECK_FAILS(tach_workspace_create(mlp, 1, NULL), invalid, "out is NULL");
    CHECK_OK(tach_workspace_create(mlp, SIZE_MAX, &ws));
    CHECK_OK(tach_workspace_create(other, 1, &others));

    float *x = random_values(SAMPLE_INPUTS, 1);
    float y[SAMPLE_OUTPUTS];
    CHECK_FAILS(tach_mlp_forward(NULL, ws, x, 1, y), invalid, "mlp is NULL");
    CHECK_FAILS(tach_mlp_forward(mlp, NULL, x, 1, y), invalid, "ws is NULL");
    CHECK_FAILS(tach_mlp_forward(mlp, ws, NULL, 1, y), invalid, "x is NULL");
    CHECK_FAILS(tach_mlp_forward(mlp, ws, x, 1, NULL), invalid, "y is NULL");
    CHECK_FAILS(tach_mlp_forward(mlp, ws, x, 1, x + 5), invalid, "overlap");
    CHECK_FAILS(tach_mlp_forward(mlp, ws, x, SIZE_MAX, y), invalid, "no array holds");
    CHECK_FAILS(tach_mlp_forward(mlp, others, x, 1, y), invalid, "another model");
    CHECK_OK(tach_mlp_forward(mlp, ws, NULL, 0, NULL));

    CHECK_OK(tach_mlp_forward(mlp, ws, x, 1, y));
    float total = 0;
    for (size_t i = 0; i < COUNT(y); i++) total += y[i];
    CHECK(fabsf(total - 1) < 1e-6f);

    free(x);
    tach_mlp_free(other);
    tach_mlp_free(mlp);
    tach_workspace_free(others);
    tach_workspace_free(ws);
    tach_mlp_free(NULL);
    tach_workspace_free(NULL);
    CHECK(tach_mlp_input_size(NULL) == 0 && tach_mlp_output_size(NULL) == 0);
}

static void test_bad_isa(void) {
    const char *before = NULL, *after = NULL;
    CHECK_OK(tach_get_isa(&before));
    CHECK_FAILS(tach_set_isa("sse9"), TACH_UNSUPPORTED, "\"sse9\"");
    CHECK_FAILS(tach_set_isa(NULL), TACH_INVALID_ARGUMENT, "NULL");
    CHECK_OK(tach_get_isa(&after));
    CHECK(strcmp(before, after) == 0);
}

int main(void) {
    CHECK(strcmp(tach_last_error(), "") == 0);
    test_bad_layers();
    test_bad_calls();
    test_bad_isa();
    CHECK(tach_memory_in_use() == 0);
    return 0;
}
