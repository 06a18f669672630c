/* A bad graph or argument gives a status and a message, and the next call works. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "sample_graphs.h"

#define TENSORS "['input','float32',[B,4]],['output','float32',[B,4]],['temporary','float32',[B,4]]"
#define VIEW(tensor) "[" #tensor ",0,[B,4],[4,1]]"
#define COPY(x, y) "['copy','n',[" x "],[" y "],[],[]]"
#define WITH_NODES(nodes) SAMPLE(TENSORS, "['x',0]", "['y',1]", "", nodes)
#define WITH_TENSOR(tensor)                                                                        \
    SAMPLE(TENSORS "," tensor, "['x',0]", "['y',1]", "", COPY(VIEW(0), VIEW(1)))
#define WITH_STATES(first, second)                                                                 \
    SAMPLE(TENSORS ",['state','float32',[2]],['state','float32',[2]]", "['x',0]", "['y',1]",       \
           "[" first ",[3,0,[1],[1]],1],[" second ",[4,0,[1],[1]],1]", COPY(VIEW(0), VIEW(1)))

typedef struct {
    const char *sample;
    const char *words;
} refusal;

static void test_graphs_refused_at_load(void) {
    // clang-format off
    static const refusal cases[] = {
        {WITH_NODES(COPY(VIEW(2), VIEW(1)) "," COPY(VIEW(1), VIEW(2))), "form a cycle"},
        {WITH_NODES(COPY(VIEW(2), VIEW(2))), "form a cycle"},
        {WITH_NODES(COPY("[0,0,[B,3],[4,1]]", VIEW(1))), "copy node 'n': x has the wrong shape"},
        {WITH_NODES(COPY(VIEW(3), VIEW(1))), "an index that is in range"},
        {WITH_NODES(COPY("[0,[99],[B,4],[4,1]]", VIEW(1))), "an index that is in range"},
        {WITH_NODES(COPY(VIEW(0), VIEW(0))), "which is an input or a constant"},
        {WITH_NODES(COPY(VIEW(0), VIEW(2))), "no node writes the output 'y'"},
        {WITH_NODES(COPY("[0,0,[B,4],[1099511627777,1]]", VIEW(1))), "within 2^40"},
        {WITH_TENSOR("['temporary','float32',[4294967296,4294967296]]"), "limit of 2^40"},
        {WITH_TENSOR("['temporary','float32',[1,1,1,1,1,1,1,1,1,1,1,1,1]]"), "limit of 12"},
        {SAMPLE(TENSORS ",['constant','float32',[4]]", "['x',0]", "['y',1]", "",
                COPY("[3,1,[2,4],[0,1]]", VIEW(1))), "reaches outside tensor 3"},
        {SAMPLE(TENSORS ",['input','bool',[1]]", "['x',0],['x',3]", "['y',1]", "",
                COPY(VIEW(0), VIEW(1))), "two inputs named 'x'"},
        {WITH_STATES("'x','t',1,1", "'u','v',2,2"), "two inputs named 'x'"},
        {WITH_STATES("'s','t',1,1", "'u','t',2,2"), "two outputs named 't'"},
        {WITH_STATES("'s','t',1,1", "'u','v',1,2"), "one position"},
        {WITH_STATES("'s','t',1,1", "'u','v',2,3"), "beyond the last"},
        {"{'axes':['a','a'],'sizes':[],'requirements':[],'tensors':[['output','bool',[]]],"
         "'inputs':[],'outputs':[['y',0]],'states':[],'nodes':[]}", "two free axes named 'a'"},
        /* Packing pads each of these 2^29 filters to 16 channels. */
        {SAMPLE("['input','float32',[1]],['output','float32',[1]],"
                "['constant','float32',[1,536870912,1]]", "['x',0]", "['y',1]", "",
                "['depthwise','n',[[0,0,[1,1,536870912,1],[0,0,0,0]]],[[1,0,[1,1],[1,1]]],[2,null],"
                "['relu']]"), "limit of 2^32 weights"},
    };
    // clang-format on
    for (size_t i = 0; i < COUNT(cases); i++) {
        tach_graph *graph = NULL;
        (void)fprintf(stderr, "%s\n", cases[i].words);
        CHECK_FAILS(load_sample(cases[i].sample, 1, TACH_FLOAT32, &graph), TACH_INVALID_FILE,
                    cases[i].words);
    }
}

