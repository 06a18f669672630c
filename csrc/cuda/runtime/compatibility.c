#include "cuda/runtime/compatibility.h"

#include <stdbool.h>

#include "core/error.h"

#define MAJOR_AND_MINOR(version) (version) / 1000, (version) % 1000 / 10

/* Machine code for sm_XY runs on compute capability X.Z, for any Z from Y on. */
static bool has_machine_code(tach_cuda_build build, int major, int minor) {
    for (const int *architecture = build.architectures; *architecture; architecture++) {
        if (*architecture / 10 == major && *architecture % 10 <= minor) return true;
    }
    return false;
}

tach_status tach_cuda_check_compatibility(tach_cuda_build build, int driver, int major, int minor) {
    if (major < 8) {
        return TACH_FAIL(TACH_DEVICE_ERROR, "the card's compute capability is %d.%d, below 8.0",
                         major, minor);
    }
    /* Machine code runs under any driver of its toolkit's major version, or of a later one. */
    if (driver / 1000 < build.toolkit / 1000) {
        return TACH_FAIL(TACH_DEVICE_ERROR,
                         "the driver is for CUDA %d.%d, and tensortach was built with CUDA %d.%d",
                         MAJOR_AND_MINOR(driver), MAJOR_AND_MINOR(build.toolkit));
    }
    /* A driver compiles no PTX from a newer toolkit, even of the same major version. */
    if (driver >= build.toolkit || has_machine_code(build, major, minor)) return TACH_OK;
    return TACH_FAIL(TACH_DEVICE_ERROR,
                     "this build has no machine code for compute capability %d.%d, and the driver, "
                     "which is for CUDA %d.%d, cannot compile its PTX from CUDA %d.%d: update the "
                     "driver, or build with TENSORTACH_CUDA_ARCHITECTURES=%d%d",
                     major, minor, MAJOR_AND_MINOR(driver), MAJOR_AND_MINOR(build.toolkit), major,
                     minor);
}
