/* Each goes from the end, where a float covers only values that are done with. */
#include "core/half.h"
#include "kernels/packed.h"

void tach_widen_halves(float *weights, size_t count) {
    const unsigned char *bytes = (const unsigned char *)weights;
    for (size_t i = count; i-- > 0;)
        weights[i] = tach_from_half(bytes[2 * i] | (uint32_t)bytes[2 * i + 1] << 8);
}

void tach_widen_int8(float *weights, size_t inputs, size_t outputs, const float *scale) {
    const signed char *steps = (const signed char *)weights;
    for (size_t k = inputs; k-- > 0;) {
        for (size_t c = outputs; c-- > 0;)
            weights[k * outputs + c] = (float)steps[k * outputs + c] * scale[c];
    }
}
