/* Matrix products on elements T: sharing them out, blocking them for the cache, and handing tiles to an epilogue.
 *
 * The columns are cut into panels of a few vectors, and the rows into strips of a few rows. A block of panels stays in
 * the second-level cache while strips pass by it. Each element is summed in the order of k, however the work is cut. */
#include "tiles.h"

#define BLOCK_BYTES (384 << 10)
#define SUMS_BYTES (512 << 10)
#define MAX_DEPTH 1024
#define MAX_BLOCK_PANELS 16
#define PACKED_STRIPS 8

/* `count` nearly equal pieces of `total`, the larger ones last. */
INLINE i64 cut(i64 total, i64 count, i64 piece) { return count == 1 ? total * piece : total * piece / count; }
INLINE i64 pieces_of(i64 total, i64 size) { return (total + size - 1) / size; }

typedef struct {
    const Runtime *runtime;
    const Product *product;
    i64 batch, vectors, panels, row_tasks, column_tasks;
} Plan;

/* Some neighbouring panels: where each starts, in columns, and how many vectors it has. */
typedef struct {
    i64 count, column[MAX_BLOCK_PANELS + 1], vectors[MAX_BLOCK_PANELS];
} Block;

static Block block_of(const Plan *plan, i64 first, i64 end) {
    Block block;
    block.count = end - first;
    for (i64 p = 0, vector = cut(plan->vectors, plan->panels, first); p < block.count; vector += block.vectors[p++]) {
        block.column[p] = vector * L;
        block.vectors[p] = cut(plan->vectors, plan->panels, first + p + 1) - vector;
        block.column[p + 1] = smaller((vector + block.vectors[p]) * L, plan->product->n);
    }
    return block;
}

/* Panel p goes to `packed` plus its first column times `depth`, as rows of whole vectors. */
static void pack_block(T *packed, const Block *block, const T *b, i64 b_row, i64 b_column, i64 depth) {
    const i64 end = block->column[block->count], width = smaller(L, end);
    /* Rows that lie along memory are read a few at a time, so that each is read straight through. */
    const i64 rows = b_column == 1 ? 8 : depth;
    for (i64 k = 0; k < depth; k += rows)
        for (i64 p = 0; p < block->count; p++)
            for (i64 v = 0, panel_row = block->vectors[p] * L; v < block->vectors[p]; v++) {
                T *panel = packed + (block->column[p] - block->column[0]) * depth + k * panel_row + v * L;
                const T *source = b + k * b_row + smaller(block->column[p] + v * L, end - width) * b_column;
                pack_vector(panel, panel_row, source, b_row, b_column, smaller(rows, depth - k), width);
            }
}

/* Copy strips of a transposed a, so that each becomes `depth` runs of MAX_ROWS elements. */
static void pack_strips(T *packed, const T *a, i64 a_column, i64 depth, const i64 *row, i64 strips, i64 rows_left) {
    for (i64 k = 0; k < depth; k++, a += a_column) {
        for (i64 line = row[0]; line < row[strips] + L; line += ALIGNMENT / sizeof(T)) __builtin_prefetch(a + 12 * a_column + line);
        for (i64 s = 0; s < strips; s++) {
            T *to = packed + (s * depth + k) * MAX_ROWS;
            if (row[s] + MAX_ROWS <= rows_left) __builtin_memcpy(to, a + row[s], MAX_ROWS * sizeof(T));
            else for (i64 i = 0; i < row[s + 1] - row[s]; i++) to[i] = a[row[s] + i];
        }
    }
}

/* One task's share of one matrix of the batch. */
typedef struct {
    const T *a, *b;
    i64 task, first_row; /* The place of the matrix among the rows of the whole batch. */
    T *packed_b, *packed_a, *sums;
} Share;

static void deliver(const Product *p, const Share *share, i64 row, i64 rows, i64 column, i64 end, const T *tile, i64 stride) {
    row += share->first_row;
    if (p->epilogue)
        p->epilogue(p->arguments, &(Part){share->task, row, row + rows, column, end, tile, stride});
    else
        for (i64 i = 0; i < rows; i++)
            for (i64 j = column; j < end; j += L)
                store(V, (T *)p->c + (row + i) * p->c_stride + j, load(V, tile + i * stride + j - column, L), smaller(L, end - j));
}

