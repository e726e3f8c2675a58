/* What generated code may use on single values, in C and in CUDA alike.
 *
 * The dialect defines INLINE, FUNCTION, UNROLL_FULLY, LIBM(name), INFINITE and NOT_A_NUMBER first. */
#pragma once

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

/* An argument of a kernel: a pointer or a size. */
typedef i64 Word;
#define POINTER(p) ((Word)(p))
#define ADDRESS(word) ((void *)(word))

#define choose(T, condition, a, b) ((condition) ? (T)(a) : (T)(b))

INLINE i64 positive(i64 a) { return a > 0 ? a : 0; }
INLINE i64 smaller(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 larger(i64 a, i64 b) { return a > b ? a : b; }
INLINE f64 largest(f64 a, f64 b) { return a > b ? a : b; }

INLINE i64 floor_divide(i64 a, i64 b) {
    return b == 0 ? 0 : b == -1 ? -a : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

/* An index that may count from the end. A bad one reads element 0, and its check reports it before any update. */
INLINE i64 lookup(i64 index, i64 length) {
    index += index < 0 ? length : 0;
    return (u64)index < (u64)length ? index : 0;
}

/* Threefry-2x32 with 20 rounds, as in bricks/graph/random.py. It leaves its result in x0 and x1. */
#define THREEFRY(V) \
    const V keys[] = {key0, key1, key0 ^ key1 ^ 0x1BD11BDA}; \
    const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24}; \
    x0 += key0, x1 += key1; \
    UNROLL_FULLY for (u32 turn = 0; turn < 20; turn++) { \
        const int rotation = rotations[turn % 8]; \
        x0 += x1; \
        x1 = (x1 << rotation | x1 >> (32 - rotation)) ^ x0; \
        if (turn % 4 == 3) x0 += keys[(turn / 4 + 1) % 3], x1 += keys[(turn / 4 + 2) % 3] + (turn / 4 + 1); \
    }
#define DEFINE_THREEFRY(V) INLINE V threefry_##V(V key0, V key1, V x0, V x1) { THREEFRY(V) return x0; }
DEFINE_THREEFRY(u32)

INLINE u64 derive_key_u64(u64 key, u64 number) {
    u32 key0 = key, key1 = key >> 32, x0 = number, x1 = number >> 32;
    THREEFRY(u32)
    return x0 | (u64)x1 << 32;
}

#define DEFINE_FLOAT_DIVISION(T, suffix) \
    INLINE T mod_##T(T a, T b) { \
        T rest = LIBM(fmod##suffix)(a, b); \
        return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest; \
    } \
    INLINE T floor_div_##T(T a, T b) { \
        T rest = LIBM(fmod##suffix)(a, b); \
        return b == 0 ? a / b : LIBM(rint##suffix)((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0)); \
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
FUNCTION f64 polygamma_f64(f64 n, f64 x) {
    const f64 bernoulli[] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730};
    if (!(x > -1e6) || !(n >= 0 && n <= 100) || (x <= 0 && x == LIBM(floor)(x))) return NOT_A_NUMBER;
    n = LIBM(floor)(n);
    f64 factorial = LIBM(tgamma)(n + 1), sum = 0;
    for (; x < 20 + n; x++) sum += factorial / LIBM(pow)(x, n + 1);
    f64 term = factorial / LIBM(pow)(x, n);
    sum += (n ? term / n : -LIBM(log)(x)) + term / (2 * x);
    for (int k = 1; k <= 6; k++) {
        term *= (k > 1 ? 2 * k + n - 2 : 1) * (2 * k + n - 1) / (2 * k * (2 * k - 1) * x * x);
        sum += bernoulli[k - 1] * term;
    }
    return (i64)n % 2 ? sum : -sum;
}
INLINE f32 polygamma_f32(f32 n, f32 x) { return polygamma_f64(n, x); }
