// The structures of DLPack 1, and the capsules that carry them between Python's libraries.
#ifndef TACH_BINDINGS_DLPACK_ABI_H
#define TACH_BINDINGS_DLPACK_ABI_H

#include <cstdint>

namespace dlpack {

constexpr int32_t cuda_device = 2;
constexpr uint32_t major_version = 1;
constexpr uint64_t read_only_flag = 1, copied_flag = 2;

struct Tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t type_code, bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; // in values; null for row-major
    uint64_t byte_offset;
};

struct Legacy {
    static constexpr const char *name = "dltensor", *used_name = "used_dltensor";

    Tensor tensor;
    void *context;
    void (*deleter)(Legacy *);
};

struct Versioned {
    static constexpr const char *name = "dltensor_versioned",
                                *used_name = "used_dltensor_versioned";

    uint32_t major, minor;
    void *context;
    void (*deleter)(Versioned *);
    uint64_t flags;
    Tensor tensor;
};

} // namespace dlpack

#endif
