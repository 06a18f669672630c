/* A session's state: how it advances, and how it is reset, read and set. */
#include <fenv.h>
#include <math.h>
#include <stdint.h>

#include "sample_graphs.h"

enum { WIDTH = 19, BATCH = 2, VALUES = BATCH * WIDTH };
static const size_t both_streams[] = {BATCH, 1}, one_stream[] = {1, 1};

typedef struct {
    float values[VALUES];
} frame;

static frame all(float value) {
    frame made;
    for (size_t i = 0; i < VALUES; i++) made.values[i] = value;
    return made;
}

static bool is_all(const float *values, size_t count, float wanted) {
    for (size_t i = 0; i < count; i++) {
        if (values[i] != wanted) return false;
    }
    return true;
}

/* state = state / 2 + x. An index above 1 fails the call, after the new state has been written. */
static tach_status step(tach_session *session, const size_t *sizes, frame x, int64_t index,
                        frame *y) {
    const float factor = 0.5f;
    return tach_session_run(session, sizes, (const void *[]){x.values, &factor, &index},
                            (void *[]){y->values});
}

static frame state_of(tach_session *session) {
    frame state = all(-1);
    CHECK_OK(tach_session_get_state(session, NULL, (void *[]){state.values}));
    return state;
}

static void test_reset_get_and_set(tach_session *session) {
    frame y;
    CHECK(is_all(state_of(session).values, VALUES, 0));
    const float sums[] = {8, 12, 14};
    for (size_t i = 0; i < COUNT(sums); i++) {
        CHECK_OK(step(session, NULL, all(8), 0, &y));
        CHECK(is_all(y.values, VALUES, sums[i]) &&
              is_all(state_of(session).values, VALUES, sums[i]));
    }
    const frame given = all(100);
    CHECK_OK(tach_session_set_state(session, NULL, (const void *[]){given.values}));
    CHECK_OK(step(session, NULL, all(8), 0, &y));
    CHECK(is_all(y.values, VALUES, 58));
    tach_session_reset(session);
    CHECK(is_all(state_of(session).values, VALUES, 0));
}

static void test_a_failed_call_leaves_the_state(tach_session *session) {
    frame y;
    const float before[] = {0, 8, 12};
    for (size_t i = 0; i < COUNT(before); i++) {
        CHECK_FAILS(step(session, NULL, all(1000), 2, &y), TACH_INVALID_ARGUMENT,
                    "node 'pick' got the index 2");
        CHECK(is_all(state_of(session).values, VALUES, before[i]));
        CHECK_OK(step(session, NULL, all(8), 0, &y));
    }
    CHECK_FAILS(step(session, one_stream, all(8), 0, &y), TACH_INVALID_ARGUMENT, "reset it first");
    CHECK_FAILS(tach_session_get_state(session, one_stream, (void *[]){y.values}),
                TACH_INVALID_ARGUMENT, "reset it first");
    CHECK(is_all(state_of(session).values, VALUES, 14));
    tach_session_reset(session);
    CHECK_OK(step(session, one_stream, all(8), 0, &y));
    CHECK(is_all(y.values, WIDTH, 8));
}

static void test_a_nan_stays_in_its_stream(tach_session *session) {
    frame x = all(8), y;
    x.values[0] = NAN;
    CHECK_OK(step(session, NULL, x, 0, &y));
    CHECK_OK(step(session, NULL, all(8), 0, &y));
    CHECK(isnan(y.values[0]) && is_all(y.values + WIDTH, WIDTH, 12));
    tach_session_reset(session);
    for (int i = 0; i < 2; i++) CHECK_OK(step(session, NULL, all(8), 0, &y));
    CHECK(is_all(y.values, VALUES, 12));
}

/* Halving 1 gives the least normal number at step 126. */
static void test_decay_skips_the_subnormals(tach_session *session) {
    frame y;
    for (int i = 0; i <= 130; i++) {
        CHECK_OK(step(session, NULL, all(i == 0 ? 1 : 0), 0, &y));
        CHECK(is_all(state_of(session).values, VALUES, i <= 126 ? ldexpf(1, -i) : 0));
    }
}

static void test_the_callers_floating_point_mode_stays(tach_session *session) {
    frame y;
    CHECK(fesetround(FE_UPWARD) == 0);
    for (int64_t index = 0; index <= 2; index += 2) {
        CHECK((step(session, NULL, all(1), index, &y) == TACH_OK) == (index == 0));
        volatile float tiny = 0x1p-140f;
        CHECK(tiny * 0.5f == 0x1p-141f && tiny > 0 && 1.0f + tiny > 1.0f);
    }
    CHECK(fesetround(FE_TONEAREST) == 0);
}

