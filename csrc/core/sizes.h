#ifndef TACH_CORE_SIZES_H
#define TACH_CORE_SIZES_H

#include <stddef.h>
#include <stdint.h>

/* With 64 bits, the product of two validated layer widths cannot overflow. */
_Static_assert(sizeof(size_t) == 8, "tensortach needs a 64-bit target");

#define TACH_CACHE_LINE ((size_t)64)

static inline size_t tach_min(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t tach_max(size_t a, size_t b) { return a > b ? a : b; }
static inline size_t tach_saturating_add(size_t a, size_t b) {
    return a + b < a ? SIZE_MAX : a + b;
}
/* Lays out the code for the usual case. A small model's call spends much of its time on jumps. */
#define TACH_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define TACH_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

static inline size_t tach_divide_up(size_t n, size_t unit) { return (n + unit - 1) / unit; }
static inline size_t tach_round_up(size_t n, size_t unit) { return tach_divide_up(n, unit) * unit; }

#endif
