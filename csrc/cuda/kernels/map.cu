// Elementwise operations, with broadcasting and strides.
#include "cuda/kernels/map.h"
#include "cuda/kernels/values.cuh"

TACH_DEVICE float unary(unsigned op, float x) {
    switch (op) {
    case TACH_ABS: return fabsf(x);
    case TACH_EXP: return expf(x);
    case TACH_LOG: return logf(x);
    default: return sqrtf(x);
    }
}

TACH_DEVICE float binary(unsigned op, float a, float b) {
    switch (op) {
    case TACH_ADD: return a + b;
    case TACH_SUBTRACT: return a - b;
    case TACH_MULTIPLY: return a * b;
    default: return a / b;
    }
}

// powf may be a few ulp off, so the common exponents avoid it.
TACH_DEVICE float power(float x, float exponent) {
    if (exponent == 1.0f) return x;
    if (exponent == 2.0f) return x * x;
    if (exponent == 0.5f) return sqrtf(x);
    if (exponent == -1.0f) return 1.0f / x;
    return powf(x, exponent);
}

// Where ReLU's output is zero, so is its gradient, even if the incoming one is not finite.
TACH_DEVICE float activate_backward(tach_activation activation, float saved, float grad) {
    if (activation == TACH_RELU) return saved > 0.0f ? grad : 0.0f;
    return grad * activation_slope(activation, saved);
}

TACH_DEVICE float apply(const tach_map_function &function, float a, float b) {
    switch (function.kind) {
    case TACH_MAP_FILL: return function.constant;
    case TACH_MAP_COPY: return a;
    case TACH_MAP_UNARY: return unary(function.choice, a);
    case TACH_MAP_POWER: return power(a, function.constant);
    case TACH_MAP_ACTIVATE: return activate(tach_activation(function.choice), a);
    case TACH_MAP_ACTIVATE_BACKWARD:
        return activate_backward(tach_activation(function.choice), a, b);
    default: return binary(function.choice, a, b);
    }
}

struct Offsets {
    size_t a, b, y;
};

// Returns the offsets of element `index`, counted in row-major order over the first `rank` axes.
TACH_DEVICE Offsets offsets_of(const tach_map_parameters &p, size_t rank, size_t index) {
    Offsets offsets = {0, 0, 0};
#pragma unroll 1
    for (size_t axis = rank; axis-- > 0;) {
        size_t position = index;
        if (axis > 0) {
            index /= p.shape[axis];
            position -= index * p.shape[axis];
        }
        offsets.a += position * p.strides[0][axis];
        offsets.b += position * p.strides[1][axis];
        offsets.y += position * p.strides[2][axis];
    }
    return offsets;
}

template <unsigned count>
TACH_DEVICE void load_input(const float *input, size_t at, bool repeats, float (&values)[count]) {
    if (input && !repeats) return load_values(input, at, false, values);
    const float value = input ? input[at] : 0.0f;
#pragma unroll
    for (unsigned i = 0; i < count; i++) values[i] = value;
}

template <unsigned count> TACH_DEVICE void map(const tach_map_parameters &p) {
    for (size_t index = grid_index() * count; index < p.size; index += grid_size() * count) {
        const Offsets at = offsets_of(p, p.rank, index);
        float a[count], b[count];
        load_input(p.a, at.a, !p.strides[0][p.rank - 1], a);
        load_input(p.b, at.b, !p.strides[1][p.rank - 1], b);
#pragma unroll
        for (unsigned i = 0; i < count; i++) a[i] = apply(p.function, a[i], b[i]);
        store_values(p.y, at.y, false, a);
    }
}

TACH_KERNEL(tach_map_singles, tach_map_parameters, 256, 6) { map<1>(p); }
TACH_KERNEL(tach_map_fours, tach_map_parameters, 256, 6) { map<4>(p); }

// Copies a to y, where a is contiguous along the second to last axis and y along the last. A block
// transposes one tile in shared memory, whose odd pitch avoids bank conflicts.
TACH_KERNEL(tach_transpose, tach_map_parameters, TACH_TRANSPOSE_THREADS, 6) {
    constexpr unsigned side = TACH_TRANSPOSE_TILE, pitch = side + 1;
    constexpr unsigned step = TACH_TRANSPOSE_THREADS / side;
    float *tile = shared_memory<float>();
    const size_t rows = p.shape[p.rank - 2], columns = p.shape[p.rank - 1];
    const unsigned down = unsigned((rows + side - 1) / side);
    const unsigned across = unsigned((columns + side - 1) / side);
    const size_t row = size_t(blockIdx.x / across % down) * side;
    const size_t column = size_t(blockIdx.x % across) * side;
    const Offsets at = offsets_of(p, p.rank - 2, blockIdx.x / across / down);
    const unsigned lane = threadIdx.x % side;
    for (unsigned i = threadIdx.x / side; i < side; i += step) {
        if (row + lane >= rows || column + i >= columns) continue;
        tile[i * pitch + lane] = p.a[at.a + (column + i) * p.strides[0][p.rank - 1] + row + lane];
    }
    __syncthreads();
    for (unsigned i = threadIdx.x / side; i < side; i += step) {
        if (row + i >= rows || column + lane >= columns) continue;
        p.y[at.y + (row + i) * p.strides[2][p.rank - 2] + column + lane] = tile[lane * pitch + i];
    }
}
