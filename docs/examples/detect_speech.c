/* Prints where a WAV file holds speech, with Silero VAD. See docs/voice-detection.md. */
#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensortach/tensortach.h>

/* The model takes a frame of 32 ms, after the last samples of the frame before it. */
enum { RATE = 16000, FRAME = 512, CONTEXT = 64 };
/* A segment starts at a probability of STARTS. It ends where the probability falls below ENDS,
 * unless it is back at STARTS within PAUSE samples. */
static const float STARTS = 0.5f, ENDS = 0.35f;
enum { PAUSE = RATE / 10 };

static _Noreturn void fail(const char *path, const char *cause) {
    fprintf(stderr, "%s: %s\n", path, cause);
    exit(1);
}

static void check(tach_status status) {
    if (status != TACH_OK) fail("tensortach", tach_last_error());
}

static uint32_t little_endian(const unsigned char *bytes, size_t count) {
    uint32_t value = 0;
    while (count-- > 0) value = value << 8 | bytes[count];
    return value;
}

static void check_format(const char *path, const unsigned char *format) {
    enum { PCM = 1, EXTENSIBLE = 0xfffe };
    const unsigned tag = little_endian(format, 2), channels = little_endian(format + 2, 2);
    const unsigned rate = little_endian(format + 4, 4), bits = little_endian(format + 14, 2);
    const bool is_pcm = (tag == EXTENSIBLE ? little_endian(format + 24, 2) : tag) == PCM;
    if (is_pcm && bits == 16 && channels == 1 && rate == RATE) return;
    fprintf(stderr,
            "%s: it is %u-bit %s at %u Hz with %u channel(s),\n"
            "but the model takes 16-bit PCM at 16000 Hz with 1 channel. To convert it:\n"
            "  sox in.wav -e signed -b 16 -r 16000 -c 1 out.wav\n",
            path, bits, is_pcm ? "PCM" : "float or compressed audio", rate, channels);
    exit(1);
}

/* Reads up to the first sample, and gives the most samples that follow. */
static size_t read_header(const char *path, FILE *file) {
    unsigned char header[12], format[26] = {0};
    if (fread(header, 1, 12, file) != 12 || memcmp(header, "RIFF", 4) != 0 ||
        memcmp(header + 8, "WAVE", 4) != 0)
        fail(path, "it is not a WAV file");
    for (bool has_format = false; fread(header, 1, 8, file) == 8;) {
        const size_t size = little_endian(header + 4, 4);
        if (memcmp(header, "data", 4) == 0) {
            if (!has_format) fail(path, "its samples come before their format");
            check_format(path, format);
            /* A recorder that cannot seek leaves this size at 0, or far too large. */
            return size == 0 ? SIZE_MAX : size / 2;
        }
        const bool is_format = memcmp(header, "fmt ", 4) == 0;
        has_format |= is_format;
        /* A chunk is padded to an even size. */
        for (size_t i = 0; i < size + size % 2; i++) {
            const int byte = getc(file);
            if (byte == EOF) fail(path, "it ends before its samples");
            if (is_format && i < sizeof format) format[i] = (unsigned char)byte;
        }
    }
    fail(path, "it ends before its samples");
}

/* Moves the window on by a frame, which is filled up with zeros. Gives the samples read. */
static size_t read_frame(FILE *file, size_t most, float *window) {
    unsigned char bytes[FRAME][2];
    const size_t count = fread(bytes, 2, most < FRAME ? most : FRAME, file);
    memmove(window, window + FRAME, CONTEXT * sizeof *window);
    for (size_t i = 0; i < FRAME; i++)
        window[CONTEXT + i] = i < count ? (float)(int16_t)little_endian(bytes[i], 2) / 32768 : 0;
    return count;
}

static tach_graph *load_model(const char *path) {
    tach_graph *graph = NULL;
    tach_port in, out;
    check(tach_graph_load(path, TACH_FLOAT32, &graph));
    check(tach_graph_port(graph, TACH_INPUT, 0, NULL, &in));
    check(tach_graph_port(graph, TACH_OUTPUT, 0, NULL, &out));
    if (tach_graph_port_count(graph, TACH_INPUT) + tach_graph_port_count(graph, TACH_OUTPUT) > 2 ||
        in.bytes != (CONTEXT + FRAME) * sizeof(float) || out.bytes != sizeof(float))
        fail(path, "convert with --constant sr=16000 --state stateN=state --shape input=1x576");
    return graph;
}

static void print_segment(size_t start, size_t end) {
    printf("%.3f %.3f\n", (double)start / (double)RATE, (double)end / (double)RATE);
}

int main(int argc, char **argv) {
    if (argc != 3) fail("usage", "detect_speech MODEL.safetensors SOUND.wav");
    tach_graph *graph = load_model(argv[1]);
    tach_session *session = NULL; /* It carries the model's state from frame to frame. */
    check(tach_session_create(graph, NULL, &session));
    FILE *file = fopen(argv[2], "rb");
    if (!file) fail(argv[2], strerror(errno));
    const size_t total = read_header(argv[2], file);

    float window[CONTEXT + FRAME] = {0}, probability = 0;
    bool is_speech = false, is_pause = false;
    size_t at = 0, start = 0, end = 0;
    for (size_t count = 0; (count = read_frame(file, total - at, window)) > 0; at += count) {
        check(tach_session_run(session, NULL, (const void *[]){window}, (void *[]){&probability}));
        if (probability >= STARTS) {
            start = is_speech ? start : at;
            is_speech = true;
            is_pause = false;
        } else if (is_speech && probability < ENDS) {
            end = is_pause ? end : at;
            is_speech = is_pause = at - end < PAUSE;
            if (!is_speech) print_segment(start, end);
        }
    }
    if (ferror(file)) fail(argv[2], strerror(errno));
    if (is_speech) print_segment(start, at);
    fclose(file);
    tach_session_free(session);
    tach_graph_free(graph);
    return 0;
}
