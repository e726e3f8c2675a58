/* What generated code and the runtime know of each other. No system header is included, to keep compiling quick. */
#pragma once

#define INLINE static inline __attribute__((always_inline, unused))
#define FUNCTION static __attribute__((unused))
#define UNROLL_FULLY _Pragma("GCC unroll 20")
#define LIBM(name) __builtin_##name
#define INFINITE __builtin_inf()
#define NOT_A_NUMBER __builtin_nan("")
#include "scalars.h"

#define EXPORT __attribute__((visibility("default")))
#define ALIGNMENT 64
#define SCRATCH_BYTES (4 << 20)

/* The part of a kernel's work that one call does. After a product, `tile` holds its elements for this part. */
typedef struct {
    i64 task, row_begin, row_end, column_begin, column_end;
    const void *tile;
    i64 tile_stride;
} Part;

typedef void Kernel(const Word *arguments, const Part *part);
typedef void Task(void *context, i64 task);

typedef struct {
    const void *data;
    i64 row_stride, column_stride;
} Matrix;

/* An index that runs over several axes. For each, `sizes` has its length and its stride. */
typedef struct {
    i64 rank;
    const i64 *sizes;
} Axes;

/* An array with the rows and columns of a product, which its epilogue reads or writes. */
typedef struct {
    const void *data;
    i64 row_stride, itemsize;
} Operand;

typedef struct {
    const void *data;
    i64 bytes;
} Range;

/* c = a @ b for each index of the batch. With an epilogue, tiles are handed to it instead of being stored. */
typedef struct {
    i64 m, n, k, tasks;
    Matrix a, b;
    i64 b_is_packed;
    i64 batch_rank;
    const i64 *batch; /* For each axis: its length, and the strides of a and of b. */
    void *c;
    i64 c_stride;
    Kernel *epilogue;
    const Word *arguments;
    /* Memory to fetch into the cache while the product is busy with arithmetic. */
    i64 operand_count, upcoming_count;
    const Operand *operands;
    const Range *upcoming;
    i64 backwards; /* A loop that alternates this finds the end of b still cached when all of it does not fit. */
    Axes a_rows, a_columns; /* If a is nested, as windows are. That takes the routine that was built for it. */
    /* If given, the product is added into these places of c. Only rows within one run of `grain` may overlap. */
    Axes c_rows, c_columns;
    i64 grain;
} Product;

/* Memory that only grows. */
typedef struct {
    char *base;
    i64 capacity;
} Arena;

typedef struct Frame Frame;

/* The runtime's services. Those that return an int or a pointer give 0 on failure, which they have recorded. */
typedef struct {
    void (*parallel)(Task *task, void *context, i64 tasks);
    void (*launch)(Kernel *kernel, const Word *arguments, i64 rows, i64 grain, i64 columns, i64 tasks);
    void *(*scratch)(void);
    void (*fail)(Frame *frame, i64 check, f64 value, f64 low, f64 high);
    int (*claim)(Frame *frame, Arena *arena, i64 slots, const f64 *bytes, char **addresses);
    void *(*output)(Frame *frame, i64 position, i64 rank, const i64 *shape);
    void (*detach)(Frame *frame); /* Let other Python threads run from here on. */
    int (*call_python)(Frame *frame, i64 call, i64 count, const Word *words);
    f64 (*clock)(void);
} Runtime;

typedef void Multiply(const Runtime *runtime, const Product *product);

/* One compiled function's view of a call. */
struct Frame {
    const Runtime *runtime;
    void **pointers; /* The inputs' data, then whatever Python bound: shared variables, constants and routines. */
    i64 *sizes;      /* The inputs' shapes, then the sizes that were measured. */
    Arena *arenas;
    i64 threads;
    volatile i64 failed;
};

/* Handing work to another thread costs about as much as this many simple operations on single elements. */
#define WORK_PER_TASK 65536

INLINE i64 tasks_for(f64 work, i64 pieces, i64 threads) {
    return work < 2 * WORK_PER_TASK ? 1 : larger(1, smaller(smaller(work / WORK_PER_TASK, pieces), threads));
}

/* Tasks take whole runs of `grain` rows or, if it is 0, ranges of columns. */
INLINE void launch(Frame *frame, Kernel *kernel, const Word *arguments, i64 rows, i64 grain, i64 columns, i64 tasks) {
    if (rows > 0 && tasks == 1)
        kernel(arguments, &(Part){.row_end = rows, .column_end = columns});
    else if (rows > 0)
        frame->runtime->launch(kernel, arguments, rows, grain, columns, tasks);
}

/* The step only calls kernels, and optimising thousands of calls in one function would take longer than linear time. */
#ifdef __clang__
#define STRAIGHT_LINE __attribute__((optnone))
#else
#define STRAIGHT_LINE __attribute__((optimize("O0")))
#endif
