/* Which drivers and cards can run a build. It needs no GPU. */
#include "cuda/runtime/compatibility.h"
#include "support.h"

int main(void) {
    const tach_cuda_build usual = {12090, (const int[]){80, 90, 100, 120, 0}};
    const int cards[][2] = {{8, 0}, {8, 9}, {9, 0}, {10, 0}, {10, 3}, {12, 0}, {12, 1}};
    for (size_t i = 0; i < COUNT(cards); i++)
        CHECK_OK(tach_cuda_check_compatibility(usual, 12080, cards[i][0], cards[i][1]));
    CHECK_FAILS(tach_cuda_check_compatibility(usual, 11080, 9, 0), TACH_DEVICE_ERROR,
                "the driver is for CUDA 11.8, and tensortach was built with CUDA 12.9");
    CHECK_FAILS(tach_cuda_check_compatibility(usual, 13000, 7, 5), TACH_DEVICE_ERROR, "below 8.0");

    /* Where only the PTX fits, the driver's minor version counts too. */
    CHECK_FAILS(tach_cuda_check_compatibility(usual, 12080, 11, 0), TACH_DEVICE_ERROR,
                "which is for CUDA 12.8, cannot compile its PTX from CUDA 12.9: update the driver, "
                "or build with TENSORTACH_CUDA_ARCHITECTURES=110");
    CHECK_OK(tach_cuda_check_compatibility(usual, 12090, 11, 0));
    CHECK_OK(tach_cuda_check_compatibility(usual, 13000, 11, 0));
    const tach_cuda_build for_ada = {12090, (const int[]){89, 0}};
    CHECK_FAILS(tach_cuda_check_compatibility(for_ada, 12080, 8, 6), TACH_DEVICE_ERROR,
                "no machine code for compute capability 8.6");
    return 0;
}
