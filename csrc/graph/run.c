#include "graph/run.h"

#include "core/clock.h"

typedef struct {
    const tach_stage_plan *stage;
    const tach_stage_memory *memory;
    tach_frame whole;
    /* The calling thread's, for the first `region_count` steps. */
    tach_kernel_region *regions;
    size_t region_count;
} stage_run;

/* The stage's best block, or what the memory has room for. */
static size_t block_for(const tach_stage_plan *stage, const tach_stage_memory *memory,
                        size_t items) {
    size_t block = tach_min(stage->block, items);
    if (block * stage->local_bytes > memory->locals.bytes)
        block = memory->locals.bytes / stage->local_bytes;
    const size_t scratch_bytes = memory->scratch.bytes - stage->fixed_scratch_bytes;
    if (block * stage->scratch_bytes > scratch_bytes) block = scratch_bytes / stage->scratch_bytes;
    return block;
}

static bool goes_on(const tach_frame *frame, size_t thread) {
    const tach_stop_check *check = frame->fault->stop_check;
    if (atomic_load_explicit(&frame->fault->is_set, memory_order_relaxed)) return false;
    if (!check || thread > 0 || !check->should_stop(check->context)) return true;
    tach_report_fault(frame, NULL, 0, 0);
    return false;
}

static void run_items(const stage_run *run, tach_frame *frame, size_t first, size_t end,
                      size_t thread) {
    const tach_stage_plan *stage = run->stage;
    const size_t region_count = thread == 0 ? run->region_count : 0;
    for (frame->first = first; frame->first < end; frame->first += frame->count) {
        frame->count = tach_min(frame->block, end - frame->first);
        for (size_t i = 0; i < stage->step_count; i++) {
            if (!goes_on(frame, thread)) return;
            if (i < region_count) tach_kernel_resume(&run->regions[i], stage->nodes[i].name);
            stage->steps[i].run(stage->steps[i].arguments, frame);
            if (i < region_count) tach_kernel_pause(&run->regions[i]);
        }
    }
}

static void run_shares(const void *argument, size_t first, size_t end, size_t thread) {
    const stage_run *run = argument;
    const size_t share = run->stage->share;
    tach_frame frame = run->whole;
    frame.locals = tach_lane(run->memory->locals, thread);
    frame.scratch.start = tach_lane(run->memory->scratch, thread);
    run_items(run, &frame, first * share, tach_min(end * share, frame.items), thread);
}

static tach_frame sharing_each_step(const stage_run *run, size_t threads) {
    tach_frame frame = run->whole;
    frame.threads = threads;
    frame.scratch.count = tach_min(threads, run->memory->scratch.count);
    return frame;
}

static void run_on_threads(const stage_run *run, size_t threads) {
    const size_t items = run->whole.items, lanes = tach_min(threads, run->memory->locals.count);
    if (tach_shares_items(run->stage, items, lanes)) {
        tach_parallel(lanes, tach_divide_up(items, run->stage->share), run_shares, run);
    } else {
        tach_frame frame = sharing_each_step(run, threads);
        run_items(run, &frame, 0, items, 0);
    }
}

/* Only the caller times its items, and it may have done few. The steps share the whole wait in the
 * proportions that it saw, or their FLOP/s would be too high. */
static void stretch_to(tach_kernel_region *regions, size_t count, uint64_t whole_ns) {
    uint64_t seen_ns = 0;
    for (size_t i = 0; i < count; i++) seen_ns += regions[i].elapsed_ns;
    for (size_t i = 0; seen_ns > 0 && i < count; i++) {
        const double share = (double)regions[i].elapsed_ns / (double)seen_ns;
        regions[i].elapsed_ns = (uint64_t)(share * (double)whole_ns);
    }
}

static void prepare_region(const stage_run *run, size_t step, tach_kernel_region *region) {
    const tach_cost *cost = &run->stage->costs[step];
    const size_t items = run->whole.items;
    tach_kernel_prepare(region, run->stage->nodes[step].name, items * cost->flops,
                        items * cost->bytes + cost->weight_bytes);
}

static void watch_one_item(const stage_run *run, size_t threads) {
    const tach_frame frame = sharing_each_step(run, threads);
    for (size_t i = 0; i < run->stage->step_count && goes_on(&frame, 0); i++) {
        tach_kernel_region region;
        prepare_region(run, i, &region);
        tach_kernel_resume(&region, run->stage->nodes[i].name);
        run->stage->steps[i].run(run->stage->steps[i].arguments, &frame);
        tach_kernel_pause(&region);
        tach_kernel_finish(&region);
    }
}

/* Each step is one call, whose time is the sum over the blocks. */
__attribute__((noinline)) static void watch_blocks(stage_run run, size_t threads) {
    tach_kernel_region regions[TACH_MAX_WATCHED_STEPS];
    const size_t count = tach_min(run.stage->step_count, TACH_MAX_WATCHED_STEPS);
    for (size_t i = 0; i < count; i++) prepare_region(&run, i, &regions[i]);
    run.regions = regions;
    run.region_count = count;
    const bool is_shared =
        threads > 1 && count > 0 && regions[0].path && count == run.stage->step_count;
    const uint64_t start_ns = is_shared ? tach_now_ns() : 0;
    run_on_threads(&run, threads);
    if (is_shared) stretch_to(regions, count, tach_ns_since(start_ns));
    for (size_t i = 0; i < count; i++) tach_kernel_finish(&regions[i]);
}

void tach_run_blocks(const tach_stage_plan *stage, size_t items, const tach_stage_memory *memory,
                     const tach_frame *first, size_t threads) {
    stage_run run = {stage, memory, *first, NULL, 0};
    run.whole.items = items;
    run.whole.block = block_for(stage, memory, items);
    if (!tach_kernels_are_watched()) {
        run_on_threads(&run, threads);
    } else if (items == 1) {
        watch_one_item(&run, threads);
    } else {
        watch_blocks(run, threads);
    }
}
