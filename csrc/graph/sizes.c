#include "graph/sizes.h"

#include <stdio.h>

#include "core/error.h"

static bool is_within_limit(int64_t value) {
    return value >= -TACH_MAX_SIZE && value <= TACH_MAX_SIZE;
}

static bool multiply(int64_t a, int64_t b, int64_t *product) {
    return !__builtin_mul_overflow(a, b, product) && is_within_limit(*product);
}

static int64_t divide_down(int64_t a, int64_t b) {
    if (b == 0) return 0;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static bool evaluate_formula(tach_formula formula, const int64_t *entries, int64_t *value) {
    const int64_t a = tach_size_value(formula.left, entries);
    const int64_t b = tach_size_value(formula.right, entries);
    switch (formula.op) {
    case TACH_SIZE_ADD: *value = a + b; break;
    case TACH_SIZE_SUB: *value = a - b; break;
    case TACH_SIZE_MUL: return multiply(a, b, value);
    case TACH_SIZE_DIV: *value = divide_down(a, b); break;
    case TACH_SIZE_MIN: *value = a < b ? a : b; break;
    case TACH_SIZE_MAX: *value = a > b ? a : b; break;
    }
    return is_within_limit(*value);
}

bool tach_evaluate_sizes(const tach_graph *graph, const size_t *axes, int64_t *entries) {
    for (size_t i = 0; i < graph->axis_count; i++) {
        if (axes && axes[i] > (size_t)TACH_MAX_SIZE) return false;
        entries[i] = axes ? (int64_t)axes[i] : 1;
    }
    for (size_t i = 0; i < graph->formula_count; i++) {
        if (!evaluate_formula(graph->formulas[i], entries, &entries[graph->axis_count + i]))
            return false;
    }
    return true;
}

bool tach_all_fixed(const tach_size *sizes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!tach_is_fixed(sizes[i])) return false;
    }
    return true;
}

bool tach_evaluate_shape(const tach_size *sizes, size_t rank, const int64_t *entries, size_t *shape,
                         size_t *elements) {
    int64_t product = 1;
    bool is_empty = false;
    for (size_t i = 0; i < rank; i++) {
        const int64_t length = tach_size_value(sizes[i], entries);
        if (length < 0 || (length > 0 && !multiply(product, length, &product))) return false;
        is_empty |= length == 0;
        if (shape) shape[i] = (size_t)length;
    }
    *elements = is_empty ? 0 : (size_t)product;
    return true;
}

bool tach_evaluate_view(const tach_view *view, const int64_t *entries, size_t length,
                        tach_extent *out) {
    out->rank = view->rank;
    if (!tach_evaluate_shape(view->shape, view->rank, entries, out->shape, &out->elements))
        return false;
    const bool is_empty = out->elements == 0;
    const int64_t start = is_empty ? 0 : tach_size_value(view->start, entries);
    int64_t lowest = start, highest = start;
    for (size_t i = 0; i < view->rank; i++) {
        const bool moves = !is_empty && out->shape[i] > 1;
        out->strides[i] = moves ? tach_size_value(view->strides[i], entries) : 0;
        int64_t reach = 0;
        if (!multiply(out->strides[i], (int64_t)out->shape[i] - 1, &reach)) return false;
        *(reach < 0 ? &lowest : &highest) += reach;
    }
    out->start = (size_t)start;
    out->lowest = (size_t)lowest;
    out->highest = (size_t)highest;
    return is_empty || (lowest >= 0 && highest < (int64_t)length);
}

size_t tach_constant_length(const tach_graph_tensor *tensor) {
    size_t length = 1;
    for (size_t i = 0; i < tensor->rank; i++) length *= (size_t)tensor->shape[i];
    return length;
}

tach_status tach_refuse_sizes(const tach_graph *graph, const size_t *axes, const char *cause) {
    char list[160] = "";
    size_t used = 0;
    for (size_t i = 0; i < graph->axis_count && used < sizeof list; i++) {
        used += (size_t)snprintf(list + used, sizeof list - used, "%s%.40s=%zu",
                                 i == 0 ? ", at " : ", ", graph->axes[i], axes ? axes[i] : 1);
    }
    return TACH_FAIL(TACH_INVALID_ARGUMENT, "%.340s%s", cause, list);
}
