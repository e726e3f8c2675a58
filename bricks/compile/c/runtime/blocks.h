/* One task's share of a matrix product, blocked for the cache.
 *
 * The columns are cut into panels of a few vectors, the rows into strips of a few rows, and a long sum into layers.
 * A block of panels stays in the second-level cache while the strips pass by it. What will be needed next is fetched
 * while the tiles are busy, as it may well lie in another core's cache. */
#include "tiles.h"

#define BLOCK_BYTES (384 << 10)
#define SUMS_BYTES (512 << 10)
#define MAX_DEPTH 1024
#define LAYER_DEPTH 128
#define STREAMED_DEPTH 16
#define MAX_BLOCK_PANELS 16
#define GROUP_STRIPS 8
#define PANEL_BYTES (MAX_VECTORS * VECTOR_BYTES)

/* `count` nearly equal pieces of `total`, the larger ones last. */
INLINE i64 cut(i64 total, i64 count, i64 piece) { return count == 1 ? total * piece : total * piece / count; }
INLINE i64 pieces_of(i64 total, i64 size) { return total <= size ? total > 0 : (total + size - 1) / size; }

/* Where `count` consecutive values of an index lie, from `first` on. */
static void list_offsets(i64 *offsets, Axes axes, i64 first, i64 count) {
    const i64 last = axes.rank - 1, length = axes.sizes[2 * last], stride = axes.sizes[2 * last + 1];
    i64 index[axes.rank], offset = 0;
    for (i64 axis = last; axis >= 0 && count; first /= axes.sizes[2 * axis--])
        offset += (index[axis] = first % axes.sizes[2 * axis]) * axes.sizes[2 * axis + 1];
    while (count) {
        const i64 run = smaller(count, length - index[last]);
        for (i64 i = 0; i < run; i++) *offsets++ = offset + i * stride;
        count -= run, offset -= index[last] * stride, index[last] = 0;
        for (i64 axis = last - 1; axis >= 0; axis--) {
            offset += axes.sizes[2 * axis + 1];
            if (++index[axis] < axes.sizes[2 * axis]) break;
            offset -= index[axis] * axes.sizes[2 * axis + 1], index[axis] = 0;
        }
    }
}

/* Some neighbouring panels: where each starts, in columns, and how many vectors it has. */
typedef struct {
    i64 count, widest, column[MAX_BLOCK_PANELS + 1], vectors[MAX_BLOCK_PANELS];
} Block;

INLINE i64 panels_of(i64 columns) { return pieces_of(columns, L * MAX_VECTORS); }