static void multiply_block(const Product *p, const Share *share, const Block *block, i64 first, i64 rows, i64 layers) {
    const i64 column = block->column[0], end = block->column[block->count], width = pieces_of(end - column, L) * L;
    i64 widest = 1;
    for (i64 panel = 0; panel < block->count; panel++) widest = larger(widest, block->vectors[panel]);
    const i64 strips = pieces_of(rows, ROWS_BESIDE(widest)), in_place = !p->epilogue && p->n >= L;
    /* Rows of b that are far apart, or a multiple of 512 bytes apart, do not stay in the cache between strips. */
    const i64 b_bytes = p->b.row_stride * sizeof(T), b_stays = b_bytes * p->k <= 32768 || (b_bytes % 512 && b_bytes * p->k <= BLOCK_BYTES);
    const i64 packs_b = !p->b_is_packed && (p->b.column_stride != 1 || p->n < L || (strips > 2 && !b_stays));
    const i64 a_bytes = p->a.column_stride * sizeof(T), a_stays = a_bytes * p->k <= 32768 || (a_bytes % 512 && p->k <= 128);
    const i64 packs_a = p->a.row_stride == 1 && a_bytes > ALIGNMENT && !a_stays;

    for (i64 layer = 0; layer < layers; layer++) {
        const i64 k = cut(p->k, layers, layer), depth = cut(p->k, layers, layer + 1) - k;
        const T *a = share->a + first * p->a.row_stride + k * p->a.column_stride, *b = share->b + k * p->b.row_stride;
        if (packs_b) pack_block(share->packed_b, block, b, p->b.row_stride, p->b.column_stride, depth);
        for (i64 group = 0; group < strips; group += PACKED_STRIPS) {
            i64 row[PACKED_STRIPS + 1], count = smaller(PACKED_STRIPS, strips - group);
            for (i64 s = 0; s <= count; s++) row[s] = cut(rows, strips, group + s);
            if (packs_a) pack_strips(share->packed_a, a, p->a.column_stride, depth, row, count, p->m - first);
            for (i64 s = 0; s < count; s++) {
                T *sums = share->sums + (layers > 1 ? row[s] * width : 0);
                T *c = in_place ? (T *)p->c + (share->first_row + first + row[s]) * p->c_stride + column : sums;
                Tile tile = {
                    .k = depth, .a = packs_a ? share->packed_a + s * depth * MAX_ROWS : a + row[s] * p->a.row_stride,
                    .a_row = packs_a ? 1 : p->a.row_stride, .a_column = packs_a ? MAX_ROWS : p->a.column_stride,
                    .c_row = in_place ? p->c_stride : width, .accumulate = layer > 0, .ahead = (const char *)&tile,
                };
                for (i64 panel = 0; panel < block->count; panel++) {
                    const i64 start = block->column[panel], vectors = block->vectors[panel];
                    tile.c = c + start - column;
                    tile.c_last = positive(block->column[panel + 1] - start - L);
                    tile.b_row = packs_b || p->b_is_packed ? vectors * L : p->b.row_stride;
                    tile.b_last = packs_b || p->b_is_packed ? (vectors - 1) * L : tile.c_last;
                    tile.b = p->b_is_packed ? share->b + start * p->k + k * tile.b_row
                             : packs_b      ? share->packed_b + (start - column) * depth
                                            : b + start;
                    tiles[vectors - 1][row[s + 1] - row[s] - 1](&tile);
                }
                if (!in_place && layer == layers - 1) deliver(p, share, first + row[s], row[s + 1] - row[s], column, end, sums, width);
            }
        }
    }
}

