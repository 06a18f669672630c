/* GPU regions in the C profiler's figures, table and trace. */
#include "twins.h"

static const char *written(tach_status (*write)(const tach_profiler *, FILE *),
                           const tach_profiler *profiler) {
    static char text[1 << 14];
    FILE *file = fmemopen(text, sizeof text, "w");
    CHECK(file);
    CHECK_OK(write(profiler, file));
    CHECK(fclose(file) == 0);
    return text;
}

int main(void) {
    start_gpu_tests();
    tach_profiler *profiler = NULL;
    CHECK_OK(tach_profiler_create(100, &profiler));
    const size_t shape[] = {16, 16};
    const twin *a = strided_twin(2, shape, NULL), *y = strided_twin(2, shape, NULL);
    for (int i = 0; i < 2; i++) {
        TACH_PROFILE_SCOPE(profiler, "step");
        CHECK_OK(tach_cuda_matmul(a->gpu, a->gpu, y->gpu, stream));
        CHECK_OK(tach_cuda_synchronize(stream));
        CHECK_OK(tach_cuda_matmul(a->gpu, a->gpu, y->gpu, NULL));
        CHECK_OK(tach_cuda_synchronize(NULL));
    }

    tach_region_stats step, kernel;
    CHECK_OK(tach_profiler_get(profiler, "step", &step));
    CHECK_OK(tach_profiler_get(profiler, "gpu: matmul", &kernel));
    CHECK(kernel.calls == 4 && kernel.flops == 32768 && kernel.total_s > 0);
    CHECK(step.gpu_s == kernel.total_s && step.self_s == step.total_s);
    CHECK(strstr(written(tach_profiler_print, profiler), "GFLOP/s    GPU\n"));
    const char *trace = written(tach_profiler_write_trace, profiler);
    CHECK(strstr(trace, "\"GPU stream 0\"") && strstr(trace, "\"GPU stream 1\""));

    tach_profiler_free(profiler);
    release_twins();
    return 0;
}
