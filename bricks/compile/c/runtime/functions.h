/* The functions that elementwise primitives name. Any other name is taken from the C library, a lane at a time. */
#pragma once
#include "vector.h"

#define V f32v
#define T f32
#define SINGLE 1
#include "elementary.h"
#define V f32h
#define T f32
#define SINGLE 1
#include "elementary.h"
#define V f64h
#define T f64
#define SINGLE 0
#include "elementary.h"

/* Scalars go through the vector code, so that a value does not depend on the loop that computed it. */
#define SCALAR(name, T) INLINE T name##_##T(T x) { return name##_##T##h(splat(T##h, x))[0]; }
#define SCALARS(name) SCALAR(name, f32) SCALAR(name, f64)
SCALARS(exp) SCALARS(expm1) SCALARS(log) SCALARS(log1p) SCALARS(tanh) SCALARS(sigmoid) SCALARS(softplus)
SCALARS(sqrt) SCALARS(erf) SCALARS(sin) SCALARS(cos)

/* Threefry-2x32 with 20 rounds, as in bricks/graph/random.py. It leaves its result in x0 and x1. */
#define THREEFRY(V) \
    const V keys[] = {key0, key1, key0 ^ key1 ^ 0x1BD11BDA}; \
    x0 += key0, x1 += key1; \
    _Pragma("GCC unroll 20") for (u32 turn = 0; turn < 20; turn++) { \
        const int rotation = (const int[]){13, 15, 26, 6, 17, 29, 16, 24}[turn % 8]; \
        x0 += x1; \
        x1 = (x1 << rotation | x1 >> (32 - rotation)) ^ x0; \
        if (turn % 4 == 3) x0 += keys[(turn / 4 + 1) % 3], x1 += keys[(turn / 4 + 2) % 3] + (turn / 4 + 1); \
    }
#define DEFINE_THREEFRY(V) INLINE V threefry_##V(V key0, V key1, V x0, V x1) { THREEFRY(V) return x0; }
DEFINE_THREEFRY(u32) DEFINE_THREEFRY(u32v) DEFINE_THREEFRY(u32h)

INLINE u64 derive_key_u64(u64 key, u64 number) {
    u32 key0 = key, key1 = key >> 32, x0 = number, x1 = number >> 32;
    THREEFRY(u32)
    return x0 | (u64)x1 << 32;
}

#define DEFINE_FLOAT_DIVISION(T, suffix) \
    INLINE T mod_##T(T a, T b) { \
        T rest = __builtin_fmod##suffix(a, b); \
        return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest; \
    } \
    INLINE T floor_div_##T(T a, T b) { \
        T rest = __builtin_fmod##suffix(a, b); \
        return b == 0 ? a / b : __builtin_rint##suffix((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0)); \
    }
DEFINE_FLOAT_DIVISION(f32, f)
DEFINE_FLOAT_DIVISION(f64, )

/* As in NumPy, dividing an integer by zero gives zero. */
#define DEFINE_INTEGER_DIVISION(T, quotient) \
    INLINE T floor_div_##T(T a, T b) { return quotient; } \
    INLINE T mod_##T(T a, T b) { return b ? a - (u64)floor_div_##T(a, b) * b : 0; }
#define DEFINE_DIVISIONS(bits) \
    DEFINE_INTEGER_DIVISION(i##bits, floor_divide(a, b)) DEFINE_INTEGER_DIVISION(u##bits, b ? a / b : 0)
DEFINE_DIVISIONS(8) DEFINE_DIVISIONS(16) DEFINE_DIVISIONS(32) DEFINE_DIVISIONS(64)

/* Step up to where the asymptotic series converges (Abramowitz and Stegun, 6.4.6 and 6.4.11). */
static __attribute__((unused)) f64 polygamma_f64(f64 n, f64 x) {
    static const f64 bernoulli[] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730};
    if (!(x > -1e6) || !(n >= 0 && n <= 100) || (x <= 0 && x == __builtin_floor(x))) return __builtin_nan("");
    n = __builtin_floor(n);
    f64 factorial = __builtin_tgamma(n + 1), sum = 0;
    for (; x < 20 + n; x++) sum += factorial / __builtin_pow(x, n + 1);
    f64 term = factorial / __builtin_pow(x, n);
    sum += (n ? term / n : -__builtin_log(x)) + term / (2 * x);
    for (int k = 1; k <= 6; k++) {
        term *= (k > 1 ? 2 * k + n - 2 : 1) * (2 * k + n - 1) / (2 * k * (2 * k - 1) * x * x);
        sum += bernoulli[k - 1] * term;
    }
    return (i64)n % 2 ? sum : -sum;
}
INLINE f32 polygamma_f32(f32 n, f32 x) { return polygamma_f64(n, x); }