static void multiply_share(const Plan *plan, const Share *share, i64 row_task, i64 column_task) {
    const Product *p = plan->product;
    const i64 first_row = cut(p->m, plan->row_tasks, row_task), rows = cut(p->m, plan->row_tasks, row_task + 1) - first_row;
    const i64 first_panel = cut(plan->panels, plan->column_tasks, column_task);
    const i64 panels = cut(plan->panels, plan->column_tasks, column_task + 1) - first_panel;
    if (!rows || !panels) return;
    const i64 layers = p->k <= MAX_DEPTH ? 1 : pieces_of(p->k, MAX_DEPTH / 2), panel_bytes = MAX_VECTORS * VECTOR_BYTES;
    const i64 fitting = BLOCK_BYTES / panel_bytes / larger(1, pieces_of(p->k, layers));
    const i64 blocks = pieces_of(panels, larger(1, smaller(fitting, MAX_BLOCK_PANELS)));
    const i64 bands = layers == 1 ? 1 : pieces_of(rows, SUMS_BYTES / panel_bytes / pieces_of(panels, blocks));
    const i64 by_dots = p->m <= 4 && !p->b_is_packed && p->a.column_stride == 1 && p->b.row_stride == 1 && p->k >= L;
    for (i64 i = 0; i < blocks; i++) {
        const Block block = block_of(plan, first_panel + cut(panels, blocks, i), first_panel + cut(panels, blocks, i + 1));
        const i64 column = block.column[0], end = block.column[block.count];
        if (by_dots)
            for (i64 row = first_row; row < first_row + rows; row++) {
                const T *a = share->a + row * p->a.row_stride, *b = share->b + column * p->b.column_stride;
                dot_columns(a, b, p->b.column_stride, p->k, share->sums, end - column);
                deliver(p, share, row, 1, column, end, share->sums, 0);
            }
        else
            for (i64 band = 0; band < bands; band++) {
                const i64 row = cut(rows, bands, band);
                multiply_block(p, share, &block, first_row + row, cut(rows, bands, band + 1) - row, layers);
            }
    }
}

static void multiply_task(void *context, i64 task) {
    const Plan *plan = context;
    const Product *p = plan->product;
    char *scratch = plan->runtime->scratch();
    Share share = {.task = task, .packed_b = (T *)scratch, .packed_a = (T *)(scratch + BLOCK_BYTES + 1024)};
    share.sums = share.packed_a + PACKED_STRIPS * MAX_DEPTH * MAX_ROWS + 256;
    const i64 grid = plan->row_tasks * plan->column_tasks, batch_tasks = p->tasks / grid, cell = task % grid;
    for (i64 item = cut(plan->batch, batch_tasks, task / grid); item < cut(plan->batch, batch_tasks, task / grid + 1); item++) {
        share.a = p->a.data, share.b = p->b.data, share.first_row = item * p->m;
        for (i64 axis = p->batch_rank - 1, rest = item; axis >= 0; rest /= p->batch[3 * axis--]) {
            share.a += rest % p->batch[3 * axis] * p->batch[3 * axis + 1];
            share.b += rest % p->batch[3 * axis] * p->batch[3 * axis + 2];
        }
        multiply_share(plan, &share, cell / plan->column_tasks, cell % plan->column_tasks);
    }
}

static Plan plan_for(const Runtime *runtime, const Product *p) {
    Plan plan = {runtime, p, 1, pieces_of(p->n, L), pieces_of(p->n, L * MAX_VECTORS), 1, 1};
    for (i64 axis = 0; axis < p->batch_rank; axis++) plan.batch *= p->batch[3 * axis];
    if (p->tasks == 1 || plan.batch % p->tasks == 0 || plan.batch >= 4 * p->tasks) return plan;
    /* The grid whose largest cell is quickest, in half cycles for each k: its tiles, then fetching its b and its a. */
    i64 best = -1;
    for (i64 columns = 1; columns <= p->tasks; columns++) {
        if (p->tasks % columns) continue;
        i64 rows = pieces_of(p->m, p->tasks / columns), vectors = smaller(pieces_of(plan.panels, columns) * MAX_VECTORS, plan.vectors);
        i64 cost = rows * vectors + 16 * vectors + rows / 2;
        if (best < 0 || cost < best) best = cost, plan.row_tasks = p->tasks / columns, plan.column_tasks = columns;
    }
    return plan;
}

static void pack_task(void *context, i64 task) {
    const Plan *plan = context;
    const Product *p = plan->product;
    const i64 end = cut(plan->panels, p->tasks, task + 1);
    for (i64 first = cut(plan->panels, p->tasks, task); first < end; first += MAX_BLOCK_PANELS) {
        const Block block = block_of(plan, first, smaller(first + MAX_BLOCK_PANELS, end));
        pack_block((T *)p->c + block.column[0] * p->k, &block, p->b.data, p->b.row_stride, p->b.column_stride, p->k);
    }
}

/* Write all of b to c, for later products to take as `b_is_packed`. */
EXPORT void pack(const Runtime *runtime, const Product *p) {
    Plan plan = plan_for(runtime, p);
    runtime->parallel(pack_task, &plan, p->tasks);
}

EXPORT void multiply(const Runtime *runtime, const Product *p) {
    Plan plan = plan_for(runtime, p);
    if (p->m && p->n && plan.batch) runtime->parallel(multiply_task, &plan, p->tasks);
}