static void test_plain_state(tach_precision precision) {
    static void (*const tests[])(tach_session *) = {
        test_reset_get_and_set, test_a_failed_call_leaves_the_state, test_a_nan_stays_in_its_stream,
        test_decay_skips_the_subnormals, test_the_callers_floating_point_mode_stays};
    tach_graph *graph = sample_graph(DECAY_SAMPLE, WIDTH, precision);
    for (size_t i = 0; i < COUNT(tests); i++) {
        tach_session *session = NULL;
        CHECK_OK(tach_session_create(graph, both_streams, &session));
        tests[i](session);
        tach_session_free(session);
    }
    tach_graph_free(graph);
}

/* A row of NaN through the kernels of an LSTM spoils no other sequence, at any precision. */
static void test_a_nan_stays_in_its_sequence(tach_precision precision) {
    enum { SEQUENCES = 7, STEPS = 3, ROW = STEPS * WIDTH };
    static float gates[SEQUENCES][4 * ROW], start[SEQUENCES][WIDTH], y[SEQUENCES][ROW],
        h[SEQUENCES][WIDTH], c[SEQUENCES][WIDTH];
    tach_graph *graph = sample_graph(LSTM_SAMPLE, WIDTH, precision);
    tach_session *session = NULL;
    CHECK_OK(tach_session_create(graph, (size_t[]){SEQUENCES, STEPS}, &session));
    gates[2][0] = NAN;
    CHECK_OK(tach_session_run(session, NULL, (const void *[]){gates, start}, (void *[]){y, h, c}));
    for (size_t s = 0; s < SEQUENCES; s++) {
        for (size_t i = 0; i < WIDTH; i++) CHECK((isnan(h[s][i]) != 0) == (s == 2));
    }
    tach_session_free(session);
    tach_graph_free(graph);
}

/* Calls of every length make the window slide, swap its halves and move back, in any order. */
static void test_delay_line(size_t delay, size_t longest) {
    enum { ROOM = 64 };
    tach_graph *graph = sample_graph(DELAY_SAMPLE, delay, TACH_FLOAT32);
    tach_session *session = NULL;
    CHECK_OK(tach_session_create(graph, (size_t[]){1, longest}, &session));
    uint32_t seed = 1;
    for (size_t call = 0, sent = 0; call < 1000; call++) {
        seed = seed * 1664525U + 1013904223U;
        const size_t sizes[] = {1, (seed >> 16) % (longest + 1)};
        float x[ROOM], y[ROOM], line[ROOM];
        for (size_t i = 0; i < sizes[1]; i++) x[i] = (float)(sent + i + 1);
        CHECK_OK(tach_session_run(session, sizes, (const void *[]){x}, (void *[]){y}));
        for (size_t i = 0; i < sizes[1]; i++) CHECK(y[i] == fmaxf(0, x[i] - (float)delay));
        sent += sizes[1];
        if (call % 7 != 0) continue;
        CHECK_OK(tach_session_get_state(session, NULL, (void *[]){line}));
        for (size_t i = 0; i < delay; i++)
            CHECK(line[i] == fmaxf(0, (float)(sent + i + 1) - (float)delay));
        if (call % 5 == 0) CHECK_OK(tach_session_set_state(session, sizes, (const void *[]){line}));
    }
    tach_session_free(session);
    tach_graph_free(graph);
}

/* The two shapes have as many values as each other. */
static void test_a_state_keeps_its_shape(void) {
    static const char sample[] =
        SAMPLE("['input','float32',[1]],['state','float32',[2,B,N]]", "['x',0]", "",
               "['s','new_s',1,0,[1,0,[B,N],[N,1]],P]",
               "['copy','n',[[0,0,[B,N],[0,0]]],[[1,P,[B,N],[N,1]]],[],[]]");
    const float x = 1;
    tach_graph *graph = NULL;
    tach_session *session = NULL;
    CHECK_OK(load_sample(sample, 1, TACH_FLOAT32, &graph));
    CHECK_OK(tach_session_create(graph, (size_t[]){3, 3}, &session));
    CHECK_OK(tach_session_run(session, (size_t[]){2, 3}, (const void *[]){&x}, NULL));
    for (int attempt = 0; attempt < 2; attempt++) {
        CHECK_FAILS(tach_session_run(session, (size_t[]){3, 2}, (const void *[]){&x}, NULL),
                    TACH_INVALID_ARGUMENT, "reset it first");
    }
    CHECK_OK(tach_session_run(session, (size_t[]){2, 3}, (const void *[]){&x}, NULL));
    tach_session_free(session);
    tach_graph_free(graph);
}

int main(void) {
    for_each_kernel(test_plain_state);
    for_each_kernel(test_a_nan_stays_in_its_sequence);
    static const size_t lengths[] = {1, 4, 7, 40};
    for (size_t i = 0; i < COUNT(lengths) * COUNT(lengths); i++)
        test_delay_line(lengths[i % COUNT(lengths)], lengths[i / COUNT(lengths)]);
    test_a_state_keeps_its_shape();
    CHECK(tach_memory_in_use() == 0);
    return 0;
}
