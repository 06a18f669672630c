// A kernel with a fault of each kind that the emulator claims to find.
#include "cuda/kernels/common.cuh"

struct Planted {
    int fault;
    float *four_values, *on_host;
};

TACH_KERNEL(plant_fault, Planted, 64, 1) {
    float *shared = shared_memory<float>();
    const unsigned me = threadIdx.x;
    shared[me] = 1.0f;
    if (p.fault == 1) p.four_values[me % 4] = shared[me ^ 1];
    if (p.fault == 2) __syncwarp(), p.four_values[me % 4] = shared[me ^ 32];
    if (p.fault == 3 && me >= 32) return;
    __syncthreads();
    const float neighbour = shared[(me + 1) % 64];
    if (p.fault == 4) shared[me] = neighbour;
    if (p.fault == 5) p.four_values[0] = shared[64];
    if (p.fault == 6) p.four_values[4] = 0.0f;
    if (p.fault == 7) p.four_values[0] = *p.on_host;
    if (p.fault == 8) *reinterpret_cast<float2 *>(p.four_values + 1) = {};
    if (p.fault != 9 || me % 2) p.four_values[1] = warp_sum(neighbour);
}

// It runs on the host, where the checks do not apply.
extern "C" [[gnu::no_sanitize_thread]] void emulator_plant_fault(int fault, float *four_values,
                                                                 float *on_host) {
    const Planted planted{fault, four_values, on_host};
    emulator::launch(plant_fault_entry, 1, 64, 64 * sizeof(float), nullptr, &planted);
}
