/* Matrix products on elements T, shared out among tasks by a rule that looks only at the sizes. */
#include "blocks.h"

/* A thread's scratch memory holds its packed b, its sums, and the partial products of all tasks. */
#define SUMS_START (BLOCK_BYTES + 1024)
#define PARTIALS_START (SUMS_START + SUMS_BYTES + 1024)
#define SUMS_PER_TASK 4096

typedef struct {
    const Runtime *runtime;
    const Product *product;
    i64 batch, row_tasks, column_tasks, adding_tasks;
    T *partials;
} Plan;

static Share share_for(const Plan *plan, i64 task) {
    char *scratch = plan->runtime->scratch();
    return (Share){
        .a = plan->product->a.data, .b = plan->product->b.data, .task = task, .packed_b = (T *)scratch,
        .sums = (T *)(scratch + SUMS_START),
        .range = task ? plan->product->upcoming_count : 0,
    };
}

/* A task takes some matrices of the batch, or one cell of a grid over each. */
static void multiply_cell(void *context, i64 task) {
    const Plan *plan = context;
    const Product *p = plan->product;
    Share share = share_for(plan, task);
    const i64 grid = plan->row_tasks * plan->column_tasks, batch_tasks = p->tasks / grid, panels = panels_of(p->n);
    const i64 row_task = task % grid / plan->column_tasks, column_task = task % plan->column_tasks;
    const i64 grain = larger(p->grain, 1), runs = p->m / grain;
    const i64 row = cut(runs, plan->row_tasks, row_task) * grain, panel = cut(panels, plan->column_tasks, column_task);
    for (i64 item = cut(plan->batch, batch_tasks, task / grid); item < cut(plan->batch, batch_tasks, task / grid + 1); item++) {
        share.a = p->a.data, share.b = p->b.data, share.first_row = item * p->m;
        for (i64 axis = p->batch_rank - 1, rest = item; axis >= 0; rest /= p->batch[3 * axis--]) {
            share.a += rest % p->batch[3 * axis] * p->batch[3 * axis + 1];
            share.b += rest % p->batch[3 * axis] * p->batch[3 * axis + 2];
        }
        multiply_share(p, &share, row, cut(runs, plan->row_tasks, row_task + 1) * grain - row, panel,
                       cut(panels, plan->column_tasks, column_task + 1) - panel);
    }
}

INLINE i64 partial_stride(const Product *p) { return pieces_of(p->n, L) * L; }

/* Where the sum is much longer than the result is wide, tasks take parts of the sum, so that none reads what another does. */
static void multiply_part(void *context, i64 task) {
    const Plan *plan = context;
    Product part = *plan->product;
    Share share = share_for(plan, task);
    const i64 k = cut(part.k, part.tasks, task);
    share.first_k = k, share.a += NESTED ? 0 : k * part.a.column_stride, share.b += k * part.b.row_stride;
    part.k = cut(part.k, part.tasks, task + 1) - k;
    part.epilogue = 0, part.c_rows.rank = 0, part.operand_count = 0, part.c_stride = partial_stride(&part);
    part.c = plan->partials + task * part.m * part.c_stride;
    multiply_share(&part, &share, 0, part.m, 0, panels_of(part.n));
}

static void add_parts(void *context, i64 task) {
    const Plan *plan = context;
    const Product *p = plan->product;
    const i64 stride = partial_stride(p), end = cut(p->m, plan->adding_tasks, task + 1);
    for (i64 row = cut(p->m, plan->adding_tasks, task); row < end; row += MAX_ROWS) {
        const i64 rows = smaller(MAX_ROWS, end - row);
        T *sums = plan->partials + row * stride;
        for (const T *part = sums + p->m * stride; part < sums + p->tasks * p->m * stride; part += p->m * stride)
            for (i64 j = 0; j < rows * stride; j += L) {
                __builtin_prefetch(part + MAX_ROWS * stride + j);
                store(V, sums + j, load(V, sums + j, L) + load(V, part + j, L), L);
            }
        deliver(p, task, row, rows, 0, p->n, sums, stride);
    }
}

/* The grid whose largest cell is quickest, in half cycles for each k: its tiles, then fetching its b and its a. */
static void choose_grid(Plan *plan) {
    const Product *p = plan->product;
    for (i64 columns = 1, best = -1; columns <= p->tasks; columns++) {
        if (p->tasks % columns) continue;
        const i64 rows = pieces_of(p->m, p->tasks / columns);
        const i64 vectors = smaller(pieces_of(panels_of(p->n), columns) * MAX_VECTORS, pieces_of(p->n, L));
        const i64 cost = rows * vectors + 16 * vectors + rows / 2;
        if (best < 0 || cost < best) best = cost, plan->row_tasks = p->tasks / columns, plan->column_tasks = columns;
    }
}

EXPORT void multiply(const Runtime *runtime, const Product *p) {
    Plan plan = {runtime, p, 1, 1, 1};
    for (i64 axis = 0; axis < p->batch_rank; axis++) plan.batch *= p->batch[3 * axis];
    if (!p->m || !p->n || !plan.batch) return;
    if (p->tasks == 1 && !p->batch_rank) {
        Share share = share_for(&plan, 0);
        multiply_share(p, &share, 0, p->m, 0, panels_of(p->n));
    } else if (p->c_rows.rank) {
        plan.row_tasks = p->tasks;
        runtime->parallel(multiply_cell, &plan, p->tasks);
    } else if (!p->batch_rank && !p->b_is_packed && p->k >= 3 * p->tasks * larger(p->m, p->n)
               && PARTIALS_START + p->tasks * p->m * partial_stride(p) * sizeof(T) <= SCRATCH_BYTES) {
        plan.partials = (T *)((char *)runtime->scratch() + PARTIALS_START);
        plan.adding_tasks = larger(1, smaller(p->tasks, p->m * p->n / SUMS_PER_TASK));
        runtime->parallel(multiply_part, &plan, p->tasks);
        runtime->parallel(add_parts, &plan, plan.adding_tasks);
    } else {
        if (plan.batch % p->tasks && plan.batch < 4 * p->tasks) choose_grid(&plan);
        runtime->parallel(multiply_cell, &plan, p->tasks);
    }
}

static void pack_panels(void *context, i64 task) {
    const Product *p = context;
    const i64 panels = panels_of(p->n), end = cut(panels, p->tasks, task + 1);
    for (i64 first = cut(panels, p->tasks, task); first < end; first += MAX_BLOCK_PANELS) {
        Block block;
        describe_block(&block, p->n, first, smaller(first + MAX_BLOCK_PANELS, end));
        pack_block((T *)p->c + block.column[0] * p->k, &block, p->b.data, p->b.row_stride, p->b.column_stride, p->k);
    }
}

/* Write all of b to c, for later products to take as `b_is_packed`. */
EXPORT void pack(const Runtime *runtime, const Product *p) { runtime->parallel(pack_panels, (void *)p, p->tasks); }
