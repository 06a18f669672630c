#include "graph/operations.h"

#include <math.h>
#include <string.h>

#include "core/half.h"
#include "graph/kind.h"
#include "kernels/activations.h"

typedef unsigned char truth; /* any byte but 0 is true */

#define VALUE_AT(type, rows, r, c)                                                                 \
    (((const type *)(rows).values)[(r) * (rows).stride + ((rows).repeats ? 0 : (c))])

/* Defines a tach_scalar_loop. Its `expression` is of `a` and `b`; a unary one's b is its a. */
#define LOOP(name, type, result, expression)                                                       \
    static void name(const tach_map_job *given, const tach_map_rows *condition) {                  \
        (void)condition;                                                                           \
        const tach_map_job job = *given;                                                           \
        for (ptrdiff_t r = 0; r < (ptrdiff_t)job.rows; r++) {                                      \
            for (ptrdiff_t c = 0; c < (ptrdiff_t)job.columns; c++) {                               \
                const type a = VALUE_AT(type, job.a, r, c), b = VALUE_AT(type, job.b, r, c);       \
                (void)b;                                                                           \
                ((result *)job.y)[r * job.y_stride + c] = (result)(expression);                    \
            }                                                                                      \
        }                                                                                          \
    }

static int64_t saturated(float value, float limit, int64_t largest) {
    if (isnan(value)) return 0;
    return value >= limit ? largest : value <= -limit ? -largest - 1 : (int64_t)value;
}

static float half_value(uint16_t half) {
    return (half & 0x7fff) > 0x7c00 ? NAN : tach_from_half(half);
}

static uint64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0) return base == 1 || base == -1 ? (uint64_t)(exponent % 2 ? base : 1) : 0;
    uint64_t result = 1;
    for (uint64_t power = (uint64_t)base; exponent > 0; exponent /= 2, power *= power)
        result *= exponent % 2 ? power : 1;
    return result;
}

