// Half precision and the warp's matrix instructions, with the layouts of the PTX manual.
#include <array>
#include <cmath>

#include "threads.h"

namespace emulator {

namespace {

float decode(uint16_t bits) {
    const int exponent = bits >> 10 & 31;
    const auto fraction = float(bits & 1023);
    float size = std::ldexp(exponent ? 1024 + fraction : fraction, exponent ? exponent - 25 : -24);
    if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
    return bits >> 15 ? -size : size;
}

uint16_t half_of(uint32_t pair, unsigned which) { return uint16_t(pair >> (16 * (which % 2))); }

// Truncates to a float's precision. The tensor cores of an A100 do so after every eight products.
double truncated(double sum) {
    return __builtin_bit_cast(double, __builtin_bit_cast(uint64_t, sum) >> 29 << 29);
}

} // namespace

float half_to_float(uint16_t bits) {
    static const auto table = [] {
        std::array<float, 1 << 16> values{};
        for (unsigned i = 0; i < values.size(); i++) values[i] = decode(uint16_t(i));
        return values;
    }();
    return table[bits];
}

uint16_t float_to_half(float value) {
    if (std::isnan(value)) return 0x7fff;
    const unsigned sign = std::signbit(value) ? 0x8000 : 0;
    const float size = std::fabs(value);
    if (size >= 65520.0f) return uint16_t(sign | 0x7c00);
    if (size < 0x1p-14f) return uint16_t(sign | unsigned(std::lrint(size * 0x1p24f)));
    const auto bits = __builtin_bit_cast(uint32_t, size);
    const uint32_t to_even = 0xfff + (bits >> 13 & 1);
    return uint16_t(sign | (((bits + to_even) >> 13) - ((127 - 15) << 10)));
}

void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    const uint32_t mine[] = {a[0], a[1], a[2], a[3], b0, b1};
    const Offer *lanes = exchange("mma", mine, sizeof mine);
    const unsigned lane = threadIdx.x % 32;
    for (unsigned i = 0; i < 4; i++) {
        const unsigned row = lane / 4 + 8 * (i / 2), column = 2 * (lane % 4) + i % 2;
        double sum = sums[i];
        for (unsigned k = 0; k < 16; k++) {
            const uint32_t left = lanes[4 * (row % 8) + k % 8 / 2].words[row / 8 + 2 * (k / 8)];
            const uint32_t right = lanes[4 * column + k % 8 / 2].words[4 + k / 8];
            sum += half_to_float(half_of(left, k)) * half_to_float(half_of(right, k));
            if (k % 8 == 7) sum = truncated(sum);
        }
        sums[i] = float(sum);
    }
}

uint32_t transpose_halves(uint32_t pair) {
    const Offer *lanes = exchange("movmatrix", &pair, sizeof pair);
    const unsigned row = threadIdx.x % 32 / 4, column = 2 * (threadIdx.x % 4);
    const auto at = [&](unsigned r, unsigned c) {
        return half_of(lanes[4 * r + c / 2].words[0], c);
    };
    return at(column, row) | uint32_t(at(column + 1, row)) << 16;
}

} // namespace emulator
