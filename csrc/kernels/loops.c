#include "kernels/loops.h"

static bool continues(const tach_loop *inner, const tach_loop *outer, size_t arrays) {
    for (size_t a = 0; a < arrays; a++) {
        if (outer->strides[a] != inner->strides[a] * (ptrdiff_t)inner->length) return false;
    }
    return true;
}

void tach_make_loops(tach_loops *nest, size_t rank, const size_t *shape, size_t arrays,
                     const ptrdiff_t *const *strides, bool is_repeated) {
    nest->arrays = arrays;
    nest->depth = 0;
    nest->iterations = 1;
    for (size_t i = 0; i < 3; i++) nest->loops[i] = (tach_loop){.length = 1};
    for (size_t axis = rank; axis-- > 0;) {
        nest->iterations *= shape[axis];
        if (shape[axis] == 1 && !(axis == 0 && is_repeated)) continue;
        tach_loop loop = {.length = shape[axis]};
        for (size_t a = 0; a < arrays; a++) loop.strides[a] = strides[a] ? strides[a][axis] : 0;
        if (nest->depth > 0 && continues(&nest->loops[nest->depth - 1], &loop, arrays)) {
            nest->loops[nest->depth - 1].length *= loop.length;
        } else {
            nest->loops[nest->depth++] = loop;
        }
    }
    if (nest->depth == 0) nest->depth = 1;
}
