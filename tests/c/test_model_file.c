/* Loading from C. test_model_file_readers.py holds it to the Python reader. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "support.h"

static const char *const fixtures[] = {FIXTURES "/version-1-float32.safetensors",
                                       FIXTURES "/version-1-float16.safetensors",
                                       FIXTURES "/version-1-int8.safetensors"};
static char content[4096];

static size_t read_content(const char *path) {
    FILE *file = fopen(path, "rb");
    CHECK(file);
    const size_t size = fread(content, 1, sizeof content, file);
    CHECK(size > 0 && size < sizeof content && fclose(file) == 0);
    return size;
}

/* The hidden layer gives (0, 4.5), so the logits are (-3.5, 2.25, 3.5). */
static void check_and_free(tach_mlp *mlp, bool is_exact) {
    const float x[] = {1, 2, 3, 4}, expected[] = {0.00070830f, 0.22254240f, 0.77674930f};
    float y[3];
    tach_workspace *ws = NULL;
    CHECK(tach_mlp_input_size(mlp) == 4 && tach_mlp_output_size(mlp) == 3);
    CHECK_OK(tach_workspace_create(mlp, 1, &ws));
    CHECK_OK(tach_mlp_forward(mlp, ws, x, 1, y));
    for (size_t i = 0; i < 3; i++) CHECK(fabsf(y[i] - expected[i]) < (is_exact ? 1e-6f : 0.01f));
    CHECK(strcmp(tach_mlp_label(mlp, 0), "cat") == 0);
    CHECK(strcmp(tach_mlp_label(mlp, 1), "caf\xc3\xa9 \"\xf0\x9f\x90\x88\"") == 0);
    CHECK(strcmp(tach_mlp_label(mlp, 2), "") == 0 && !tach_mlp_label(mlp, 3));
    tach_workspace_free(ws);
    tach_mlp_free(mlp);
}

static void test_version_1_opens(tach_precision precision) {
    for (size_t stored = 0; stored < COUNT(fixtures); stored++) {
        tach_mlp *mlp = NULL;
        CHECK_OK(tach_mlp_load(fixtures[stored], precision, &mlp));
        check_and_free(mlp, stored != TACH_INT8 && precision != TACH_INT8);
    }
}

/* From a block that ends with the bytes and is freed at once, so that a sanitizer sees a slip. */
static tach_status load_copy(size_t size, size_t offset, tach_mlp **mlp) {
    char *block = malloc(offset + size);
    CHECK(block);
    memcpy(block + offset, content, size);
    const tach_status status = tach_mlp_load_memory(block + offset, size, TACH_FLOAT32, mlp);
    free(block);
    return status;
}

static void test_memory(size_t stored) {
    const size_t size = read_content(fixtures[stored]);
    tach_mlp *mlp = NULL;
    for (size_t cut = 0; cut < size; cut++) {
        CHECK_FAILS(load_copy(cut, 1, &mlp), TACH_INVALID_FILE, "cut off");
        CHECK(!mlp && tach_memory_in_use() == 0);
    }
    for (size_t offset = 0; offset < 8; offset++) {
        CHECK_OK(load_copy(size, offset, &mlp));
        check_and_free(mlp, stored != TACH_INT8);
    }
    for (size_t bit = 0; bit < 8 * size; bit++) {
        unsigned char *byte = (unsigned char *)content + bit / 8;
        *byte ^= (unsigned char)(1 << bit % 8);
        const tach_status status = load_copy(size, 1, &mlp);
        CHECK((status == TACH_OK) == (mlp != NULL));
        tach_mlp_free(mlp);
        CHECK(tach_memory_in_use() == 0);
        *byte ^= (unsigned char)(1 << bit % 8);
    }
}

static void test_refusals(void) {
    tach_mlp *mlp = NULL;
    CHECK_FAILS(tach_mlp_load("absent", TACH_INT8, &mlp), TACH_IO_ERROR, "absent: No such file");
    CHECK_FAILS(tach_mlp_load(FIXTURES, TACH_INT8, &mlp), TACH_IO_ERROR, "it is a folder");
    char long_path[2000] = {0};
    memset(long_path, 'a', sizeof long_path - 1);
    CHECK_FAILS(tach_mlp_load(long_path, TACH_INT8, &mlp), TACH_IO_ERROR, "too long");
    CHECK_FAILS(tach_mlp_load(NULL, TACH_INT8, &mlp), TACH_INVALID_ARGUMENT, "path is NULL");
    CHECK_FAILS(tach_mlp_load(fixtures[0], TACH_INT8, NULL), TACH_INVALID_ARGUMENT, "out is NULL");
    CHECK_FAILS(tach_mlp_load_memory(NULL, 9, TACH_INT8, &mlp), TACH_INVALID_ARGUMENT, "bytes");
}

int main(void) {
    test_refusals();
    for_each_kernel(test_version_1_opens);
    for (size_t stored = 0; stored < COUNT(fixtures); stored++) test_memory(stored);
    tach_mlp *unlabelled = sample_mlp(TACH_FLOAT32);
    CHECK(!tach_mlp_label(unlabelled, 0) && !tach_mlp_label(NULL, 0));
    tach_mlp_free(unlabelled);
    return 0;
}
