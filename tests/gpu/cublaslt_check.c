/* Compiles only if the library's declarations of cuBLASLt agree with NVIDIA's header. It then gives
 * our descriptors to the real library, which needs no GPU for that. .ci/slow/cublaslt runs it. */
#include <cublasLt.h>
#include <dlfcn.h>

#include "cuda/product/lt_product.c"
#include "support.h"

#define SAME_CONSTANT(name, value) _Static_assert((name) == (value), #name);
TACH_LT_CONSTANTS(SAME_CONSTANT)

#define SAME_PLACE(ours, theirs)                                                                   \
    _Static_assert(offsetof(tach_lt_heuristic, ours) ==                                            \
                       offsetof(cublasLtMatmulHeuristicResult_t, theirs),                          \
                   #theirs)
SAME_PLACE(algorithm, algo);
SAME_PLACE(workspace_bytes, workspaceSize);
SAME_PLACE(state, state);
_Static_assert(sizeof(tach_lt_heuristic) == sizeof(cublasLtMatmulHeuristicResult_t), "heuristic");
_Static_assert(sizeof(tach_lt_algorithm) == sizeof(cublasLtMatmulAlgo_t), "algorithm");

/* NVIDIA's structs have no tags that ours could share. */
#define tach_lt_algorithm cublasLtMatmulAlgo_t
#define tach_lt_heuristic cublasLtMatmulHeuristicResult_t
#define tach_lt_operation cublasLtMatmulDesc_t
#define tach_lt_layout cublasLtMatrixLayout_t
#define tach_lt_preference cublasLtMatmulPreference_t
#define SAME_TYPE(result, name, parameters)                                                        \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), result parameters), #name);
TACH_LT_FUNCTIONS(SAME_TYPE)

/* It checks the size of each attribute, which the header gives only in comments. */
static void check_descriptors(void) {
    static _Alignas(256) uint16_t values[1];
    const tach_cuda_product product = {.rows = 8,
                                       .columns = 16,
                                       .depth = 32,
                                       .batch = 2,
                                       .half_inputs = true,
                                       .half_output = true,
                                       .a = {values, 32, 1, 256},
                                       .b = {values, 1, 32, 0},
                                       .bias = values,
                                       .activation = TACH_RELU,
                                       .y = values,
                                       .y_stride = 16};
    tach_lt_problem problem;
    __attribute__((cleanup(destroy))) descriptors made = {0};
    CHECK(describe_problem(&product, &problem));
    CHECK_OK(make_descriptors(&problem, product.bias, &made));
    CHECK_OK(make_preference(&problem, &made.preference));
    const uint64_t too_wide = 16;
    CHECK_FAILS(TACH_LT(cublasLtMatmulPreferenceSetAttribute, made.preference,
                        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, &too_wide, sizeof too_wide),
                TACH_DEVICE_ERROR, "error 7");
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    void *library = dlopen(arguments[1], RTLD_LAZY);
    CHECK(library);
#define FIND(result, name, parameters) CHECK(tach_lt.name = dlsym(library, #name));
    TACH_LT_FUNCTIONS(FIND)
    CHECK(tach_lt.cublasLtGetVersion() / 10000 == CUBLAS_VER_MAJOR);
    check_descriptors();
    return 0;
}
