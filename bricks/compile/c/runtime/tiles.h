/* The inner loops of a matrix product, on elements T in vectors of the given WIDTH: register tiles and packing. */
#include "vector.h"

#define V JOIN(T, WIDTH)
#define L JOIN(LANES_, WIDTH)
#define COUNT ((MASK_OF(V)){JOIN(COUNT_, WIDTH)})
#define UNROLLED _Pragma("GCC unroll 16")

/* A tile keeps rows × vectors sums in registers, beside one row of b and one element of a. */
#define ROWS_BESIDE(vectors) ((vectors) == MAX_VECTORS ? 6 : 8)
#define MAX_ROWS 8

/* A ragged last vector is moved back to overlap the one before it, so that no load or store needs a mask. */
typedef struct {
    i64 k;
    const T *a;
    i64 a_row, a_column;
    const i64 *row_offsets, *column_offsets; /* These take the place of the strides if a is NESTED. */
    const T *b;
    i64 b_row, b_last;
    T *c;
    i64 c_row, c_last, accumulate;
    const char *ahead; /* Memory that a later tile will need: a line of it is fetched in each step. */
    i64 ahead_step;
} Tile;

INLINE void multiply_tile(const Tile *tile, const int rows, const int vectors) {
    V sums[MAX_ROWS][MAX_VECTORS];
    const T *a = tile->a, *b = tile->b;
    const char *ahead = tile->ahead;
    T *c = tile->c;
    const i64 a_row = tile->a_row, a_column = tile->a_column, b_row = tile->b_row, b_last = tile->b_last;
    const i64 c_row = tile->c_row, c_last = tile->c_last, ahead_step = tile->ahead_step;
#define EACH_SUM UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int v = 0; v < vectors; v++)
#define PLACE_IN_C (c + i * c_row + (v == vectors - 1 ? c_last : v * L))
    EACH_SUM sums[i][v] = (V){0};
    const i64 *column_offset = tile->column_offsets;
    i64 offsets[MAX_ROWS];
    UNROLLED for (int i = 0; i < rows; i++) offsets[i] = NESTED ? tile->row_offsets[i] : i * a_row;
    for (i64 k = tile->k; k > 0; k--, a += NESTED ? 0 : a_column, b += b_row, ahead += ahead_step) {
        const T *column = NESTED ? a + *column_offset++ : a;
        V row[MAX_VECTORS];
        if (NESTED) __asm__("" : "+r"(column)); /* Or each row's address would take an addition of its own. */
        else __builtin_prefetch(ahead, 0, 2);
        UNROLLED for (int v = 0; v < vectors; v++) row[v] = load(V, b + (v == vectors - 1 ? b_last : v * L), L);
        EACH_SUM sums[i][v] += column[offsets[i]] * row[v];
    }
    /* Each layer is summed from zero, so that rounding errors grow with the number of layers and not with k. */
    if (tile->accumulate) EACH_SUM sums[i][v] += load(V, PLACE_IN_C, L);
    EACH_SUM store(V, PLACE_IN_C, sums[i][v], L);
}

#define TILE(rows, vectors) static void tile_##rows##_##vectors(const Tile *tile) { \
    if (vectors <= MAX_VECTORS && rows <= ROWS_BESIDE(vectors)) multiply_tile(tile, rows, vectors); }
#define TILE_NAME(rows, vectors) tile_##rows##_##vectors,
#define EACH_HEIGHT(X, vectors) \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors) X(7, vectors) X(8, vectors)
EACH_HEIGHT(TILE, 1) EACH_HEIGHT(TILE, 2) EACH_HEIGHT(TILE, 3) EACH_HEIGHT(TILE, 4)

static void (*const tiles[4][MAX_ROWS])(const Tile *) = {
    {EACH_HEIGHT(TILE_NAME, 1)}, {EACH_HEIGHT(TILE_NAME, 2)}, {EACH_HEIGHT(TILE_NAME, 3)}, {EACH_HEIGHT(TILE_NAME, 4)},
};

/* c[j] = a · column j of b, where both lie along memory. With few rows this beats transposing b. */
static void dot_columns(const T *a, const T *b, i64 b_column, i64 k, T *c, i64 columns) {
    for (i64 first = 0; first < columns; first += 4) {
        V sums[4] = {0};
        const T *column[4];
        UNROLLED for (int i = 0; i < 4; i++) column[i] = b + smaller(first + i, columns - 1) * b_column;
#define DOT_LOOP(width) for_vectors(width, 0, k, { \
            V x = load(V, a + j, n); \
            UNROLLED for (int i = 0; i < 4; i++) sums[i] += x * load(V, column[i] + j, n); \
            UNROLLED for (int i = 0; i < 4; i++) __builtin_prefetch(column[i] + 4 * b_column + j, 0, 2); \
        }); \
        UNROLLED for (int i = 0; i < 4; i++) c[smaller(first + i, columns - 1)] = across_lanes(V, width, sums[i], a + b);
        DOT_LOOP(WIDTH)
    }
}

#ifdef __clang__
#define permute_pair(x, y, order) blend(V, (order) < L, permute(x, (order) % L), permute(y, (order) % L))
#else
#define permute_pair(x, y, order) __builtin_shuffle(x, y, order)
#endif

/* Interleaving the two halves of L vectors log2(L) times transposes them. */
INLINE void transpose(V *block) {
    const MASK_OF(V) low = COUNT / 2 + COUNT % 2 * L, high = low + L / 2;
    UNROLLED for (int round = 1; round < L; round *= 2) {
        V next[L];
        UNROLLED for (int i = 0; i < L / 2; i++) {
            next[2 * i] = permute_pair(block[i], block[i + L / 2], low);
            next[2 * i + 1] = permute_pair(block[i], block[i + L / 2], high);
        }
        UNROLLED for (int i = 0; i < L; i++) block[i] = next[i];
    }
}

/* Copy k rows of up to L columns of b into one vector of each row of a panel. */
static void pack_vector(T *panel, i64 panel_row, const T *b, i64 b_row, i64 b_column, i64 k, i64 columns) {
    i64 done = 0;
    if (b_column == 1)
        for (; done < k; done++) store(V, panel + done * panel_row, load(V, b + done * b_row, columns), L);
    else if (b_row == 1)
        for (; done < k; done += L) {
            V block[L];
            i64 n = smaller(L, k - done);
            UNROLLED for (int i = 0; i < L; i++) block[i] = load(V, b + smaller(i, columns - 1) * b_column + done, n);
            transpose(block);
            UNROLLED for (int i = 0; i < L; i++) if (i < n) store(V, panel + (done + i) * panel_row, block[i], L);
        }
    else
        for (; done < k; done++) store(V, panel + done * panel_row, each_lane(V, columns, b[done * b_row + l * b_column]), L);
}
