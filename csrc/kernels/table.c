#include "kernels/table.h"

#include <stdlib.h>
#include <string.h>

#include "core/cpu.h"
#include "core/error.h"
#include "core/pool.h"
#include "tensortach/isa.h"

/* Fastest first. */
static const tach_kernels tables[] = {
#ifdef TACH_WITH_X86
    {"avx512",
     TACH_CPU_AVX512 | TACH_CPU_AVX512_VNNI,
     {&tach_float32_avx512, &tach_float16_avx512, &tach_int8_avx512_vnni},
     &tach_elementwise_avx512},
    {"avx512",
     TACH_CPU_AVX512,
     {&tach_float32_avx512, &tach_float16_avx512, &tach_int8_avx512},
     &tach_elementwise_avx512},
    {"avx2",
     TACH_CPU_AVX2,
     {&tach_float32_avx2, &tach_float16_avx2, &tach_int8_avx2},
     &tach_elementwise_avx2},
#endif
#ifdef TACH_WITH_NEON
    {"neon",
     TACH_CPU_NEON_DOT,
     {&tach_float32_neon, &tach_float16_neon, &tach_int8_neon_dot},
     &tach_elementwise_neon},
    {"neon", 0, {&tach_float32_neon, &tach_float16_neon, &tach_int8_neon}, &tach_elementwise_neon},
#endif
    {"portable",
     0,
     {&tach_float32_portable, &tach_float16_portable, &tach_int8_portable},
     &tach_elementwise_portable},
};

const tach_kernels *_Atomic tach_kernel_table;

/* The fastest table of that name that runs here; of any name for NULL. */
static const tach_kernels *find(const char *name) {
    const unsigned features = tach_cpu_features();
    for (size_t i = 0; i < sizeof tables / sizeof tables[0]; i++) {
        if (name && strcmp(name, tables[i].name) != 0) continue;
        if ((tables[i].cpu_features & ~features) == 0) return &tables[i];
    }
    return NULL;
}

static tach_status choose(const char *name, const char *chooser) {
    const tach_kernels *found = find(name);
    if (!found) {
        return TACH_FAIL(TACH_UNSUPPORTED,
                         "%s asks for \"%.40s\", but the kernels that run here are portable%s%s%s",
                         chooser, name ? name : "", find("avx2") ? ", avx2" : "",
                         find("avx512") ? ", avx512" : "", find("neon") ? ", neon" : "");
    }
    atomic_store(&tach_kernel_table, found);
    return TACH_OK;
}

tach_status tach_active_kernels(const tach_kernels **out) {
    if (!tach_chosen_kernels()) {
        TACH_TRY(tach_check_thread_variable());
        const char *name = getenv("TENSORTACH_ISA");
        TACH_TRY(choose(name && *name ? name : NULL, "TENSORTACH_ISA"));
    }
    *out = tach_chosen_kernels();
    return TACH_OK;
}

tach_status tach_get_isa(const char **name) {
    if (!name) return TACH_FAIL(TACH_INVALID_ARGUMENT, "tach_get_isa: name is NULL");
    const tach_kernels *kernels = NULL;
    TACH_TRY(tach_active_kernels(&kernels));
    *name = kernels->name;
    return TACH_OK;
}

tach_status tach_set_isa(const char *name) {
    if (!name) return TACH_FAIL(TACH_INVALID_ARGUMENT, "tach_set_isa: name is NULL");
    return choose(name, "tach_set_isa");
}
