// Copies, comparisons, integers and indexing, for any type and strides. All are memory-bound, so
// one kernel serves every operation, with branches that are uniform over the grid.
#include "cuda/kernels/arrays.h"
#include "cuda/kernels/common.cuh"

TACH_DEVICE bool is_real(tach_value_type type) {
    return type == TACH_FLOAT32S || type == TACH_FLOAT16S;
}

template <typename T> TACH_DEVICE T load(const void *values, tach_value_type type, int64_t at) {
    switch (type) {
    case TACH_FLOAT32S: return T(static_cast<const float *>(values)[at]);
    case TACH_FLOAT16S: return T(half_to_float(static_cast<const uint16_t *>(values)[at]));
    case TACH_INT64S: return T(static_cast<const int64_t *>(values)[at]);
    default: return T(static_cast<const uint8_t *>(values)[at] != 0);
    }
}

template <typename T> TACH_DEVICE void store(void *values, tach_value_type type, int64_t at, T x) {
    switch (type) {
    case TACH_FLOAT32S: static_cast<float *>(values)[at] = float(x); break;
    case TACH_FLOAT16S: static_cast<uint16_t *>(values)[at] = float_to_half(float(x)); break;
    case TACH_INT64S: static_cast<int64_t *>(values)[at] = int64_t(x); break;
    default: static_cast<uint8_t *>(values)[at] = x != 0;
    }
}

TACH_DEVICE void read(const tach_array_map_operand &x, int64_t at, float &value) {
    value = x.values ? load<float>(x.values, x.type, at) : x.real;
}

TACH_DEVICE void read(const tach_array_map_operand &x, int64_t at, int64_t &value) {
    value = x.values ? load<int64_t>(x.values, x.type, at) : x.whole;
}

TACH_DEVICE bool is_finite(float x) { return fabsf(x) <= 3.402823466e38f; }

// The remainder has the divisor's sign, and the quotient agrees with it despite rounding.
TACH_DEVICE float floor_division(bool wants_quotient, float a, float b) {
    const float cut = fmodf(a, b);
    if (b == 0.0f) return wants_quotient ? a / b : cut;
    const bool steps_down = cut != 0.0f && (cut < 0.0f) != (b < 0.0f);
    if (!wants_quotient) return cut == 0.0f ? copysignf(0.0f, b) : steps_down ? cut + b : cut;
    const float nearly = (a - cut) / b - float(steps_down), whole = floorf(nearly);
    return nearly == 0.0f ? copysignf(0.0f, a / b) : whole + float(nearly - whole > 0.5f);
}

TACH_DEVICE int64_t floor_division(bool wants_quotient, int64_t a, int64_t b) {
    if (b == 0) return 0;
    if (b == -1) return wants_quotient ? int64_t(0 - uint64_t(a)) : 0;
    const int64_t cut = a % b;
    const bool steps_down = cut != 0 && (cut < 0) != (b < 0);
    return wants_quotient ? a / b - steps_down : steps_down ? cut + b : cut;
}

TACH_DEVICE float arithmetic(tach_array_map_op op, float a, float b) {
    switch (op) {
    case TACH_MAP_add: return a + b;
    case TACH_MAP_subtract: return a - b;
    case TACH_MAP_multiply: return a * b;
    case TACH_MAP_power: return powf(a, b);
    case TACH_MAP_absolute: return fabsf(a);
    case TACH_MAP_floor: return floorf(a);
    case TACH_MAP_trunc: return truncf(a);
    case TACH_MAP_log: return logf(a);
    default: return a;
    }
}

// The arithmetic is unsigned, so that an overflow wraps around.
TACH_DEVICE int64_t arithmetic(tach_array_map_op op, int64_t a, int64_t b) {
    uint64_t x = uint64_t(a), y = uint64_t(b), product = 1;
    switch (op) {
    case TACH_MAP_add: return int64_t(x + y);
    case TACH_MAP_subtract: return int64_t(x - y);
    case TACH_MAP_multiply: return int64_t(x * y);
    case TACH_MAP_power:
        for (; y; y /= 2, x *= x) product *= y % 2 ? x : 1;
        return int64_t(product);
    case TACH_MAP_absolute: return int64_t(a < 0 ? 0 - x : x);
    case TACH_MAP_bitwise_and: return a & b;
    case TACH_MAP_bitwise_or: return a | b;
    case TACH_MAP_bitwise_xor: return a ^ b;
    default: return a;
    }
}

// This is SplitMix64, whose values can be computed in any order.
TACH_DEVICE float uniform(uint64_t seed, uint64_t place) {
    uint64_t bits = seed + (place + 1) * 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return float(uint32_t((bits ^ bits >> 31) >> 40)) / 16777216.0f;
}

