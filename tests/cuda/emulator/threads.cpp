/* Runs a grid one block at a time. A thread runs until it must wait for others, and then the next one does. */
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { MAX_THREADS = 1024, STACK_BYTES = 256 << 10, SHARED_BYTES = 48 << 10 };
enum { FINE, DEADLOCK, BAD_MASK, PAST_SHARED_MEMORY, RACE };
enum State { READY, AT_BLOCK, AT_WARP, DONE };

struct Index { unsigned x; };
struct Fibre { jmp_buf context; State state; unsigned mask, warp_barriers; long long offered; };

extern "C" {
Index threadIdx, blockIdx, gridDim;
char *dynamic_shared;
size_t watched_from, watched_to;
}

static Fibre fibres[MAX_THREADS];
static jmp_buf scheduler;
static unsigned made, at_block, block_barriers;
static int vote, tally, fault;
static void (*body)(void **);
static void **parameters;

#include "races.h"

static void pause_as(State state) {
    fibres[threadIdx.x].state = state;
    if (!_setjmp(fibres[threadIdx.x].context)) _longjmp(scheduler, 1);
}

static void live() {
    for (;;) {
        pause_as(DONE);
        body(parameters);
    }
}

static void make_fibres(unsigned count) {
    for (; made < count; made++) {
        static ucontext_t context;
        getcontext(&context);
        context.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
        makecontext(&context, live, 0);
        threadIdx.x = made;
        if (!_setjmp(scheduler)) setcontext(&context);
    }
}

extern "C" int __syncthreads_or(int predicate) {
    vote |= predicate != 0;
    at_block++;
    pause_as(AT_BLOCK);
    return tally;
}

/* The last of the mask's lanes to arrive lets them all go on. It takes its turn like the others. */
extern "C" void __syncwarp(unsigned mask) {
    Fibre *warp = fibres + threadIdx.x / 32 * 32, *self = fibres + threadIdx.x;
    if (!(mask >> threadIdx.x % 32 & 1)) fault = BAD_MASK;
    self->mask = mask, self->state = AT_WARP, self->warp_barriers++;
    bool all = true;
    for (int lane = 0; all && lane < 32; lane++) all = !(mask >> lane & 1) || (warp[lane].state == AT_WARP && warp[lane].mask == mask);
    for (int lane = 0; all && lane < 32; lane++) if (mask >> lane & 1) warp[lane].state = READY;
    pause_as(self->state);
}

extern "C" long long exchange(unsigned mask, long long value, unsigned source) {
    if (!(mask >> source & 1)) fault = BAD_MASK;
    fibres[threadIdx.x].offered = value;
    __syncwarp(mask);
    value = fibres[threadIdx.x / 32 * 32 + source].offered;
    __syncwarp(mask);
    return value;
}

/* A warp goes as far as it can before the next starts. Every thread of the block must reach each of its barriers. */
static void run_block(unsigned threads, int backwards) {
    static unsigned warp, turn, progress;
    for (unsigned t = 0; t < threads; t++) fibres[t].state = READY, fibres[t].warp_barriers = 0;
    for (;;) {
        at_block = vote = 0;
        for (warp = 0; warp < threads; warp += 32)
            do {
                for (progress = 0, turn = warp; turn < warp + 32 && turn < threads; turn++) {
                    threadIdx.x = backwards ? threads - 1 - turn : turn;
                    if (fibres[threadIdx.x].state != READY) continue;
                    progress = 1;
                    if (!_setjmp(scheduler)) _longjmp(fibres[threadIdx.x].context, 1);
                }
            } while (progress);
        if (at_block < threads) break;
        tally = vote, block_barriers++;
        for (unsigned t = 0; t < threads; t++) fibres[t].state = READY, fibres[t].warp_barriers = 0;
    }
    for (unsigned t = 0; t < threads; t++) if (fibres[t].state != DONE) fault = DEADLOCK, made = 0;
}

extern "C" int run_grid(void (*thread)(void **), void **values, unsigned blocks, unsigned threads, int shared_bytes, int backwards) {
    alignas(16) static char shared[SHARED_BYTES + 1024];
    make_fibres(threads);
    if (!histories.empty()) histories = {};
    body = thread, parameters = values, fault = FINE, gridDim.x = blocks, dynamic_shared = shared;
    for (unsigned block = 0; block < blocks && !fault; block++) {
        memset(shared, 0xff, shared_bytes + 1024);
        blockIdx.x = backwards ? blocks - 1 - block : block;
        run_block(threads, backwards);
        for (int i = shared_bytes; i < shared_bytes + 1024; i++) if (shared[i] != (char)0xff) fault = PAST_SHARED_MEMORY;
    }
    return fault;
}
