/* Routines that work along the middle axis of a contiguous array of shape (outer, length, inner). */
#pragma once
#include "bricks.h"

/* Floats are summed in double precision, a block of neighbouring lines at a time. */
#define DEFINE_CUMSUM(T, Total) \
    static __attribute__((unused)) void cumsum_##T(const T *x, T *y, i64 outer, i64 length, i64 inner) { \
        for (i64 o = 0; o < outer; o++, x += length * inner, y += length * inner) { \
            Total total = 0; \
            if (inner == 1) \
                for (i64 i = 0; i < length; i++) y[i] = total += x[i]; \
            else for (i64 first = 0; first < inner; first += 256) { \
                Total totals[256] = {0}; \
                for (i64 i = 0; i < length; i++) \
                    for (i64 j = first; j < smaller(first + 256, inner); j++) \
                        y[i * inner + j] = totals[j - first] += x[i * inner + j]; \
            } \
        } \
    }

/* A stable merge sort of positions, with NaNs last. `spare` has room for two lines. */
#define DEFINE_ARGSORT(T) \
    static __attribute__((unused)) void argsort_##T(const T *x, i64 *y, i64 *spare, i64 outer, i64 length, i64 inner) { \
        for (i64 line = 0; line < outer * inner; line++) { \
            i64 start = line / inner * length * inner + line % inner, *from = spare, *to = spare + length; \
            for (i64 i = 0; i < length; i++) from[i] = i; \
            for (i64 run = 1; run < length; run *= 2) { \
                for (i64 first = 0; first < length; first += 2 * run) { \
                    i64 middle = smaller(first + run, length), end = smaller(first + 2 * run, length); \
                    i64 left = first, right = middle, next = first; \
                    while (left < middle && right < end) { \
                        T a = x[start + from[left] * inner], b = x[start + from[right] * inner]; \
                        i64 take_right = (b < a) | ((a != a) & (b == b)); \
                        to[next++] = from[take_right ? right : left]; \
                        right += take_right, left += !take_right; \
                    } \
                    while (left < middle) to[next++] = from[left++]; \
                    while (right < end) to[next++] = from[right++]; \
                } \
                i64 *sorted = to; \
                to = from, from = sorted; \
            } \
            for (i64 i = 0; i < length; i++) y[start + i * inner] = from[i]; \
        } \
    }

DEFINE_CUMSUM(f32, f64) DEFINE_CUMSUM(f64, f64) DEFINE_CUMSUM(i64, i64) DEFINE_CUMSUM(u64, u64)
DEFINE_ARGSORT(f32) DEFINE_ARGSORT(f64) DEFINE_ARGSORT(i8) DEFINE_ARGSORT(i16) DEFINE_ARGSORT(i32) DEFINE_ARGSORT(i64)
DEFINE_ARGSORT(u8) DEFINE_ARGSORT(u16) DEFINE_ARGSORT(u32) DEFINE_ARGSORT(u64)
