/* Vectors in the compiler's portable extensions, as wide as the target's registers.
 *
 * A loop whose elements have at most 4 bytes uses the `v` types, with LANES lanes. One with 8-byte elements uses the
 * `h` types, with half as many, so that no vector is ever wider than a register. A boolean is a mask of all ones. */
#pragma once
#include "bricks.h"

#if defined(__AVX512F__) && defined(__AVX512VL__) && defined(__AVX512BW__) && defined(__AVX512DQ__)
#define AVX512 1
#define VECTOR_BYTES 64
#define COUNT_v 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#define COUNT_h 0, 1, 2, 3, 4, 5, 6, 7
#elif defined(__AVX2__) && defined(__FMA__)
#define AVX2 1
#define VECTOR_BYTES 32
#define COUNT_v 0, 1, 2, 3, 4, 5, 6, 7
#define COUNT_h 0, 1, 2, 3
#else
#define VECTOR_BYTES 16
#define COUNT_v 0, 1, 2, 3
#define COUNT_h 0, 1
#endif

#define LANES_v (VECTOR_BYTES / 4)
#define LANES_h (VECTOR_BYTES / 8)

/* The most vectors in a row of a product's register tile. */
#if defined(AVX512) || defined(__aarch64__)
#define MAX_VECTORS 4
#else
#define MAX_VECTORS 2
#endif
#define PANEL_COLUMNS(T) (MAX_VECTORS * VECTOR_BYTES / (i64)sizeof(T))

#define VECTOR(T, width) typedef T T##width __attribute__((vector_size(sizeof(T) * LANES_##width)));
#define BOTH_WIDTHS(T) VECTOR(T, v) VECTOR(T, h)
BOTH_WIDTHS(i8) BOTH_WIDTHS(i16) BOTH_WIDTHS(i32) BOTH_WIDTHS(u8) BOTH_WIDTHS(u16) BOTH_WIDTHS(u32) BOTH_WIDTHS(f32)
VECTOR(i64, h) VECTOR(u64, h) VECTOR(f64, h)
typedef i32v maskv;
typedef i64h maskh;

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define LANES_OF(V) ((i64)(sizeof(V) / sizeof((V){0}[0])))
#define MASK_OF(V) __typeof__(_Generic((V){0}, f32v: (i32v){0}, f32h: (i32h){0}, f64h: (i64h){0}, default: (V){0}))
#define convert(x, V) __builtin_convertvector(x, V)

/* A scalar in every lane, or a vector as it is. Subtracting zero keeps the sign of -0. */
#define splat(V, x) ((x) - (V){0})
#define count_up(width) ((mask##width){COUNT_##width})
#define first_lanes(width, n) (count_up(width) < (i32)(n))

#define blend(V, condition, a, b) ({ \
    MASK_OF(V) mask_ = convert(condition, MASK_OF(V)); \
    (V)((mask_ & (MASK_OF(V))splat(V, a)) | (~mask_ & (MASK_OF(V))splat(V, b))); })
#define only_first(V, width, n, x, rest) ((n) == LANES_##width ? (x) : blend(V, first_lanes(width, n), x, rest))

/* A vector whose first n lanes are `value`, an expression in the lane number l. */
#define each_lane(V, n, value) ({ V lanes_ = {0}; for (i64 l = 0; l < (n); l++) lanes_[l] = (value); lanes_; })

#ifdef __clang__
#define permute(x, order) __builtin_shufflevector(x, order)
#else
#define permute(x, order) __builtin_shuffle(x, order)
#endif

/* The body runs for each vector of a range: at j, with n lanes in use. It is compiled for full and for last vectors. */
#define for_vectors(width, begin, end, ...) do { \
    i64 j = (begin); \
    for (const i64 n = LANES_##width; j + n <= (end); j += n) __VA_ARGS__ \
    if (j < (end)) { const i64 n = (end) - j; __VA_ARGS__ } \
} while (0)

/* Partial loads and stores never touch memory past their n lanes. The sanitizer cannot see into assembly. */
#if defined(AVX512) && !defined(__SANITIZE_ADDRESS__)
#define HAS_MASKED(V) (sizeof(V) >= 16)
#define BYTE_MASK(V, n) (~0ull >> (64 - (n) * sizeof((V){0}[0])))
#define MASKED_LOAD(V, x, p, n) \
    __asm__("vmovdqu8 %1, %0%{%2%}%{z%}" : "=v"(x) : "m"(*(const char(*)[sizeof(V)])(p)), "Yk"(BYTE_MASK(V, n)))
#define MASKED_STORE(V, p, x, n) \
    __asm__("vmovdqu8 %1, %0%{%2%}" : "+m"(*(char(*)[sizeof(V)])(p)) : "v"(x), "Yk"(BYTE_MASK(V, n)))
#elif defined(AVX2) && !defined(__SANITIZE_ADDRESS__)
#define HAS_MASKED(V) (sizeof(V) >= 16 && sizeof((V){0}[0]) >= 4)
#define LANE_MASK(V, n) __builtin_choose_expr(sizeof(V) == 32, first_lanes(v, (n) * sizeof((V){0}[0]) / 4), \
                                              (i32h){COUNT_h} < (i32)(n))
#define MASKED_LOAD(V, x, p, n) \
    __asm__("vmaskmovps %1, %2, %0" : "=x"(x) : "m"(*(const char(*)[sizeof(V)])(p)), "x"(LANE_MASK(V, n)))
