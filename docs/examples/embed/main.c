/* Loads a model file, runs one row under the profiler, and prints the answer and the profile.
 *
 *     embed MODEL [VALUE...]
 *
 * The values are the row's inputs; those left out are 0. It compiles as C11 and as C++. */
#include <stdio.h>
#include <stdlib.h>

#include <tensortach/tensortach.h>

enum { REQUESTS = 1000 };

static void stop(const char *message) {
    (void)fprintf(stderr, "%s\n", message);
    exit(1);
}

static void check(tach_status status) {
    if (status != TACH_OK) stop(tach_last_error());
}

static void print_answer(const tach_mlp *mlp, const float *y) {
    const size_t outputs = tach_mlp_output_size(mlp);
    size_t best = 0;
    printf("outputs:");
    for (size_t i = 0; i < outputs; i++) {
        printf(" %.9g", (double)y[i]);
        if (y[i] > y[best]) best = i;
    }
    printf("\n");
    const char *label = tach_mlp_label(mlp, outputs > 1 ? best : y[0] > 0.5f);
    if (label) printf("label: %s\n", label);
}

int main(int argc, char **argv) {
    if (argc < 2) stop("usage: embed MODEL [VALUE...]");
    tach_mlp *mlp = NULL;
    tach_workspace *ws = NULL;
    tach_profiler *profiler = NULL;
    check(tach_mlp_load(argv[1], TACH_FLOAT32, &mlp));
    check(tach_workspace_create(mlp, 1, &ws));
    check(tach_profiler_create(0, &profiler));

    float *x = (float *)calloc(tach_mlp_input_size(mlp), sizeof *x);
    float *y = (float *)calloc(tach_mlp_output_size(mlp), sizeof *y);
    if (!x || !y) stop("out of memory");
    if ((size_t)argc - 2 > tach_mlp_input_size(mlp)) stop("more values than the model has inputs");
    for (int i = 2; i < argc; i++) {
        char *end = NULL;
        x[i - 2] = strtof(argv[i], &end);
        if (end == argv[i] || *end) stop("a value is not a number");
    }

    for (int i = 0; i < REQUESTS; i++) {
        TACH_PROFILE_SCOPE(profiler, "request");
        check(tach_mlp_forward(mlp, ws, x, 1, y));
    }
    print_answer(mlp, y);
    check(tach_profiler_print(profiler, stdout));

    free(y);
    free(x);
    tach_profiler_free(profiler);
    tach_workspace_free(ws);
    tach_mlp_free(mlp);
    return 0;
}
