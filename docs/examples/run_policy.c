/* Runs a policy in a control loop: reads each observation as numbers, and prints its action. */
#include <stdio.h>
#include <stdlib.h>
#include <tensortach/tensortach.h>

static void check(tach_status status) {
    if (status == TACH_OK) return;
    fprintf(stderr, "%s\n", tach_last_error());
    exit(1);
}

int main(int argc, char **argv) {
    tach_graph *graph;
    tach_session *session;
    tach_port in, out;
    check(tach_graph_load(argc > 1 ? argv[1] : "policy.safetensors", TACH_FLOAT32, &graph));
    check(tach_graph_port(graph, TACH_INPUT, 0, NULL, &in));
    check(tach_graph_port(graph, TACH_OUTPUT, 0, NULL, &out));
    if (tach_graph_port_count(graph, TACH_INPUT) + tach_graph_port_count(graph, TACH_OUTPUT) > 2 ||
        in.dtype != TACH_DTYPE_FLOAT32 || out.dtype != TACH_DTYPE_FLOAT32)
        return fputs("the policy must have one float32 input and one such output\n", stderr), 1;
    check(tach_session_create(graph, NULL, &session)); /* NULL: a batch of 1 */
    float *observation = malloc(in.bytes), *action = malloc(out.bytes);
    size_t count = 0;
    while (observation && action && scanf("%f", &observation[count]) == 1) {
        if (++count < in.bytes / sizeof(float)) continue;
        check(tach_session_run(session, NULL, (const void *[]){observation}, (void *[]){action}));
        for (size_t i = 0; i < out.bytes / sizeof(float); i++) printf("%.8g ", action[i]);
        printf("\n");
        fflush(stdout);
        count = 0;
    }
    free(observation), free(action);
    tach_session_free(session);
    tach_graph_free(graph);
    if (count == 0 && feof(stdin)) return 0;
    return fprintf(stderr, "an observation is %zu numbers\n", in.bytes / sizeof(float)), 1;
}
