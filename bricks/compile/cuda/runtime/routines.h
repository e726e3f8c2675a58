/* The kernels that are the same in every program. Like generated ones, each takes an array of words and a team. */
#pragma once
#include "team.h"

/* Arguments: totals, count. */
INLINE void clear(const Word *arguments, const Team &team) {
    for_columns(j, arguments[1]) ((f64 *)arguments[0])[j] = 0;
}

/* Arguments: result, totals, count, pitch, copies. Adds up the teams' copies of a sum. */
template <typename T> INLINE void finish_sum(const Word *arguments, const Team &team) {
    const f64 *totals = (f64 *)arguments[1];
    for_rows(element, arguments[2]) {
        f64 sum = 0;
        for_columns(copy, arguments[4]) sum += totals[copy * arguments[3] + element];
        sum = across_lanes(team, sum, [](f64 a, f64 b) { return a + b; });
        if (team.lane == 0) ((T *)arguments[0])[element] = sum;
    }
}

/* Arguments: c, batch, m, n, k, and then for a and for b its address and its strides by matrix, row and column.
 * It serves products that are too small for cuBLAS, and those inside a persistent kernel. */
template <typename T> INLINE void multiply(const Word *arguments, const Team &team) {
    const i64 m = arguments[2], n = arguments[3], k = arguments[4];
    const Word *left = arguments + 5, *right = arguments + 9;
    for_rows(row, arguments[1] * m) {
        const T *a = (T *)left[0] + row / m * left[1] + row % m * left[2];
        for_columns(j, n) {
            const T *b = (T *)right[0] + row / m * right[1] + j * right[3];
            T sum = 0;
            _Pragma("unroll 8") for (i64 i = 0; i < k; i++) sum = fma(a[i * left[3]], b[i * right[2]], sum);
            ((T *)arguments[0])[row * n + j] = sum;
        }
    }
}

/* The next two work along the middle axis of a contiguous array of shape (outer, length, inner). */
INLINE i64 line_start(i64 line, i64 length, i64 inner) { return line / inner * length * inner + line % inner; }

template <typename T> struct Total { typedef T type; };
template <> struct Total<f32> { typedef f64 type; };

/* Arguments: x, y, outer, length, inner. A team is at most a warp. */
template <typename T> INLINE void cumsum(const Word *arguments, const Team &team) {
    typedef typename Total<T>::type Sum;
    const i64 length = arguments[3], inner = arguments[4];
    for_rows(line, arguments[2] * inner) {
        const i64 start = line_start(line, length, inner);
        Sum before = 0;
        for (i64 i = team.lane; i - team.lane < length; i += team.lanes) {
            Sum sum = i < length ? ((T *)arguments[0])[start + i * inner] : 0;
            for (u32 reach = 1; reach < team.lanes; reach *= 2) {
                const Sum earlier = __shfl_up_sync(team.mask(), sum, reach, team.lanes);
                if (team.lane >= reach) sum += earlier;
            }
            sum += before;
            if (i < length) ((T *)arguments[1])[start + i * inner] = sum;
            before = __shfl_sync(team.mask(), sum, team.lanes - 1, team.lanes);
        }
    }
}

/* Arguments: x, y, a spare array like y, outer, length, inner. A stable merge sort of positions, with NaNs last: in
 * each pass, every element finds its place by a binary search of the run that its own is merged with. */
template <typename T> INLINE void argsort(const Word *arguments, const Team &team) {
    const i64 length = arguments[4], inner = arguments[5];
    const auto precedes = [](T a, T b) { return a < b || (a == a && b != b); };
    int odd_passes = 0;
    for (i64 run = 1; run < length; run *= 2) odd_passes ^= 1;
    for_rows(line, arguments[3] * inner) {
        const i64 start = line_start(line, length, inner);
        const T *x = (T *)arguments[0] + start;
        i64 *from = (i64 *)arguments[odd_passes ? 2 : 1] + start, *to = (i64 *)arguments[odd_passes ? 1 : 2] + start;
        for_columns(i, length) from[i * inner] = i;
        for (i64 run = 1; run < length; run *= 2) {
            team.sync();
            for_columns(i, length) {
                const i64 position = from[i * inner], first = i & -(2 * run), middle = smaller(first + run, length);
                const bool left = i < middle;
                const T value = x[position * inner];
                i64 low = left ? middle : first, high = left ? smaller(first + 2 * run, length) : middle;
                while (low < high) {
                    const i64 probe = (low + high) / 2;
                    const T other = x[from[probe * inner] * inner];
                    if (left ? precedes(other, value) : !precedes(value, other)) low = probe + 1;
                    else high = probe;
                }
                to[(i + low - middle) * inner] = position;
            }
            i64 *sorted = to;
            to = from, from = sorted;
        }
    }
}