template <typename T>
TACH_DEVICE void map_one(const tach_array_map_parameters &p, size_t i,
                         const int64_t (&at)[TACH_MAP_OPERANDS]) {
    const tach_array_map_operand &y = p.operands[0];
    T a, b, result;
    int64_t c, to = at[0];
    read(p.operands[3], at[3], c);
    read(p.operands[2], at[2], b);
    read(p.operands[1], at[1] + (p.op == TACH_MAP_gather ? c : 0), a);
    switch (p.op) {
    case TACH_MAP_copy:
    case TACH_MAP_gather: result = a; break;
    case TACH_MAP_floor_divide:
    case TACH_MAP_remainder: result = floor_division(p.op == TACH_MAP_floor_divide, a, b); break;
    case TACH_MAP_maximum: result = a > b || a != a ? a : b; break;
    case TACH_MAP_less: result = a < b; break;
    case TACH_MAP_less_equal: result = a <= b; break;
    case TACH_MAP_equal: result = a == b; break;
    case TACH_MAP_not_equal: result = a != b; break;
    case TACH_MAP_sign: result = a != a ? a : T((a > 0) - (a < 0)); break;
    case TACH_MAP_isfinite: result = is_finite(float(a)); break;
    case TACH_MAP_where: result = c ? a : b; break;
    case TACH_MAP_place: result = T(i); break;
    case TACH_MAP_uniform: result = T(uniform(uint64_t(c), i)); break;
    case TACH_MAP_flag_not_finite:
        if (is_finite(float(a))) return;
        result = 1;
        break;
    case TACH_MAP_scatter: result = a, to += c; break;
    case TACH_MAP_scatter_add: atomicAdd(static_cast<float *>(y.values) + to + c, float(a)); return;
    case TACH_MAP_scatter_place:
        if (a == 0) return;
        result = T(i), to += c;
        break;
    default: result = arithmetic(p.op, a, b);
    }
    store(y.values, y.type, to, result);
}

TACH_KERNEL(tach_array_map, tach_array_map_parameters, 256, 4) {
    for (size_t i = grid_index(); i < p.count; i += grid_size()) {
        int64_t at[TACH_MAP_OPERANDS] = {};
        size_t rest = i;
        for (unsigned axis = 0; axis < p.rank; axis++) {
            const size_t outer = axis + 1 < p.rank ? rest / p.shape[axis] : 0;
            const auto place = int64_t(rest - outer * p.shape[axis]);
#pragma unroll
            for (unsigned k = 0; k < TACH_MAP_OPERANDS; k++) {
                at[k] += place * p.operands[k].strides[axis];
            }
            rest = outer;
        }
        if (p.in_floats) {
            map_one<float>(p, i, at);
        } else {
            map_one<int64_t>(p, i, at);
        }
    }
}

// A NaN wins over any number, and of equal values the first one wins.
template <typename T> TACH_DEVICE bool beats(tach_array_fold_op op, T x, T best, bool is_earlier) {
    if (x == best || (x != x && best != best)) return is_earlier;
    return x != x || (op == TACH_FOLD_MAX ? x > best : x < best);
}

template <typename T> TACH_DEVICE void fold_one(const tach_array_fold_parameters &p, size_t i) {
    const size_t part = i / p.inner % p.parts;
    const size_t first = i / p.inner / p.parts * p.length * p.inner + i % p.inner;
    T result = 0;
    int64_t found = -1;
    for (size_t j = part; j < p.length; j += p.parts) {
        const auto at = int64_t(first + j * p.inner);
        const T x = load<T>(p.values, p.type, at);
        const int64_t place = p.places ? p.places[at] : int64_t(j);
        if (p.op == TACH_FOLD_SUM) {
            result = arithmetic(TACH_MAP_add, result, x);
        } else if (found < 0 || beats(p.op, x, result, place < found)) {
            result = x;
            found = place;
        }
    }
    store(p.results, p.result_type, int64_t(i), result);
    if (p.result_places) p.result_places[i] = found;
}

TACH_KERNEL(tach_array_fold, tach_array_fold_parameters, 256, 4) {
    for (size_t i = grid_index(); i < p.outer * p.parts * p.inner; i += grid_size()) {
        if (is_real(p.type)) {
            fold_one<float>(p, i);
        } else {
            fold_one<int64_t>(p, i);
        }
    }
}

TACH_KERNEL(tach_array_scan, tach_array_scan_parameters, 256, 4) {
    for (size_t run = grid_index(); run * TACH_SCAN_RUN < p.count; run += grid_size()) {
        int64_t sum = p.starts ? p.starts[run] : 0;
        for (size_t i = run * TACH_SCAN_RUN; i < (run + 1) * TACH_SCAN_RUN && i < p.count; i++) {
            if (p.sums_before) p.sums_before[i] = sum;
            sum += load<int64_t>(p.values, p.type, int64_t(i));
        }
        if (p.ends) p.ends[run] = sum;
    }
}