static void test_graphs_refused_with_their_sizes(void) {
    // clang-format off
    static const refusal cases[] = {
        {WITH_NODES(COPY("[0,1,[B,4],[4,1]]", VIEW(1))), "outside a tensor, at batch=3, length=2"},
        {WITH_NODES(COPY("[0,0,[B,4],[-4,1]]", VIEW(1))), "outside a tensor"},
        {WITH_NODES("['softmax','n',[[0,8,[B,4],[-4,1]]],[" VIEW(1) "],[],['log']]"), "negative stride"},
        {WITH_TENSOR("['temporary','float32',[B,1099511627776]]"), "limit of 2^40"},
        {SAMPLE(TENSORS ",['temporary','int64',[N,8589934592]]", "['x',0]", "['y',1]", "",
                COPY(VIEW(0), VIEW(1)) ",['range','n',[],[[3,0,[1,1],[1,1]]],[],[0,0]]"), "64 GiB"},
        {SAMPLE("['state','float32',[N]]", "", "", "['s','t',0,0,[0,0,[B],[1]],B]", ""),
         "a state reaches outside"},
        {SAMPLE("['input','float32',[2]],['state','float32',[4]]", "['x',0]", "",
                "['s','t',0,0,[1,0,[2],[1]],2]", COPY("[0,0,[2],[1]]", "[1,1,[2],[1]]")),
         "writes to the state before the call"},
    };
    // clang-format on
    for (size_t i = 0; i < COUNT(cases); i++) {
        tach_graph *graph = NULL;
        tach_session *session = NULL;
        (void)fprintf(stderr, "%s\n", cases[i].words);
        CHECK_OK(load_sample(cases[i].sample, 1, TACH_FLOAT32, &graph));
        CHECK_FAILS(tach_session_create(graph, (size_t[]){3, 2}, &session), TACH_INVALID_ARGUMENT,
                    cases[i].words);
        CHECK(!session);
        tach_graph_free(graph);
    }
}

#define REFUSED(call, words) CHECK_FAILS(call, TACH_INVALID_ARGUMENT, words)

static void test_bad_set_up(const tach_graph *graph) {
    tach_graph *loaded = NULL;
    tach_session *session = NULL;
    tach_port port;
    REFUSED(tach_graph_load(NULL, TACH_INT8, &loaded), "path is NULL");
    REFUSED(tach_graph_load("absent", TACH_INT8, NULL), "out is NULL");
    REFUSED(tach_graph_load_memory(NULL, 9, TACH_INT8, &loaded), "bytes is NULL");
    CHECK_FAILS(tach_graph_load("absent", TACH_INT8, &loaded), TACH_IO_ERROR, "No such file");
    REFUSED(tach_graph_port(NULL, TACH_INPUT, 0, NULL, &port), "graph is NULL");
    REFUSED(tach_graph_port(graph, TACH_INPUT, 0, NULL, NULL), "out is NULL");
    REFUSED(tach_graph_port(graph, TACH_STATE, 0, NULL, &port), "there are 0");
    REFUSED(tach_graph_port(graph, TACH_INPUT, 0, (size_t[]){SIZE_MAX, 1}, &port), "2^40");
    REFUSED(tach_session_create(NULL, NULL, &session), "graph is NULL");
    REFUSED(tach_session_create(graph, NULL, NULL), "out is NULL");
    REFUSED(tach_session_create(graph, (size_t[]){SIZE_MAX, 1}, &session), "2^40");
    REFUSED(tach_session_create(graph, (size_t[]){1, 7}, &session), "length must be at most 6");
    REFUSED(tach_session_run(NULL, NULL, NULL, NULL), "session is NULL");
    REFUSED(tach_session_get_state(NULL, NULL, NULL), "session is NULL");
    REFUSED(tach_session_set_state(NULL, NULL, NULL), "session is NULL");
    CHECK(!loaded && !session && !tach_graph_axis_name(graph, 2) && !tach_graph_axis_name(NULL, 0));
    CHECK(tach_graph_axis_count(NULL) == 0 && tach_graph_port_count(NULL, TACH_INPUT) == 0);
    tach_session_reset(NULL);
    tach_session_free(NULL);
    tach_graph_free(NULL);
}

