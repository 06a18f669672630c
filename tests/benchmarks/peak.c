/* Independent multiply-adds on the widest vectors of the CPU that compiles this. */
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#define CHAINS 12

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));
static volatile vector seed;

/* Returns the FLOPs that it did. */
long multiply_add(long turns) {
    vector chains[CHAINS];
    for (int i = 0; i < CHAINS; i++) chains[i] = seed;
    const vector factor = seed + 0.7f, term = seed + 0.3f;
    for (long turn = 0; turn < turns; turn++) {
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++) chains[i] = chains[i] * factor + term;
    }
    vector total = chains[0];
    for (int i = 1; i < CHAINS; i++) total += chains[i];
    seed = total - total;
    return turns * CHAINS * 2 * (long)(VECTOR_BYTES / sizeof(float));
}