#define COMPARISONS(suffix, type)                                                                  \
    LOOP(less_##suffix, type, truth, a < b)                                                        \
    LOOP(less_equal_##suffix, type, truth, a <= b)                                                 \
    LOOP(equal_##suffix, type, truth, a == b)                                                      \
    LOOP(where_##suffix, type, type, VALUE_AT(truth, *condition, r, c) ? a : b)

/* In unsigned arithmetic, which wraps. */
#define INTEGER_LOOPS(suffix, type)                                                                \
    LOOP(neg_##suffix, type, type, 0 - (uint64_t)a)                                                \
    LOOP(abs_##suffix, type, type, a < 0 ? 0 - (uint64_t)a : (uint64_t)a)                          \
    LOOP(sign_##suffix, type, type, (a > 0) - (a < 0))                                             \
    LOOP(add_##suffix, type, type, (uint64_t)a + (uint64_t)b)                                      \
    LOOP(sub_##suffix, type, type, (uint64_t)a - (uint64_t)b)                                      \
    LOOP(mul_##suffix, type, type, (uint64_t)a *(uint64_t)b)                                       \
    LOOP(div_##suffix, type, type, b == 0 ? 0 : b == -1 ? 0 - (uint64_t)a : (uint64_t)(a / b))     \
    LOOP(mod_##suffix, type, type, b == 0 || b == -1 ? 0 : a % b)                                  \
    LOOP(pow_##suffix, type, type, integer_power(a, b))                                            \
    LOOP(min_##suffix, type, type, a < b ? a : b)                                                  \
    LOOP(max_##suffix, type, type, a > b ? a : b)                                                  \
    COMPARISONS(suffix, type)

#define CASTS(suffix, type, value, as_int32, as_int64)                                             \
    LOOP(to_float32_##suffix, type, float, value)                                                  \
    LOOP(to_int32_##suffix, type, int32_t, as_int32)                                               \
    LOOP(to_int64_##suffix, type, int64_t, as_int64)                                               \
    LOOP(to_bool_##suffix, type, truth, (value) != 0)
#define INTEGER_CASTS(suffix, type, value) CASTS(suffix, type, value, value, value)
#define FLOAT_CASTS(suffix, type, value)                                                           \
    CASTS(suffix, type, value, saturated(value, 0x1p31f, INT32_MAX),                               \
          saturated(value, 0x1p63f, INT64_MAX))

// NOLINTBEGIN(*-macro-parentheses,*-signed-char-misuse): the arguments are types, and int8 is
// signed
INTEGER_LOOPS(int32, int32_t)
INTEGER_LOOPS(int64, int64_t)
COMPARISONS(float32, float)
LOOP(log_float32, float, float, logf(a))
LOOP(erf_float32, float, float, erff(a))
LOOP(sin_float32, float, float, sinf(a))
LOOP(cos_float32, float, float, cosf(a))
LOOP(floor_float32, float, float, floorf(a))
LOOP(ceil_float32, float, float, ceilf(a))
LOOP(round_float32, float, float, nearbyintf(a))
LOOP(is_nan_float32, float, truth, isnan(a) != 0)
LOOP(sign_float32, float, float, a > 0 ? 1 : a < 0 ? -1 : a)
LOOP(mod_float32, float, float, fmodf(a, b))
LOOP(pow_float32, float, float, powf(a, b))
LOOP(not_bool, truth, truth, !a)
LOOP(and_bool, truth, truth, a != 0 && b != 0)
LOOP(or_bool, truth, truth, a != 0 || b != 0)
LOOP(equal_bool, truth, truth, !a == !b)
LOOP(where_bool, truth, truth, (VALUE_AT(truth, *condition, r, c) ? a : b) != 0)
FLOAT_CASTS(float32, float, a)
FLOAT_CASTS(float16, uint16_t, half_value(a))
INTEGER_CASTS(int32, int32_t, a)
INTEGER_CASTS(int64, int64_t, a)
INTEGER_CASTS(truth, truth, !!a)
INTEGER_CASTS(int8, int8_t, a)
INTEGER_CASTS(uint8, uint8_t, a)
// NOLINTEND(*-macro-parentheses,*-signed-char-misuse)

#define SAME_TYPE (-1)

typedef struct {
    const char *name;
    size_t arity;
    tach_map_op map; /* for float32; TACH_OP_COPY where there is no such kernel */
    int result;      /* a tach_dtype, or SAME_TYPE */
    tach_scalar_loop *loops[TACH_DTYPE_COUNT];
} operation_row;

#define MAPPED(name, arity, op)                                                                    \
    {                                                                                              \
        #name, arity, op, SAME_TYPE, { NULL }                                                      \
    }
#define MAPPED_NUMBERS(name, arity, op)                                                            \
    {                                                                                              \
        #name, arity, op, SAME_TYPE, { NULL, name##_int32, name##_int64 }                          \
    }
#define LOOPED(name, arity, result, ...)                                                           \
    {                                                                                              \
        #name, arity, TACH_OP_COPY, result, { __VA_ARGS__ }                                        \
    }
#define FLOATS_ONLY(name) LOOPED(name, 1, SAME_TYPE, name##_float32)
#define NUMBERS(name) name##_float32, name##_int32, name##_int64
#define CAST(name, result)                                                                         \
    LOOPED(name, 1, result, NUMBERS(name), name##_truth, name##_float16, name##_int8, name##_uint8)

static const operation_row rows[] = {
    MAPPED(sqrt, 1, TACH_OP_SQRT),
    MAPPED(exp, 1, TACH_OP_EXP),
    MAPPED(expm1, 1, TACH_OP_EXPM1),
    MAPPED(softplus, 1, TACH_OP_SOFTPLUS),
    MAPPED(prelu, 2, TACH_OP_PRELU),
    MAPPED_NUMBERS(neg, 1, TACH_OP_NEG),
    MAPPED_NUMBERS(abs, 1, TACH_OP_ABS),
    MAPPED_NUMBERS(add, 2, TACH_OP_ADD),
    MAPPED_NUMBERS(sub, 2, TACH_OP_SUB),
    MAPPED_NUMBERS(mul, 2, TACH_OP_MUL),
    MAPPED_NUMBERS(div, 2, TACH_OP_DIV),
    MAPPED_NUMBERS(min, 2, TACH_OP_MIN),
    MAPPED_NUMBERS(max, 2, TACH_OP_MAX),
    FLOATS_ONLY(log),
    FLOATS_ONLY(erf),
    FLOATS_ONLY(sin),
    FLOATS_ONLY(cos),
    FLOATS_ONLY(floor),
    FLOATS_ONLY(ceil),
    FLOATS_ONLY(round),
    LOOPED(is_nan, 1, TACH_DTYPE_BOOL, is_nan_float32),
    LOOPED(sign, 1, SAME_TYPE, NUMBERS(sign)),
    LOOPED(mod, 2, SAME_TYPE, NUMBERS(mod)),
    LOOPED(pow, 2, SAME_TYPE, NUMBERS(pow)),
    LOOPED(less, 2, TACH_DTYPE_BOOL, NUMBERS(less)),
    LOOPED(less_equal, 2, TACH_DTYPE_BOOL, NUMBERS(less_equal)),
    LOOPED(equal, 2, TACH_DTYPE_BOOL, NUMBERS(equal), equal_bool),
    LOOPED(where, 3, SAME_TYPE, NUMBERS(where), where_bool),
    LOOPED(not, 1, SAME_TYPE, [TACH_DTYPE_BOOL] = not_bool),
    LOOPED(and, 2, SAME_TYPE, [TACH_DTYPE_BOOL] = and_bool),
    LOOPED(or, 2, SAME_TYPE, [TACH_DTYPE_BOOL] = or_bool),
    CAST(to_float32, TACH_DTYPE_FLOAT32),
    CAST(to_int32, TACH_DTYPE_INT32),
    CAST(to_int64, TACH_DTYPE_INT64),
    CAST(to_bool, TACH_DTYPE_BOOL),
};

static const operation_row *find_row(const char *name) {
    for (const operation_row *row = rows; row < rows + TACH_COUNT(rows); row++) {
        if (strcmp(row->name, name) == 0) return row;
    }
    return NULL;
}

/* TACH_IDENTITY where the name is not that of an elementwise activation. */
static tach_activation find_activation(const char *name) {
    const size_t index = tach_find_word(name, tach_activation_names, TACH_GRAPH_ACTIVATION_COUNT);
    const bool is_known = index < TACH_GRAPH_ACTIVATION_COUNT && index != TACH_SOFTMAX;
    return is_known ? (tach_activation)index : TACH_IDENTITY;
}

size_t tach_operation_arity(const char *name) {
    const operation_row *row = find_row(name);
    return row ? row->arity : find_activation(name) != TACH_IDENTITY;
}

bool tach_find_operation(const char *name, tach_dtype dtype, tach_operation *out) {
    const operation_row *row = find_row(name);
    const bool is_float = dtype == TACH_DTYPE_FLOAT32;
    if (!row) {
        *out = (tach_operation){TACH_BY_ACTIVATE, (int)find_activation(name), NULL, dtype};
        return is_float && out->code != TACH_IDENTITY;
    }
    const bool is_mapped = is_float && row->map != TACH_OP_COPY;
    *out =
        (tach_operation){is_mapped ? TACH_BY_MAP : TACH_BY_LOOP, (int)row->map, row->loops[dtype],
                         row->result == SAME_TYPE ? dtype : (tach_dtype)row->result};
    return is_mapped || out->loop;
}
