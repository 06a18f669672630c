/* Loads a model file onto the GPU at float16, runs a batch of zeros, and prints its first row.
 *
 *     embed_gpu MODEL */
#include <stdio.h>
#include <stdlib.h>

#include <tensortach/cuda_mlp.h>

enum { ROWS = 256 };

static void stop(const char *message) {
    (void)fprintf(stderr, "%s\n", message);
    exit(1);
}

static void check(tach_status status) {
    if (status != TACH_OK) stop(tach_last_error());
}

int main(int argc, char **argv) {
    if (argc != 2) stop("usage: embed_gpu MODEL");
    tach_cuda_mlp *mlp = NULL;
    check(tach_cuda_mlp_load(argv[1], TACH_FLOAT16, &mlp));
    const size_t inputs = tach_cuda_mlp_input_size(mlp), outputs = tach_cuda_mlp_output_size(mlp);
    float *x = (float *)calloc(ROWS * inputs, sizeof *x);
    float *y = (float *)calloc(ROWS * outputs, sizeof *y);
    if (!x || !y) stop("out of memory");

    /* Your own cudaStream_t, and memory from cudaMalloc, would serve as well. */
    tach_cuda_stream stream = NULL;
    tach_cuda_buffer gpu_x, gpu_y;
    check(tach_cuda_allocate(ROWS * inputs * sizeof *x, stream, &gpu_x));
    check(tach_cuda_allocate(ROWS * outputs * sizeof *y, stream, &gpu_y));
    check(tach_cuda_upload(gpu_x.data, x, gpu_x.bytes, stream));
    check(tach_cuda_mlp_forward(mlp, gpu_x.data, TACH_FLOAT32, ROWS, gpu_y.data, TACH_FLOAT32,
                                stream));
    check(tach_cuda_download(y, gpu_y.data, gpu_y.bytes, stream));
    for (size_t i = 0; i < outputs; i++) printf("%.6g\n", (double)y[i]);

    check(tach_cuda_free(&gpu_y, stream));
    check(tach_cuda_free(&gpu_x, stream));
    tach_cuda_mlp_free(mlp);
    free(y);
    free(x);
    return 0;
}
