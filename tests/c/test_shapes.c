/* Takes every kernel through its tails in blocks of exact size, where sanitizers see any step
 * outside. Each ISA must agree with the portable one, which the Python suite holds to float64. */
#include <math.h>
#include <stdlib.h>

#include "support.h"

static float *forward_portably(const tach_mlp *mlp, const float *x, size_t rows) {
    const char *isa = NULL;
    CHECK_OK(tach_get_isa(&isa));
    CHECK_OK(tach_set_isa("portable"));
    float *y = new_outputs(mlp, 0, x, rows);
    CHECK_OK(tach_set_isa(isa));
    return y;
}

static void check_model(test_layers model, tach_precision precision, size_t rows) {
    tach_mlp *mlp = NULL;
    CHECK_OK(tach_mlp_create(model.layers, model.count, precision, &mlp));
    const size_t count = rows * tach_mlp_output_size(mlp);
    float *x = random_values(rows * tach_mlp_input_size(mlp), 1);
    float *y = new_outputs(mlp, 0, x, rows);
    float *in_short_blocks = new_outputs(mlp, 5, x, rows);
    float *portable = forward_portably(mlp, x, rows);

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

/* Rows with and without a negative input take different paths, in one tile too. */
static void test_int8_is_the_same_everywhere(tach_precision precision) {
    enum { ROWS = 19, UNSIGNED_ROWS = 13 };
    if (precision != TACH_INT8) return;
    for (size_t inputs = 380; inputs <= 450; inputs++) {
        const size_t outputs = inputs % 10 ? inputs % 10 : 70;
        test_layers model = random_layers((size_t[]){inputs, outputs}, 1, TACH_RELU, TACH_IDENTITY);
        tach_mlp *mlp = NULL;
        CHECK_OK(tach_mlp_create(model.layers, 1, precision, &mlp));
        float *x = random_values(ROWS * inputs, 1);
        for (size_t i = 0; i < UNSIGNED_ROWS * inputs; i++) x[i] = fabsf(x[i]);
        float *y = new_outputs(mlp, 0, x, ROWS), *portable = forward_portably(mlp, x, ROWS);
        for (size_t i = 0; i < ROWS * outputs; i++) CHECK(y[i] == portable[i]);
        free(portable);
        free(y);
        free(x);
        tach_mlp_free(mlp);
        free_layers(&model);
    }
}

static void check_largest_products(tach_precision precision, float value) {
    enum { INPUTS = 1024, SIDE = 64 };
    static float values[SIDE * INPUTS];
    for (size_t i = 0; i < COUNT(values); i++) values[i] = value;
    /* Packed by column, and in panels. */
    for (size_t outputs = 1; outputs <= SIDE; outputs *= SIDE) {
        const tach_layer layer = {INPUTS, outputs, values, NULL, TACH_IDENTITY};
        tach_mlp *mlp = NULL;
        CHECK_OK(tach_mlp_create(&layer, 1, precision, &mlp));
        for (size_t rows = 1; rows <= 7; rows++) {
            float *y = new_outputs(mlp, 0, values, rows);
            for (size_t i = 0; i < rows * outputs; i++) CHECK(y[i] == 16516096.0f);
            free(y);
        }
        tach_mlp_free(mlp);
    }
}

static void test_int8_sums_do_not_saturate(tach_precision precision) {
    check_largest_products(precision, 127);
    check_largest_products(precision, -127);
}

int main(void) {
    for_each_kernel(test_every_tail);
    for_each_kernel(test_depth_and_blocks);
    for_each_kernel(test_int8_is_the_same_everywhere);
    for_each_kernel(test_int8_sums_do_not_saturate);
    CHECK(tach_memory_in_use() == 0);
    return 0;
}