/* The graph takes ids (batch, length) below 10 and their padding, and gives scores and counts. */
static void test_bad_calls(const tach_graph *graph) {
    int64_t ids[8] = {1, 9, 9};
    const bool padding[3] = {false};
    float scores[16], counts[10];
    const void *const inputs[] = {ids, padding};
    void *const outputs[] = {scores, counts};
    tach_session *session = NULL;
    CHECK_OK(tach_session_create(graph, (size_t[]){1, 3}, &session));
    REFUSED(tach_session_run(session, (size_t[]){1, 4}, inputs, outputs),
            "'length' is 4, but the session was made for up to 3");
    REFUSED(tach_session_run(session, NULL, NULL, outputs), "'ids' is NULL");
    REFUSED(tach_session_run(session, NULL, inputs, (void *[]){scores, NULL}), "'counts' is NULL");
    REFUSED(tach_session_run(session, NULL, (const void *[]){(char *)ids + 4, padding}, outputs),
            "misaligned");
    REFUSED(tach_session_run(session, NULL, inputs, (void *[]){ids + 2, counts}),
            "the output 'scores' overlaps the input 'ids'");
    REFUSED(tach_session_run(session, NULL, inputs, (void *[]){scores, scores + 3}),
            "the output 'counts' overlaps the output 'scores'");
    static const int64_t outside[] = {10, -1, INT64_MAX, INT64_MIN};
    for (size_t i = 0; i < COUNT(outside); i++) {
        ids[0] = outside[i];
        REFUSED(tach_session_run(session, NULL, inputs, outputs), "outside an axis of 10");
    }
    ids[0] = 1;
    CHECK_OK(tach_session_run(session, NULL, inputs, outputs));
    CHECK(counts[0] == 0 && counts[1] == 1 && counts[9] == 2);
    tach_session_free(session);
}

static void test_ports(const tach_graph *graph) {
    tach_port port;
    CHECK(tach_graph_axis_count(graph) == 2 && !strcmp(tach_graph_axis_name(graph, 1), "length"));
    CHECK_OK(tach_graph_port(graph, TACH_OUTPUT, 1, (size_t[]){3, 2}, &port));
    CHECK(!strcmp(port.name, "counts") && port.dtype == TACH_DTYPE_FLOAT32 && port.rank == 2);
    CHECK(port.shape[0] == 3 && port.shape[1] == 10 && port.bytes == 120);
    CHECK(port.free_axes[0] == 0 && port.free_axes[1] == -1);
}

static void test_an_mlps_file_is_a_graph(tach_precision precision) {
    static const char path[] = FIXTURES "/version-1-float32.safetensors";
    const float x[8] = {1, 2, 3, 4, -1, 0, 2, 1};
    tach_mlp *mlp = NULL;
    tach_graph *graph = NULL;
    tach_session *session = NULL;
    CHECK_OK(tach_mlp_load(path, precision, &mlp));
    CHECK_OK(tach_graph_load(path, precision, &graph));
    CHECK_OK(tach_session_create(graph, (size_t[]){2}, &session));
    for (size_t rows = 1; rows <= 2; rows++) {
        float y[6], *wanted = new_outputs(mlp, rows, x, rows);
        CHECK_OK(tach_session_run(session, &rows, (const void *[]){x}, (void *[]){y}));
        for (size_t i = 0; i < 3 * rows; i++) CHECK(y[i] == wanted[i]);
        free(wanted);
    }
    tach_session_free(session);
    tach_graph_free(graph);
    tach_mlp_free(mlp);
    CHECK_FAILS(tach_mlp_load(FIXTURES "/version-1-graph-int8.safetensors", precision, &mlp),
                TACH_INVALID_FILE, "tach_graph_load");
}

int main(void) {
    test_graphs_refused_at_load();
    test_graphs_refused_with_their_sizes();
    tach_graph *graph = NULL;
    CHECK_OK(tach_graph_load(FIXTURES "/version-1-graph-int8.safetensors", TACH_FLOAT32, &graph));
    test_ports(graph);
    test_bad_set_up(graph);
    test_bad_calls(graph);
    tach_graph_free(graph);
    for_each_kernel(test_an_mlps_file_is_a_graph);
    CHECK(tach_memory_in_use() == 0);
    return 0;
}
