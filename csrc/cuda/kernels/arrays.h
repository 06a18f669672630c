/* The parameters of arrays.cu. */
#ifndef TACH_CUDA_KERNELS_ARRAYS_H
#define TACH_CUDA_KERNELS_ARRAYS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum { TACH_FLOAT32S, TACH_FLOAT16S, TACH_INT64S, TACH_BOOLS } tach_value_type;

/* The operations that compute y from the operands a, b and c, at row-major index i. They have
 * NumPy's names and follow its rules. */
#define TACH_MAP_OPS(X)                                                                            \
    X(copy)                                                                                        \
    X(add)                                                                                         \
    X(subtract)                                                                                    \
    X(multiply)                                                                                    \
    X(floor_divide)                                                                                \
    X(remainder)                                                                                   \
    X(power)                                                                                       \
    X(maximum)                                                                                     \
    X(less)                                                                                        \
    X(less_equal)                                                                                  \
    X(equal)                                                                                       \
    X(not_equal)                                                                                   \
    X(bitwise_and)                                                                                 \
    X(bitwise_or)                                                                                  \
    X(bitwise_xor)                                                                                 \
    X(absolute)                                                                                    \
    X(sign)                                                                                        \
    X(floor)                                                                                       \
    X(trunc)                                                                                       \
    X(log)                                                                                         \
    X(isfinite)                                                                                    \
    X(where)           /* c ? a : b */                                                             \
    X(place)           /* i */                                                                     \
    X(uniform)         /* from [0, 1), as the seed c and i decide */                               \
    X(flag_not_finite) /* true if a is not finite, and otherwise unchanged */                      \
    X(gather)          /* the value that lies c values on from a */                                \
    X(scatter)         /* a goes c values on from y */                                             \
    X(scatter_add)     /* a is added there; float32 only */                                        \
    X(scatter_place)   /* i goes there, if a is true */

#define TACH_MAP_OP_(name) TACH_MAP_##name,
typedef enum { TACH_MAP_OPS(TACH_MAP_OP_) } tach_array_map_op;

enum { TACH_MAP_RANK = 8, TACH_MAP_OPERANDS = 4 };

/* An operand without `values` is a scalar, which is given both as a float and as an integer. */
typedef struct {
    void *values;
    tach_value_type type;
    float real;
    int64_t whole;
    int64_t strides[TACH_MAP_RANK];
} tach_array_map_operand;

typedef struct {
    tach_array_map_op op;
    bool in_floats; /* or in int64; c is always read as int64 */
    unsigned rank;
    size_t count;
    size_t shape[TACH_MAP_RANK];                        /* the innermost axis first */
    tach_array_map_operand operands[TACH_MAP_OPERANDS]; /* y, a, b, c */
} tach_array_map_parameters;

typedef enum { TACH_FOLD_SUM, TACH_FOLD_MAX, TACH_FOLD_MIN } tach_array_fold_op;

/* Reduces (outer, length, inner) to (outer, parts, inner). Part j takes j, j + parts and so on. */
typedef struct {
    tach_array_fold_op op;
    tach_value_type type, result_type;
    size_t outer, length, parts, inner;
    const void *values;
    const int64_t *places; /* where an earlier pass found them, or NULL */
    void *results;
    int64_t *result_places; /* of the first extreme; or NULL */
} tach_array_fold_parameters;

enum { TACH_SCAN_RUN = 64 };

/* Sums runs of TACH_SCAN_RUN values. */
typedef struct {
    tach_value_type type;
    size_t count;
    const void *values;
    const int64_t *starts; /* the sum before each run; NULL for zeros */
    int64_t *sums_before;  /* for each value; or NULL */
    int64_t *ends;         /* for each run; or NULL */
} tach_array_scan_parameters;

#endif
