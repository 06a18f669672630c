/* Takes every kernel through its tails in blocks of exact size, where sanitizers see any step
 * outside. Each ISA must agree with the portable one, which the Python suite holds to float64. */
#include <math.h>
#include <stdlib.h>

#include "support.h"

static float *forward(const tach_mlp *mlp, size_t rows_hint, const float *x, size_t rows) {
    tach_workspace *ws = NULL;
    CHECK_OK(tach_workspace_create(mlp, rows_hint, &ws));
    float *y = random_values(rows * tach_mlp_output_size(mlp), 1e9f);
    CHECK_OK(tach_mlp_forward(mlp, ws, x, rows, y));
    tach_workspace_free(ws);
    return y;
}

static void check_model(test_layers model, tach_precision precision, size_t rows) {
    tach_mlp *mlp = NULL;
    CHECK_OK(tach_mlp_create(model.layers, model.count, precision, &mlp));
    const size_t count = rows * tach_mlp_output_size(mlp);
    float *x = random_values(rows * tach_mlp_input_size(mlp), 1);
    float *y = forward(mlp, 0, x, rows);
    float *in_short_blocks = forward(mlp, 5, x, rows);

    const char *isa = NULL;
    CHECK_OK(tach_get_isa(&isa));
    CHECK_OK(tach_set_isa("portable"));
    float *portable = forward(mlp, 0, x, rows);
    CHECK_OK(tach_set_isa(isa));

    for (size_t i = 0; i < count; i++) {
        CHECK(y[i] == in_short_blocks[i]);
        CHECK(fabsf(y[i] - portable[i]) <= 2e-5f);
    }
    free(portable);
    free(in_short_blocks);
    free(y);
    free(x);
    tach_mlp_free(mlp);
    free_layers(&model);
}

static void test_every_tail(tach_precision precision) {
    for (size_t outputs = 1; outputs <= 145; outputs++) {
        for (size_t rows = 1; rows <= 9; rows++) {
            const size_t widths[] = {1 + (outputs + 5 * rows) % 35, outputs};
            const tach_activation activation = (tach_activation)((outputs + rows) % 8);
            check_model(random_layers(widths, 1, activation, activation), precision, rows);
        }
    }
}

static void test_depth_and_blocks(tach_precision precision) {
    const size_t widths[] = {2051, 67, 1030, 17, 3};
    const size_t batches[] = {1, 2, 49, 265};
    for (size_t outputs = 1; outputs < 16; outputs++) {
        check_model(random_layers((size_t[]){400 + outputs, outputs}, 1, TACH_RELU, TACH_SOFTMAX),
                    precision, 16 + outputs);
    }
    for (size_t depth = 1; depth <= 4; depth++) {
        check_model(random_layers(widths, depth, TACH_RELU, TACH_SOFTMAX), precision,
                    batches[depth % 4]);
    }
}

static void test_int8_sums_do_not_saturate(tach_precision precision) {
    enum { INPUTS = 1024 };
    float values[2 * INPUTS];
    for (size_t i = 0; i < COUNT(values); i++) values[i] = 127;
    const tach_layer layer = {INPUTS, 1, values, NULL, TACH_IDENTITY};
    tach_mlp *mlp = NULL;
    CHECK_OK(tach_mlp_create(&layer, 1, precision, &mlp));
    for (size_t rows = 1; rows <= 2; rows++) {
        float *y = forward(mlp, 0, values, rows);
        CHECK(y[rows - 1] == 16516096.0f);
        free(y);
    }
    tach_mlp_free(mlp);
}

int main(void) {
    for_each_kernel(test_every_tail);
    for_each_kernel(test_depth_and_blocks);
    for_each_kernel(test_int8_sums_do_not_saturate);
    CHECK(tach_memory_in_use() == 0);
    return 0;
}
