/* Enough of CUDA C++ to run generated kernels on the CPU. Each thread of a block is a fibre; see threads.cpp. */
#include <utility>

#include <math.h>
#include <string.h>

#define __device__
#define __global__
#define __shared__ static
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(threads)
#define DYNAMIC_SHARED(T, name) T *name = (T *)dynamic_shared

struct Index { unsigned x; };
extern "C" {
extern Index threadIdx, blockIdx, gridDim;
extern char *dynamic_shared;
int __syncthreads_or(int);
void __syncwarp(unsigned mask);
long long exchange(unsigned mask, long long value, unsigned source);
}

static inline void __syncthreads() { __syncthreads_or(0); }
static inline double __longlong_as_double(long long bits) { double x; memcpy(&x, &bits, 8); return x; }

__attribute__((no_sanitize("thread"), noinline))
static unsigned long long atomicCAS(unsigned long long *place, unsigned long long from, unsigned long long to) {
    unsigned long long old = *place;
    if (old == from) *place = to;
    return old;
}

template <typename T> static inline T from_lane(unsigned mask, T x, unsigned source) {
    long long bits = 0;
    memcpy(&bits, &x, sizeof x);
    bits = exchange(mask, bits, source);
    memcpy(&x, &bits, sizeof x);
    return x;
}
#define LANE (threadIdx.x % 32)
template <typename T> T __shfl_xor_sync(unsigned mask, T x, unsigned bits) { return from_lane(mask, x, LANE ^ bits); }
template <typename T> T __shfl_sync(unsigned mask, T x, unsigned source, unsigned width) {
    return from_lane(mask, x, LANE - LANE % width + source % width);
}
template <typename T> T __shfl_up_sync(unsigned mask, T x, unsigned reach, unsigned width) {
    return from_lane(mask, x, LANE % width < reach ? LANE : LANE - reach);
}

/* What the emulator learns of a kernel from its type: its parameters' sizes, and how to call it. */
template <typename... Parameter, int... position>
static inline void call(void (*kernel)(Parameter...), void **values, std::integer_sequence<int, position...>) {
    kernel(*(Parameter *)values[position]...);
}
template <typename... Parameter> static inline int sizes_of(void (*)(Parameter...), int *sizes) {
    int count = 0;
    ((sizes[count++] = sizeof(Parameter)), ...);
    return count;
}
template <typename... Parameter> static inline void call(void (*kernel)(Parameter...), void **values) {
    call(kernel, values, std::make_integer_sequence<int, sizeof...(Parameter)>());
}
#define EXPOSE(kernel) \
    extern "C" int sizes_##kernel(int *sizes) { return sizes_of(kernel, sizes); } \
    extern "C" void thread_##kernel(void **values) { call(kernel, values); }
