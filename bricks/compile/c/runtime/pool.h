/* The thread pool. What a task computes depends only on its number, never on the thread that runs it.
 *
 * Worker t is offered task t, which keeps a task's data in one core's cache from kernel to kernel. An offer that a
 * worker has not taken by the time the caller is free, because it sleeps or has lost its core, is taken back. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <time.h>

#include "bricks.h"

#define MAX_THREADS 256
#define SPINS_PER_YIELD 2048
#define SECONDS_AWAKE 0.002
#define HUGE_PAGE (2 << 20)

enum { IDLE, OFFERED, RUNNING, STOP };

typedef struct {
    _Alignas(128) atomic_int state;
    atomic_int asleep;
    Task *task;
    void *context;
    _Alignas(128) pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    void *scratch;
} Worker;

static Worker workers[MAX_THREADS];
static i64 started = 1; /* Number 0 is the caller. */
static pthread_mutex_t pool_in_use = PTHREAD_MUTEX_INITIALIZER;
static pthread_key_t scratch_key;

static f64 now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* Denormal numbers are many times slower, so they count as zero during a call. Returns the previous setting. */
#if defined(__x86_64__)
static u64 float_mode(void) { return __builtin_ia32_stmxcsr(); }
static void set_float_mode(u64 mode) { __builtin_ia32_ldmxcsr(mode); }
#define FLUSH_DENORMALS 0x8040
#define relax() __builtin_ia32_pause()
#elif defined(__aarch64__)
static u64 float_mode(void) { u64 mode; __asm__ volatile("mrs %0, fpcr" : "=r"(mode)); return mode; }
static void set_float_mode(u64 mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#define FLUSH_DENORMALS (1 << 24)
#define relax() __asm__ volatile("yield")
#else
static u64 float_mode(void) { return 0; }
static void set_float_mode(u64 mode) {}
#define FLUSH_DENORMALS 0
#define relax()
#endif

/* Zeroed pages that cost nothing until they are touched. `bytes` is a whole number of pages. */
static void *map_memory(i64 bytes) {
    i64 slack = bytes >= HUGE_PAGE ? HUGE_PAGE : 0;
    char *memory = mmap(0, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return 0;
    if (!slack) return memory;
    i64 before = -POINTER(memory) & (HUGE_PAGE - 1);
    if (before) munmap(memory, before);
    munmap(memory + before + bytes, slack - before);
#ifdef MADV_HUGEPAGE
    madvise(memory + before, bytes, MADV_HUGEPAGE);
#endif
    return memory + before;
}

static void release_scratch(void *scratch) { munmap(scratch, SCRATCH_BYTES); }

/* This thread's working memory for products, or null if there is none to be had. */
static void *thread_scratch(void) {
    void *scratch = pthread_getspecific(scratch_key);
    if (!scratch) pthread_setspecific(scratch_key, scratch = map_memory(SCRATCH_BYTES));
    return scratch;
}

static void await_offer(Worker *worker) {
    f64 deadline = 0;
    for (u64 spins = 1; atomic_load_explicit(&worker->state, memory_order_acquire) == IDLE; spins++) {
        relax();
        if (spins % SPINS_PER_YIELD) continue;
        sched_yield();
        if (!deadline) deadline = now() + SECONDS_AWAKE;
        if (now() < deadline) continue;
        pthread_mutex_lock(&worker->mutex);
        worker->asleep = 1;
        if (worker->state == IDLE) pthread_cond_wait(&worker->wake, &worker->mutex);
        worker->asleep = 0;
        pthread_mutex_unlock(&worker->mutex);
        deadline = 0;
    }
}

static int change_state(Worker *worker, int from, int to) {
    return atomic_compare_exchange_strong(&worker->state, &from, to);
}

static void *work(void *argument) {
    Worker *worker = argument;
    pthread_setspecific(scratch_key, worker->scratch);
    set_float_mode(float_mode() | FLUSH_DENORMALS);
    for (await_offer(worker); worker->state != STOP; await_offer(worker)) {
        if (!change_state(worker, OFFERED, RUNNING)) continue;
        worker->task(worker->context, worker - workers);
        atomic_store_explicit(&worker->state, IDLE, memory_order_release);
    }
    return 0;
}

static void offer(Worker *worker, int state) {
    worker->state = state;
    if (!worker->asleep) return;
    pthread_mutex_lock(&worker->mutex);
    pthread_cond_signal(&worker->wake);
    pthread_mutex_unlock(&worker->mutex);
}

/* Signals stay with Python's threads. If a thread cannot be started, the caller runs its tasks. */
static void start_workers(i64 count) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (; started < count; started++) {
        Worker *worker = &workers[started];
        *worker = (Worker){.mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
        if (!(worker->scratch = map_memory(SCRATCH_BYTES))) break;
        if (pthread_create(&worker->thread, 0, work, worker)) {
            release_scratch(worker->scratch);
            break;
        }
    }
    pthread_sigmask(SIG_SETMASK, &previous, 0);
}

static void parallel(Task *task, void *context, i64 tasks) {
    if (tasks == 1 || pthread_mutex_trylock(&pool_in_use)) {
        for (i64 t = 0; t < tasks; t++) task(context, t);
        return;
    }
    if (started < tasks) start_workers(tasks);
    i64 offered = smaller(started, tasks);
    for (i64 t = 1; t < offered; t++) {
        workers[t].task = task;
        workers[t].context = context;
        offer(&workers[t], OFFERED);
    }
    task(context, 0);
    for (i64 t = 1; t < tasks; t++)
        if (t >= offered || (workers[t].state == OFFERED && change_state(&workers[t], OFFERED, IDLE))) task(context, t);
    for (i64 t = 1; t < offered; t++)
        for (u64 spins = 1; atomic_load_explicit(&workers[t].state, memory_order_acquire) != IDLE; spins++) {
            relax();
            if (spins % SPINS_PER_YIELD == 0) sched_yield();
        }
    pthread_mutex_unlock(&pool_in_use);
}

/* A process forks with no workers, and parent and child each start new ones when they need them. */
static void stop_workers(void) {
    pthread_mutex_lock(&pool_in_use);
    for (; started > 1; started--) {
        offer(&workers[started - 1], STOP);
        pthread_join(workers[started - 1].thread, 0);
    }
}

static void reopen_pool(void) { pthread_mutex_unlock(&pool_in_use); }

typedef struct {
    Kernel *kernel;
    const Word *arguments;
    i64 rows, grain, columns, tasks;
} Launch;

static void run_part(void *context, i64 task) {
    const Launch *launch = context;
    Part part = {.task = task, .row_end = launch->rows, .column_end = launch->columns};
    if (launch->grain) {
        i64 runs = launch->rows / launch->grain;
        part.row_begin = runs * task / launch->tasks * launch->grain;
        part.row_end = runs * (task + 1) / launch->tasks * launch->grain;
    } else {
        i64 lines = (launch->columns + 15) / 16;
        part.column_begin = lines * task / launch->tasks * 16;
        part.column_end = smaller(lines * (task + 1) / launch->tasks * 16, launch->columns);
    }
    launch->kernel(launch->arguments, &part);
}

static void launch_tasks(Kernel *kernel, const Word *arguments, i64 rows, i64 grain, i64 columns, i64 tasks) {
    parallel(run_part, &(Launch){kernel, arguments, rows, grain, columns, tasks}, tasks);
}
