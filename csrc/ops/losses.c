/* The losses, each with its gradient from the same pass. */
#include <inttypes.h>
#include <math.h>

#include "core/allocator.h"
#include "core/pool.h"
#include "ops/arguments.h"
#include "profiler/kernel_region.h"

/* Each block of rows has its own sum, so threads change no result. */
#define BLOCK_ROWS ((size_t)32)

typedef struct {
    const tach_kernels *kernels;
    size_t rows;
    size_t classes;
    const float *logits;
    const int64_t *labels;
    const float *probabilities;
    float *grad;
    float *scratch; /* a block for each thread, where there is no grad to hold the softmax */
    double *block_losses;
} entropy_job;

/* Returns one row's loss, and overwrites its `softmax` with its gradient, not yet divided by the
 * row count. */
static double finish_row(const entropy_job *job, size_t row, tach_softmax_sums sums,
                         float *softmax) {
    const float *logits = job->logits + row * job->classes;
    const double log_total = logf(sums.total);
    if (job->labels) {
        softmax[job->labels[row]] -= 1.0f;
        return log_total + ((double)sums.peak - logits[job->labels[row]]);
    }
    const float *wanted = job->probabilities + row * job->classes;
    const float weight = job->kernels->elementwise->reduce_run(TACH_SUM, wanted, job->classes);
    double loss = 0;
    for (size_t c = 0; c < job->classes; c++) {
        /* A class with zero probability adds nothing, even if its logit is minus infinity. */
        if (wanted[c] != 0) loss += wanted[c] * (log_total + ((double)sums.peak - logits[c]));
        softmax[c] = softmax[c] * weight - wanted[c];
    }
    return loss;
}

static void entropy_blocks(const void *argument, size_t first, size_t end, size_t thread) {
    const entropy_job *job = argument;
    const tach_elementwise_kernels *kernels = job->kernels->elementwise;
    const size_t classes = job->classes;
    const float share = 1.0f / (float)job->rows;
    for (size_t block = first; block < end; block++) {
        const size_t start = block * BLOCK_ROWS, rows = tach_min(BLOCK_ROWS, job->rows - start);
        float *values =
            job->grad ? job->grad + start * classes : job->scratch + thread * BLOCK_ROWS * classes;
        tach_softmax_sums sums[BLOCK_ROWS];
        kernels->softmax(job->logits + start * classes, values, rows, classes, classes, sums);
        double loss = 0;
        for (size_t r = 0; r < rows; r++)
            loss += finish_row(job, start + r, sums[r], values + r * classes);
        job->block_losses[block] = loss;
        if (job->grad)
            kernels->binary(TACH_MULTIPLY, (tach_run){values, 1}, (tach_run){&share, 0}, values,
                            rows * classes);
    }
}

static tach_status mean_entropy(entropy_job job, double *loss) {
    const size_t blocks = tach_divide_up(job.rows, BLOCK_ROWS);
    const size_t threads = tach_threads_for(2 * job.rows * job.classes * TACH_WORK_PER_VALUE);
    double few_losses[64];
    const bool is_few = blocks <= sizeof few_losses / sizeof(double);
    job.block_losses = is_few ? few_losses : tach_allocate_result(blocks, sizeof(double));
    if (!job.grad)
        job.scratch = tach_allocate_result(threads * BLOCK_ROWS * job.classes, sizeof(float));
    const bool has_memory = job.block_losses && (job.grad || job.scratch);
    if (has_memory) {
        tach_parallel(threads, blocks, entropy_blocks, &job);
        double total = 0;
        for (size_t block = 0; block < blocks; block++) total += job.block_losses[block];
        *loss = total / (double)job.rows;
    }
    tach_release(job.scratch);
    if (!is_few) tach_release(job.block_losses);
    return has_memory ? TACH_OK : TACH_OUT_OF_MEMORY;
}

tach_status tach_cross_entropy(const tach_tensor *logits, const int64_t *labels,
                               const tach_tensor *probabilities, double *loss, tach_tensor *grad) {
    TACH_TRY(tach_cross_entropy_arguments(__func__, logits, labels, probabilities, loss, grad));
    entropy_job job = {
        .rows = logits->shape[0],
        .classes = logits->shape[1],
        .logits = logits->values,
        .labels = labels,
        .probabilities = probabilities ? probabilities->values : NULL,
        .grad = grad ? grad->values : NULL,
    };
    const int64_t *stray = labels ? tach_first_outside(labels, job.rows, job.classes) : NULL;
    TACH_REQUIRE(!stray, "labels[%td] is %" PRId64 ", but there are %zu classes", stray - labels,
                 *stray, job.classes);
    TACH_TRY(tach_active_kernels(&job.kernels));
    TACH_KERNEL_REGION("cross_entropy", 4 * logits->size, 2 * logits->size * sizeof(float));
    return mean_entropy(job, loss);
}

tach_status tach_squared_error(const tach_tensor *outputs, const tach_tensor *targets, double *loss,
                               tach_tensor *grad) {
    TACH_TRY(tach_squared_error_arguments(__func__, outputs, targets, loss, grad));
    const tach_kernels *kernels = NULL;
    TACH_TRY(tach_active_kernels(&kernels));
    const size_t size = outputs->size;
    TACH_KERNEL_REGION("squared_error", 3 * size, 3 * size * sizeof(float));
    *loss = kernels->elementwise->squared_error(outputs->values, targets->values, size,
                                                2.0f / (float)size, grad ? grad->values : NULL) /
            (double)size;
    return TACH_OK;
}
