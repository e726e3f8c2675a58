/* What generated kernels are written in. A team of threads takes one row at a time, and its lanes take the columns. */
#pragma once

#define INLINE static __device__ __forceinline__
#define FUNCTION static __device__ __noinline__
#define UNROLL_FULLY _Pragma("unroll")
#define LIBM(name) name
#define INFINITE __longlong_as_double(0x7ff0000000000000ll)
#define NOT_A_NUMBER __longlong_as_double(0x7ff8000000000000ll)
#include "scalars.h"

#ifndef DYNAMIC_SHARED
#define DYNAMIC_SHARED(T, name) extern __shared__ T name[]
#endif

#define BLOCK 256
#define WARP 32

#define FROM_LIBRARY(name) \
    INLINE f32 name##_f32(f32 x) { return name##f(x); } \
    INLINE f64 name##_f64(f64 x) { return name(x); }
FROM_LIBRARY(exp) FROM_LIBRARY(expm1) FROM_LIBRARY(log) FROM_LIBRARY(log1p) FROM_LIBRARY(tanh)
FROM_LIBRARY(sqrt) FROM_LIBRARY(erf) FROM_LIBRARY(sin) FROM_LIBRARY(cos)

#define DEFINE_LOGISTIC(T) \
    INLINE T sigmoid_##T(T x) { return 1 / (1 + exp_##T(-x)); } \
    INLINE T softplus_##T(T x) { return (x > 0 ? x : 0) + log1p_##T(exp_##T(x > 0 ? -x : x)); }
DEFINE_LOGISTIC(f32)
DEFINE_LOGISTIC(f64)

/* The first check to fail describes itself in host memory. Until the host clears `failed`, no update is made. */
struct Failure {
    i64 check;
    f64 value, low, high;
};
struct Frame {
    u64 failed;
    Failure *failure;
};

FUNCTION void fail(Frame *frame, i64 check, f64 value, f64 low, f64 high) {
    if (atomicCAS(&frame->failed, 0ull, 1ull) == 0) *frame->failure = {check, value, low, high};
}

/* `lanes` is a power of two up to a warp, or the whole block. `spread` teams share a task's rows, side by side. */
struct Team {
    u32 lane, lanes, number, task, tasks, column, column_step;

    __device__ __forceinline__ Team(u32 thread, u32 lanes, u32 spread, u32 tasks)
        : lane(thread & (lanes - 1)), lanes(lanes), number(thread / lanes), task(number / spread), tasks(tasks),
          column(number % spread * lanes + lane), column_step(spread * lanes) {}

    __device__ __forceinline__ u32 mask() const {
        return lanes >= WARP ? ~0u : ((1u << lanes) - 1) << (threadIdx.x % WARP - lane);
    }

    /* What each lane wrote before this, all of them see after it. */
    __device__ __forceinline__ void sync() const {
        if (lanes > WARP) __syncthreads();
        else __syncwarp(mask());
    }
};

INLINE Word *warp_results() {
    __shared__ Word results[BLOCK / WARP];
    return results;
}

/* Combine the lanes' values in a fixed order. Every lane gets the result. */
template <typename T, typename Combine> INLINE T across_lanes(const Team &team, T x, Combine combine) {
    for (u32 half = smaller(team.lanes, WARP) / 2; half; half /= 2) x = combine(x, (T)__shfl_xor_sync(team.mask(), x, half));
    if (team.lanes <= WARP) return x;
    T *results = (T *)warp_results();
    if (team.lane % WARP == 0) results[team.lane / WARP] = x;
    __syncthreads();
    x = results[0];
    for (u32 warp = 1; warp < BLOCK / WARP; warp++) x = combine(x, results[warp]);
    __syncthreads();
    return x;
}

#define for_rows(row, rows) for (i64 row = team.task; row < (rows); row += team.tasks)
#define for_columns(j, columns) for (i64 j = team.column; j < (columns); j += team.column_step)