#define MASKED_STORE(V, p, x, n) \
    __asm__("vmaskmovps %1, %2, %0" : "+m"(*(char(*)[sizeof(V)])(p)) : "x"(x), "x"(LANE_MASK(V, n)))
#else
#define HAS_MASKED(V) 0
#define MASKED_LOAD(V, x, p, n)
#define MASKED_STORE(V, p, x, n)
#endif

#define load(V, p, n) ({ \
    V loaded_; \
    if ((n) == LANES_OF(V)) __builtin_memcpy(&loaded_, p, sizeof(V)); \
    else __builtin_choose_expr(HAS_MASKED(V), ({ V part_; MASKED_LOAD(V, part_, p, n); loaded_ = part_; }), \
                               loaded_ = each_lane(V, n, (p)[l])); \
    loaded_; })

#define store(V, p, x, n) do { \
    V stored_ = (x); \
    if ((n) == LANES_OF(V)) __builtin_memcpy(p, &stored_, sizeof(V)); \
    else __builtin_choose_expr(HAS_MASKED(V), ({ MASKED_STORE(V, p, stored_, n); 0; }), \
                               ({ for (i64 l = 0; l < (n); l++) (p)[l] = stored_[l]; 0; })); \
} while (0)

/* Combine all lanes of x pairwise. `combined` is an expression in two vectors, a and b. */
#define across_lanes(V, width, x, combined) ({ \
    V a = (x); \
    _Pragma("GCC unroll 4") for (i32 half_ = LANES_##width / 2; half_; half_ /= 2) { \
        V b = permute(a, convert(count_up(width) ^ half_, MASK_OF(V))); \
        a = (combined); \
    } \
    a[0]; })

/* Sums that cross rows are kept in double precision, so that their error does not grow with their length. */
INLINE void add_f64h(f64 *total, f64h x, i64 n) { store(f64h, total, load(f64h, total, n) + x, n); }
INLINE void add_f32h(f64 *total, f32h x, i64 n) { add_f64h(total, convert(x, f64h), n); }
INLINE void add_f32v(f64 *total, f32v x, i64 n) {
    union { f32v whole; f32h half[2]; } split = {x};
    add_f32h(total, split.half[0], smaller(n, LANES_h));
    if (n > LANES_h) add_f32h(total + LANES_h, split.half[1], n - LANES_h);
}

/* Move the single-precision sum of the most recent rows into the total. */
static __attribute__((unused)) void flush_sum(f64 *totals, f32 *recent, i64 count) {
    for_vectors(h, 0, count, {
        add_f32h(totals + j, load(f32h, recent + j, n), n);
        store(f32h, recent + j, (f32h){0}, n);
    });
}

/* Add up the tasks' copies of a sum, in the order of the tasks. */
#define DEFINE_FINISH_SUM(T) \
    static __attribute__((unused)) void finish_sum_##T(T *result, const f64 *totals, const f32 *recent, i64 count, \
                                                       i64 pitch, i64 tasks) { \
        for_vectors(h, 0, count, { \
            f64h sum = {0}; \
            for (i64 at = j, task = 0; task < tasks; task++, at += pitch) { \
                sum += load(f64h, totals + at, n); \
                if (recent) sum += convert(load(f32h, recent + at, n), f64h); \
            } \
            store(T##h, result + j, convert(sum, T##h), n); \
        }); \
    }
DEFINE_FINISH_SUM(f32)
DEFINE_FINISH_SUM(f64)

/* Round finished totals into their part of the result, and start them again. */
#define DEFINE_DRAIN_SUM(T) \
    INLINE void drain_sum_##T(T *result, f64 *totals, i64 count) { \
        for_vectors(h, 0, count, { \
            store(T##h, result + j, convert(load(f64h, totals + j, n), T##h), n); \
            store(f64h, totals + j, (f64h){0}, n); \
        }); \
    }
DEFINE_DRAIN_SUM(f32)
DEFINE_DRAIN_SUM(f64)

/* The start of a row is enough for the processor to go on by itself. */
#define fetch_row(row, begin, end) \
    for (i64 j = (begin); j < smaller(end, (begin) + 256); j += ALIGNMENT / sizeof *(row)) __builtin_prefetch((row) + j)

/* a * b + c with one rounding where the processor has that. Nothing else is contracted, so that a value is the same
 * wherever it is computed. */
#if defined(AVX512) || defined(AVX2)
#define DEFINE_FMA(V, suffix) INLINE V fma_##V(V a, V b, V c) { \
    __asm__("vfmadd213" suffix " %2, %1, %0" : "+v"(a) : "v"(b), "v"(c)); return a; }
#elif defined(__aarch64__)
#define DEFINE_FMA(V, suffix) INLINE V fma_##V(V a, V b, V c) { \
    return each_lane(V, LANES_OF(V), _Generic(a[0], f32: __builtin_fmaf(a[l], b[l], c[l]), f64: __builtin_fma(a[l], b[l], c[l]))); }
#else
#define DEFINE_FMA(V, suffix) INLINE V fma_##V(V a, V b, V c) { return a * b + c; }
#endif
DEFINE_FMA(f32v, "ps")
DEFINE_FMA(f32h, "ps")
DEFINE_FMA(f64h, "pd")
