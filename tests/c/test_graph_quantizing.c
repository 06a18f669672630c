/* A norm or an activation that quantizes rows for the next product changes no bit of the result. */
#include "graph/dense_node.h"
#include "sample_graphs.h"

// clang-format off
#define ROWS(tensor) "[" #tensor ",0,[B,N,W],[R,W,1]]"
#define WIDE_ROWS(tensor) "[" #tensor ",0,[B,N,G],[S,G,1]]"
/* The same rows, two to a run. */
#define PAIRS(tensor) "[" #tensor ",0,[B,N,2,W],[S,G,W,1]]"
#define TENSOR(role, shape) "['" role "','float32',[" shape "]],"
/* Tensors 6 and 7 are between the nodes. As outputs they must stay floats, so nothing is fused. */
#define TENSORS(role, first, second, y)                                                            \
    TENSOR("input", "B,S") TENSOR("constant", "W,G") TENSOR("constant", "G,W")                     \
    TENSOR("constant", "W") TENSOR("constant", "1") TENSOR("constant", "W,W")                      \
    TENSOR(role, first) TENSOR(role, second) "['output','float32',[" y "]]"
#define BOTH_WAYS(first, second, y, nodes)                                                         \
    SAMPLE(TENSORS("temporary", first, second, y), "['x',0]", "['y',8]", "", nodes),               \
        SAMPLE(TENSORS("output", first, second, y), "['x',0]", "['y',8],['a',6],['b',7]", "",      \
               nodes)
#define NORM(x, y) "['norm','n',[" x "],[" y "],[3,3,4],['layer']],"
#define DENSE(x, addend, y, weights, activation)                                                   \
    "['dense','d',[" x "," addend "],[" y "],[" #weights ",null,null],['" activation "',1,1]]"

typedef struct {
    const char *fused;
    const char *plain;
    size_t fused_products;
} chain;

static const chain chains[] = {
    /* A Transformer's feed-forward half, whose residual needs the norm's floats. */
    {BOTH_WAYS("B,R", "B,S", "B,R",
               NORM(ROWS(0), ROWS(6)) DENSE(ROWS(6), "null", WIDE_ROWS(7), 1, "gelu") ","
               DENSE(WIDE_ROWS(7), ROWS(6), ROWS(8), 2, "identity")), 2},
    /* Two products share a norm. */
    {BOTH_WAYS("B,R", "B,R", "B,R",
               NORM(ROWS(0), ROWS(6)) DENSE(ROWS(6), "null", ROWS(7), 5, "silu") ","
               DENSE(ROWS(6), ROWS(7), ROWS(8), 5, "relu")), 2},
    /* The first activation's floats are also a residual. */
    {BOTH_WAYS("B,R", "B,R", "B,R",
               DENSE(ROWS(0), "null", ROWS(6), 5, "elu") ","
               DENSE(ROWS(6), ROWS(6), ROWS(7), 5, "softmax") ","
               DENSE(ROWS(7), "null", ROWS(8), 5, "identity")), 1},
    /* Rows in short runs are gathered. */
    {BOTH_WAYS("B,S", "B,S", "B,S",
               NORM(PAIRS(0), PAIRS(6)) DENSE(PAIRS(6), PAIRS(0), PAIRS(7), 5, "tanh") ","
               DENSE(PAIRS(7), "null", PAIRS(8), 5, "identity")), 2},
    /* Each product's rows are others than those that the node before it made. */
    {BOTH_WAYS("B,S", "B,S", "B,R",
               NORM("[0,0,[B,N,4,W],[S,G,W,1]]", "[6,0,[B,N,4,W],[S,G,W,1]]")
               DENSE("[6,0,[B,N,W],[S,G,1]]", "null", WIDE_ROWS(7), 1, "gelu") ","
               DENSE("[7,0,[B,N,W],[S,G,1]]", "null", ROWS(8), 5, "identity")), 0},
};
// clang-format on

static size_t fused_products(const tach_graph *graph) {
    size_t count = 0;
    for (const tach_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        const tach_dense_parameters *dense = node->parameters;
        count += node->kind == &tach_dense_kind && dense->is_x_quantized;
    }
    return count;
}

static void check_chain(const chain *sample, size_t width, const size_t *sizes) {
    tach_graph *fused = NULL, *plain = NULL;
    CHECK_OK(load_sample(sample->fused, width, TACH_INT8, &fused));
    CHECK_OK(load_sample(sample->plain, width, TACH_INT8, &plain));
    CHECK(fused_products(fused) == sample->fused_products && fused_products(plain) == 0);
    const port_arrays result = new_graph_outputs(fused, sizes, true);
    const port_arrays wanted = new_graph_outputs(plain, sizes, true);
    CHECK(have_same_bits(&result, &wanted));
    free_arrays(&wanted);
    free_arrays(&result);
    tach_graph_free(plain);
    tach_graph_free(fused);
}

static void test_chains(tach_precision precision) {
    static const size_t widths[] = {32, 33, 47, 80},
                        sizes[][2] = {{1, 1}, {3, 5}, {1, 70}, {53, 1}};
    if (precision != TACH_INT8) return;
    for (const chain *sample = chains; sample < chains + COUNT(chains); sample++) {
        CHECK_OK(tach_set_num_threads(1));
        for (size_t i = 0; i < COUNT(widths) * COUNT(sizes); i++)
            check_chain(sample, widths[i / COUNT(sizes)], sizes[i % COUNT(sizes)]);
        /* Threads share the columns of a few wide rows, and the rows of a long sequence. */
        CHECK_OK(tach_set_num_threads(3));
        check_chain(sample, 400, (size_t[]){1, 60});
        check_chain(sample, 130, (size_t[]){1, 520});
    }
}

int main(void) {
    for_each_kernel(test_chains);
    CHECK(tach_memory_in_use() == 0);
    return 0;
}
