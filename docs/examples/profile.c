/* Profiles a small model from C. It prints the call tree, and writes the profile and the trace to
 * the two files named on its command line, if any. */
#include <stdio.h>
#include <stdlib.h>

#include <tensortach/tensortach.h>

enum { INPUTS = 64, HIDDEN = 32, OUTPUTS = 4, ROWS = 8, REQUESTS = 100 };

static void check(tach_status status) {
    if (status == TACH_OK) return;
    (void)fprintf(stderr, "%s\n", tach_last_error());
    exit(1);
}

static void save(const tach_profiler *profiler, tach_status (*write)(const tach_profiler *, FILE *),
                 const char *path) {
    FILE *file = fopen(path, "w");
    if (!file) {
        perror(path);
        exit(1);
    }
    check(write(profiler, file));
    (void)fclose(file);
}

int main(int argc, char **argv) {
    static float first[INPUTS * HIDDEN], second[HIDDEN * OUTPUTS];
    static float x[ROWS * INPUTS], y[ROWS * OUTPUTS];
    const tach_layer layers[] = {{INPUTS, HIDDEN, first, NULL, TACH_RELU},
                                 {HIDDEN, OUTPUTS, second, NULL, TACH_SOFTMAX}};
    tach_mlp *mlp = NULL;
    tach_workspace *ws = NULL;
    tach_profiler *profiler = NULL;
    check(tach_mlp_create(layers, 2, TACH_FLOAT32, &mlp));
    check(tach_workspace_create(mlp, ROWS, &ws));
    check(tach_profiler_create(1000, &profiler));

    check(tach_profiler_begin(profiler, "serve"));
    for (int i = 0; i < REQUESTS; i++) {
        TACH_PROFILE_SCOPE(profiler, "request");
        check(tach_mlp_forward(mlp, ws, x, ROWS, y));
    }
    check(tach_profiler_end(profiler));

    check(tach_profiler_print(profiler, stdout));
    if (argc == 3) {
        save(profiler, tach_profiler_write_json, argv[1]);
        save(profiler, tach_profiler_write_trace, argv[2]);
    }
    tach_profiler_free(profiler);
    tach_workspace_free(ws);
    tach_mlp_free(mlp);
    return 0;
}