/* The last panels are the widest, so that a ragged last vector can overlap one of its own panel. */
static void describe_block(Block *block, i64 columns, i64 first, i64 end) {
    const i64 panels = panels_of(columns), vectors = pieces_of(columns, L);
    const i64 narrow = vectors == panels * MAX_VECTORS ? MAX_VECTORS : vectors / panels, narrow_ones = panels * (narrow + 1) - vectors;
    block->count = end - first;
    block->column[0] = (first * narrow + positive(first - narrow_ones)) * L;
    for (i64 p = 0; p < block->count; p++) {
        block->widest = block->vectors[p] = narrow + (first + p >= narrow_ones);
        block->column[p + 1] = smaller(block->column[p] + block->vectors[p] * L, columns);
    }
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

/* A piece of a matrix with as many rows as a tile has steps. Every few tiles, one walks down a column of its lines. */
typedef struct {
    const char *line, *end;
    i64 stride, period, wait;
} Fetch;

INLINE Fetch plan_fetch(const T *first, i64 elements, i64 stride, i64 tiles) {
    const i64 lines = elements * sizeof(T) / ALIGNMENT + 1;
    return (Fetch){(const char *)first - POINTER(first) % ALIGNMENT, (const char *)(first + elements), stride * sizeof(T), tiles / lines};
}

INLINE int fetch_during(Tile *tile, Fetch *fetch) {
    if (fetch->line >= fetch->end || --fetch->wait > 0) return 0;
    tile->ahead = fetch->line, tile->ahead_step = fetch->stride;
    fetch->line += ALIGNMENT, fetch->wait = fetch->period;
    return 1;
}

/* One task's share of one matrix of the batch. */
typedef struct {
    const T *a, *b;
    i64 task, first_row; /* The place of the matrix among the rows of the whole batch. */
    i64 first_k;         /* Where this share's part of the sum starts, if a is nested. */
    T *packed_b, *sums;
    i64 range, range_done, range_step; /* How far the product's upcoming ranges have been fetched. */
} Share;

/* Each step of a tile fetches a little of what the caller needs next. */
INLINE void aim_ahead(Tile *tile, const Product *p, Share *share) {
    if (share->range >= p->upcoming_count) {
        tile->ahead = (const char *)tile, tile->ahead_step = 0;
        return;
    }
    const Range *range = &p->upcoming[share->range];
    tile->ahead = (const char *)range->data + share->range_done, tile->ahead_step = share->range_step;
    if ((share->range_done += tile->k * share->range_step) < range->bytes) return;
    tile->ahead_step -= (share->range_done - range->bytes) / tile->k;
    share->range++, share->range_done = 0;
}

/* Fetch what the epilogue will read and write for one tile. */
INLINE void fetch_operands(const Product *p, i64 row, i64 rows, i64 column, i64 end) {
    for (const Operand *operand = p->operands; operand < p->operands + p->operand_count; operand++)
        for (i64 i = row; i < row + rows; i++)
            for (i64 byte = column * operand->itemsize; byte < end * operand->itemsize; byte += ALIGNMENT)
                __builtin_prefetch((const char *)operand->data + i * operand->row_stride * operand->itemsize + byte, 0, 2);
}

static void add_into_places(const Product *p, i64 row, i64 rows, i64 column, i64 end, const T *tile, i64 stride) {
    const i64 *innermost = p->c_columns.sizes + 2 * (p->c_columns.rank - 1), run = innermost[1] == 1 ? innermost[0] : 1;
    i64 row_offsets[GROUP_STRIPS * MAX_ROWS], start;
    list_offsets(row_offsets, p->c_rows, row, rows);
    for (i64 first = column, count; first < end; first += count) {
        count = smaller(run - first % run, end - first);
        list_offsets(&start, p->c_columns, first, 1);
        for (i64 i = 0; i < rows; i++) {
            T *c = (T *)p->c + row_offsets[i] + start;
            const T *sums = tile + i * stride + first - column;
#define ADD_LOOP(width) for_vectors(width, 0, count, { store(V, c + j, load(V, c + j, n) + load(V, sums + j, n), n); })
            ADD_LOOP(WIDTH);
        }
    }
}

static void deliver(const Product *p, i64 task, i64 row, i64 rows, i64 column, i64 end, const T *tile, i64 stride) {
    if (p->epilogue)
        p->epilogue(p->arguments, &(Part){task, row, row + rows, column, end, tile, stride});
    else if (p->c_rows.rank)
        add_into_places(p, row, rows, column, end, tile, stride);
    else
        for (i64 i = 0; i < rows; i++)
            for (i64 j = column; j < end; j += L)
                store(V, (T *)p->c + (row + i) * p->c_stride + j, load(V, tile + i * stride + j - column, L), smaller(L, end - j));
}

/* Lines that lie a multiple of 512 bytes apart compete for a few sets of the cache. */
INLINE i64 stays_cached(i64 stride, i64 rows, i64 bytes) {
    stride = (stride < 0 ? -stride : stride) * sizeof(T);
    return stride * rows <= 32768 || (stride % 512 && stride * rows <= bytes);
}

typedef struct {
    i64 layers, packs_b;
} Method;

static void multiply_block(const Product *p, Share *share, const Block *block, i64 first, i64 rows, Method method) {
    const i64 column = block->column[0], end = block->column[block->count], width = pieces_of(end - column, L) * L;
    const i64 strips = pieces_of(rows, ROWS_BESIDE(block->widest)), layers = method.layers;
    const i64 height = strips == 1 ? rows : rows / strips, tall_ones = rows - height * strips;
    const i64 in_place = !p->epilogue && !p->c_rows.rank && p->n >= L && (layers == 1 || stays_cached(p->c_stride, rows, SUMS_BYTES));
    const i64 in_panels = method.packs_b || p->b_is_packed, large = p->m * p->n * sizeof(T) > SUMS_BYTES;
    const Matrix a = NESTED ? (Matrix){0} : p->a, b = p->b;
    /* Narrow strips are delivered a group at a time, which still fits in the nearest cache. */
    const i64 by_groups = width * sizeof(T) <= PANEL_BYTES;
    i64 row_offsets[GROUP_STRIPS * MAX_ROWS], column_offsets[NESTED ? MAX_DEPTH : 1];

    for (i64 layer = 0; layer < layers; layer++) {
        const i64 k = cut(p->k, layers, layer), depth = cut(p->k, layers, layer + 1) - k, last = layer == layers - 1;
        const T *a_layer = share->a + first * a.row_stride + k * a.column_stride, *b_layer = share->b + k * b.row_stride;
        Fetch next_a = {0}, next_b = {0};
        if (NESTED) list_offsets(column_offsets, p->a_columns, share->first_k + k, depth);
        if (method.packs_b) {
            pack_block(share->packed_b, block, b_layer, b.row_stride, b.column_stride, depth);
            const T *next = last ? share->b + end : b_layer + depth * b.row_stride + column;
            if (b.column_stride == 1) next_b = plan_fetch(next, last ? smaller(width, p->n - end) : width, b.row_stride, strips * block->count * 3 / 4);
        }
        for (i64 group = 0; group < strips; group += GROUP_STRIPS) {
            i64 row[GROUP_STRIPS + 1], count = smaller(GROUP_STRIPS, strips - group);
            for (i64 s = 0; s <= count; s++) row[s] = (group + s) * height + smaller(group + s, tall_ones);
            if (NESTED) list_offsets(row_offsets, p->a_rows, first + row[0], row[count] - row[0]);
            if (a.row_stride == 1 && strips > 1) {
                const T *next = row[count] < rows ? a_layer + row[count] : a_layer + (last ? -k : depth) * a.column_stride;
                next_a = plan_fetch(next, smaller(rows, GROUP_STRIPS * (height + 1)), a.column_stride, count * block->count);
            }
            for (i64 s = 0; s < count; s++) {
                const i64 top = share->first_row + first + row[s], tall = row[s + 1] - row[s];
                T *sums = share->sums + (layers > 1 ? row[s] : by_groups ? row[s] - row[0] : 0) * width;
                T *c = in_place ? (T *)p->c + top * p->c_stride + column : sums;
                Tile tile;
                tile.k = depth, tile.accumulate = layer > 0, tile.c_row = in_place ? p->c_stride : width;
                tile.a = a_layer + row[s] * a.row_stride, tile.a_row = a.row_stride, tile.a_column = a.column_stride;
                tile.row_offsets = row_offsets + row[s] - row[0], tile.column_offsets = column_offsets;
                for (i64 panel = 0; panel < block->count; panel++) {
                    const i64 start = block->column[panel], stop = block->column[panel + 1], vectors = block->vectors[panel];
                    tile.c = c + start - column, tile.c_last = positive(stop - start - L);
                    tile.b_row = in_panels ? vectors * L : b.row_stride, tile.b_last = in_panels ? (vectors - 1) * L : tile.c_last;
                    tile.b = p->b_is_packed ? share->b + start * p->k + k * tile.b_row
                             : in_panels    ? share->packed_b + (start - column) * depth
                                            : b_layer + start;
                    if (large && last) fetch_operands(p, top, tall, start, stop);
                    if (!fetch_during(&tile, &next_a) && !fetch_during(&tile, &next_b)) aim_ahead(&tile, p, share);
                    tiles[vectors - 1][tall - 1](&tile);
                }
                const i64 waiting = by_groups ? row[s] - row[0] : 0;
                if (!in_place && last && (!by_groups || s == count - 1))
                    deliver(p, share->task, top - waiting, waiting + tall, column, end, sums - waiting * width, width);
            }
        }
    }
}

static Method choose_method(const Product *p, i64 rows, i64 panels) {
    const i64 few_rows = rows <= 2 * ROWS_BESIDE(MAX_VECTORS), b_stays = stays_cached(p->b.row_stride, p->k, BLOCK_BYTES);
    const i64 b_is_aligned = (POINTER(p->b.data) | p->b.row_stride * sizeof(T)) % VECTOR_BYTES == 0;
    /* A narrow b is read straight through, and a layer of it stays in the nearest cache as it is. */
    const i64 b_streams = p->a.column_stride != 1 && p->b.row_stride == p->n && panels_of(p->n) == 1;
    const i64 worth_packing = !few_rows && ((!b_stays && !b_streams) || (!b_is_aligned && rows > 16 * MAX_ROWS));
    Method method = {1, !p->b_is_packed && (p->b.column_stride != 1 || p->n < L || worth_packing)};
    /* A b that is read too few times to be worth packing is best read along its rows. */
    if (!method.packs_b && !p->b_is_packed && !b_stays && panels > 1) method.layers = pieces_of(p->k, STREAMED_DEPTH);
    else if (p->k > 2 * LAYER_DEPTH && p->a.column_stride != 1) method.layers = pieces_of(p->k, LAYER_DEPTH);
    else if (p->k > MAX_DEPTH) method.layers = pieces_of(p->k, MAX_DEPTH / 2);
    method.layers = larger(method.layers, 1);
    return method;
}

static void multiply_share(const Product *p, Share *share, i64 first_row, i64 rows, i64 first_panel, i64 panels) {
    if (!rows || !panels) return;
    const Method method = choose_method(p, rows, panels);
    const i64 depth = larger(1, method.layers == 1 ? p->k : pieces_of(p->k, method.layers));
    const i64 fitting = depth * panels * PANEL_BYTES <= BLOCK_BYTES ? panels : BLOCK_BYTES / PANEL_BYTES / depth;
    const i64 blocks = pieces_of(panels, larger(1, smaller(fitting, MAX_BLOCK_PANELS)));
    const i64 bands = method.layers == 1 ? 1 : pieces_of(rows, SUMS_BYTES / PANEL_BYTES / pieces_of(panels, blocks));
    const i64 by_dots = !NESTED && p->m <= 4 && !p->b_is_packed && p->a.column_stride == 1 && p->b.row_stride == 1 && p->k >= L;
    if (share->range < p->upcoming_count) {
        i64 bytes = 0, steps = larger(1, pieces_of(rows, MAX_ROWS) * panels * p->k);
        for (i64 i = 0; i < p->upcoming_count; i++) bytes += p->upcoming[i].bytes;
        share->range_step = larger(1, smaller(ALIGNMENT, pieces_of(3 * bytes / 2, steps)));
    }
    for (i64 turn = 0; turn < blocks; turn++) {
        const i64 i = p->backwards ? blocks - 1 - turn : turn;
        Block block;
        describe_block(&block, p->n, first_panel + cut(panels, blocks, i), first_panel + cut(panels, blocks, i + 1));
        const i64 column = block.column[0], end = block.column[block.count];
        if (by_dots)
            for (i64 row = first_row; row < first_row + rows; row++) {
                const T *a = share->a + row * p->a.row_stride, *b = share->b + column * p->b.column_stride;
                dot_columns(a, b, p->b.column_stride, p->k, share->sums, end - column);
                deliver(p, share->task, share->first_row + row, 1, column, end, share->sums, 0);
            }
        else
            for (i64 band = 0; band < bands; band++) {
                const i64 row = cut(rows, bands, band);
                multiply_block(p, share, &block, first_row + row, cut(rows, bands, band + 1) - row, method);
            }
    }
}
