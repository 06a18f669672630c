/* The GPU's attention against the CPU's. */
#include "twins.h"

#define TOLERANCE 2e-5

enum { BATCH = 2, MOST_KEYS = 140 };

typedef struct {
    size_t queries, keys, heads, head_width;
    bool causal, padded;
    float sharpness; /* multiplies the queries; 0 means 1 */
} attention_case;

/* With gaps after each row, as in a slice of a fused projection. */
static twin *sequences(size_t length, size_t width) {
    return STRIDED(LIST(BATCH, length, width), LIST(length * (width + 3) + 1, width + 3, 1));
}

static void check_attention(attention_case c) {
    const size_t width = c.heads * c.head_width;
    twin *query = TWIN(BATCH, c.queries, width), *key = sequences(c.keys, width),
         *value = sequences(c.keys, width);
    for (size_t i = 0; c.sharpness != 0 && i < BATCH * c.queries * width; i++)
        query->values[i] *= c.sharpness;
    /* The first sequence starts with padding, so under a causal mask its first queries are blind.
     * The second is all padding, but for a key in the second tile. */
    bool padding[BATCH * MOST_KEYS];
    for (size_t k = 0; k < c.keys; k++) {
        padding[k] = k < 2 || k % 5 == 0;
        padding[c.keys + k] = k != 66;
    }
    const tach_attention_inputs cpu = {query->cpu, key->cpu, value->cpu,
                                       c.heads,    c.causal, c.padded ? padding : NULL};
    const tach_attention_inputs gpu = {
        synced(query)->gpu, key->gpu,
        value->gpu,         c.heads,
        c.causal,           c.padded ? uploaded(padding, BATCH * c.keys) : NULL};
    twin *y = sequences(c.queries, width), *sums = TWIN(BATCH, c.heads, c.queries);
    CHECK_OK(tach_attention(&cpu, y->cpu, sums->cpu));
    CHECK_OK(tach_cuda_attention(&gpu, y->gpu, sums->gpu, stream));
    CHECK(twins_agree(y, TOLERANCE) && twins_agree(sums, TOLERANCE));

    twin *grad = sequences(c.queries, width);
    twin *grads[] = {sequences(c.queries, width), sequences(c.keys, width),
                     TWIN(BATCH, c.keys, width)};
    CHECK_OK(tach_attention_backward(&cpu, sums->cpu, grad->cpu, grads[0]->cpu, grads[1]->cpu,
                                     grads[2]->cpu));
    const size_t held = tach_cuda_memory_in_use();
    (void)tach_cuda_reset_memory_peak();
    CHECK_OK(tach_cuda_attention_backward(&gpu, sums->gpu, grad->gpu, grads[0]->gpu, grads[1]->gpu,
                                          grads[2]->gpu, stream));
    CHECK(tach_cuda_memory_peak() - held <= BATCH * c.heads * c.queries * sizeof(float));
    for (size_t i = 0; i < COUNT(grads); i++) CHECK(twins_agree(grads[i], TOLERANCE));
    release_twins();
}

/* In a query it spoils that row, and in a key every row that sees it. */
static void test_a_nan_spreads_as_on_the_cpu(void) {
    twin *query = TWIN(1, 6, 4), *key = TWIN(1, 6, 4), *value = TWIN(1, 6, 4), *y = TWIN(1, 6, 4),
         *sums = TWIN(1, 2, 6);
    query->values[4] = key->values[4 * 4 + 2] = NAN;
    const tach_attention_inputs cpu = {query->cpu, key->cpu, value->cpu, 2, true, NULL};
    const tach_attention_inputs gpu = {
        synced(query)->gpu, synced(key)->gpu, value->gpu, 2, true, NULL};
    CHECK_OK(tach_attention(&cpu, y->cpu, sums->cpu));
    CHECK_OK(tach_cuda_attention(&gpu, y->gpu, sums->gpu, stream));
    CHECK(isnan(y->values[4]) && !isnan(y->values[3 * 4 + 2]) && isnan(y->values[5 * 4 + 2]));
    CHECK(twins_agree(y, TOLERANCE) && twins_agree(sums, TOLERANCE));
    release_twins();
}

int main(void) {
    start_gpu_tests();
    const attention_case cases[] = {
        {5, 7, 3, 5, false, false, 0},  {7, 5, 2, 8, true, true, 0},
        {1, 1, 1, 1, true, false, 0},   {3, 131, 2, 3, false, true, 0},
        {70, 70, 1, 4, true, true, 0},  {130, 9, 1, 3, true, false, 0},
        {9, 130, 1, 3, true, false, 0}, {66, 67, 1, 5, false, false, 0},
        {6, 9, 2, 70, false, true, 0},  {5, 70, 1, 4, false, false, 1e8f},
        {0, 4, 2, 3, false, false, 0},  {4, 0, 2, 3, true, true, 0},
    };
    for (size_t i = 0; i < COUNT(cases); i++) check_attention(cases[i]);
    test_a_nan_spreads_as_on_the_cpu();
    return 0;
}
