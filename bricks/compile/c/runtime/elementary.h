/* Elementary functions on one vector type V with elements T, within a few ulp. Included once for each type.
 *
 * The single-precision polynomials are minimax fits, and the double-precision ones are Taylor series. */

#define NAME(function) JOIN(function##_, V)
#define BITS MASK_OF(V)
#define K(x) splat(V, (T)(x))
#define FRACTION_BITS (SINGLE ? 23 : 52)
#define BIAS (SINGLE ? 127 : 1023)
#define SIGN ((BITS)K(-0.0))
#define LN2_HIGH (SINGLE ? 0x1.62e4p-1 : 0x1.62e42feep-1)
#define LN2_LOW (SINGLE ? 0x1.7f7d1cf79abcap-20 : 0x1.a39ef35793c76p-33)
/* Adding this rounds to a whole number, which the low bits of the sum then hold. */
#define ROUNDER (SINGLE ? 0x1.8p23 : 0x1.8p52)
#if SINGLE
#define PACKED "ps"
#else
#define PACKED "pd"
#endif

#define POLYNOMIAL(x, ...) ({ \
    const T coefficients[] = {__VA_ARGS__}; \
    V sum = K(coefficients[0]); \
    _Pragma("GCC unroll 16") for (u64 i = 1; i < sizeof coefficients / sizeof(T); i++) \
        sum = NAME(fma)(sum, x, K(coefficients[i])); \
    sum; })

INLINE V NAME(magnitude)(V x) { return (V)((BITS)x & ~SIGN); }
INLINE V NAME(with_sign_of)(V x, V source) { return (V)(((BITS)x & ~SIGN) | ((BITS)source & SIGN)); }

/* These two keep a NaN in x. */
#if defined(AVX512) || defined(AVX2)
INLINE V NAME(at_least)(V x, V low) { __asm__("vmax" PACKED " %1, %2, %0" : "=v"(x) : "v"(x), "v"(low)); return x; }
INLINE V NAME(at_most)(V x, V high) { __asm__("vmin" PACKED " %1, %2, %0" : "=v"(x) : "v"(x), "v"(high)); return x; }
INLINE V NAME(sqrt)(V x) { __asm__("vsqrt" PACKED " %1, %0" : "=v"(x) : "v"(x)); return x; }
#else
INLINE V NAME(at_least)(V x, V low) { return blend(V, x < low, low, x); }
INLINE V NAME(at_most)(V x, V high) { return blend(V, x > high, high, x); }
INLINE V NAME(sqrt)(V x) { return each_lane(V, LANES_OF(V), SINGLE ? __builtin_sqrtf(x[l]) : __builtin_sqrt(x[l])); }
#endif

/* x * 2^n for a whole n that may lie a little outside the range of exponents. */
INLINE V NAME(times_power_of_two)(V x, V n) {
#ifdef AVX512
    __asm__("vscalef" PACKED " %2, %1, %0" : "=v"(x) : "v"(x), "v"(n));
    return x;
#else
    V half = NAME(fma)(n, K(0.5), K(ROUNDER + BIAS)), rest = n - (half - K(ROUNDER + BIAS)) + K(ROUNDER + BIAS);
    return x * (V)((BITS)half << FRACTION_BITS) * (V)((BITS)rest << FRACTION_BITS);
#endif
}

/* Write x as n * log(2) + r, and return exp(r) - 1. */
INLINE V NAME(reduced_expm1)(V x, V *n) {
    *n = NAME(fma)(x, K(1.4426950408889634), K(ROUNDER)) - K(ROUNDER);
    V r = NAME(fma)(*n, K(-LN2_LOW), NAME(fma)(*n, K(-LN2_HIGH), x));
#if SINGLE
    V tail = POLYNOMIAL(r, 0.00139464574, 0.00836658917, 0.0416662821, 0.16666543, 0.5);
#else
    V tail = POLYNOMIAL(r, 1. / 6227020800, 1. / 479001600, 1. / 39916800, 1. / 3628800, 1. / 362880, 1. / 40320,
                        1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 0.5);
#endif
    return NAME(fma)(tail, r * r, r);
}

INLINE V NAME(exp)(V x) {
    V n, bounded = NAME(at_most)(NAME(at_least)(x, K(SINGLE ? -105 : -750)), K(SINGLE ? 89 : 710));
    V rest = NAME(reduced_expm1)(bounded, &n);
    return NAME(times_power_of_two)(rest + 1, n);
}

/* For |x| up to 50, where 2^n is an ordinary number. */
INLINE V NAME(moderate_expm1)(V x) {
    V n, rest = NAME(reduced_expm1)(x, &n), power = NAME(times_power_of_two)(K(1), n);
    return NAME(fma)(rest, power, power - 1);
}

INLINE V NAME(expm1)(V x) {
    return blend(V, x > 50, NAME(exp)(x), NAME(moderate_expm1)(NAME(at_least)(x, K(-50))));
}

INLINE V NAME(tanh)(V x) {
    V e = NAME(moderate_expm1)(NAME(at_most)(NAME(at_least)(x + x, K(-50)), K(50)));
    return e / (e + 2);
}

INLINE V NAME(sigmoid)(V x) { return 1 / (1 + NAME(exp)(-x)); }

/* Write x as 2^n * m with m near 1; then log(m) = 2 * atanh((m - 1) / (m + 1)). */
INLINE V NAME(log)(V x) {
    BITS exponent = ((BITS)x - (BITS)K(0.7071067811865476)) >> FRACTION_BITS;
    V n = (V)(exponent + (BITS)K(ROUNDER)) - K(ROUNDER), f = (V)((BITS)x - (exponent << FRACTION_BITS)) - 1;
    V s = f / (f + 2), z = s * s;
#if SINGLE
    V tail = z * POLYNOMIAL(z, 2. / 9, 2. / 7, 2. / 5, 2. / 3);
#else
    V tail = z * POLYNOMIAL(z, 2. / 21, 2. / 19, 2. / 17, 2. / 15, 2. / 13, 2. / 11, 2. / 9, 2. / 7, 2. / 5, 2. / 3);
#endif
    V result = NAME(fma)(n, K(LN2_HIGH), f + NAME(fma)(s, tail - f, n * K(LN2_LOW)));
    result = blend(V, x < K(__builtin_inf()), result, x);
    return blend(V, x <= 0, blend(V, x == 0, K(-__builtin_inf()), K(__builtin_nan(""))), result);
}

/* The second term makes up for what rounding 1 + x lost. */
INLINE V NAME(log1p)(V x) {
    V u = 1 + x, lost = (x - (u - 1)) / u;
    return NAME(log)(u) + blend(V, lost == lost, lost, K(0));
}

INLINE V NAME(softplus)(V x) { return NAME(at_least)(x, K(0)) + NAME(log1p)(NAME(exp)(-NAME(magnitude)(x))); }

INLINE V NAME(erf)(V x) {
#if SINGLE
    V z = x * x, beyond = NAME(at_most)(NAME(magnitude)(x), K(4)) - 1;
    V near = x * POLYNOMIAL(z, 7.88912297e-05, -0.000802084244, 0.00518953549, -0.0268544447, 0.112836002,
                            -0.376126271, 1.12837917);
    V log_erfc = POLYNOMIAL(beyond, -2.12942105e-05, 0.000287675111, -0.00200868145, 0.0100437006, -0.0415623587,
                            -0.843107287, -2.6389675, -1.84960551);
    return blend(V, z < 1, near, NAME(with_sign_of)(1 - NAME(exp)(log_erfc), x));
#else
    return each_lane(V, LANES_OF(V), __builtin_erf(x[l]));
#endif
}

/* sin(x + quarters * pi / 2). Beyond where three parts of pi / 2 reduce x exactly, the C library takes over. */
INLINE V NAME(shifted_sin)(V x, int quarters) {
    BITS large = NAME(magnitude)(x) > 8192;
    int by_library = !SINGLE;
    for (int l = 0; l < LANES_OF(V); l++) by_library |= large[l];
    V rounded = NAME(fma)(x, K(0.6366197723675814), K(ROUNDER)), n = rounded - K(ROUNDER);
    V r = NAME(fma)(n, K(-0x1.fb4p-12), NAME(fma)(n, K(-0x1.92p0), x));
    r = NAME(fma)(n, K(-0x1.68c234c4c6629p-39), NAME(fma)(n, K(-0x1.444p-24), r));
    V z = r * r, sine = NAME(fma)(r * z, POLYNOMIAL(z, 1. / 362880, -1. / 5040, 1. / 120, -1. / 6), r);
    V cosine = POLYNOMIAL(z, -1. / 3628800, 1. / 40320, -1. / 720, 1. / 24, -0.5, 1);
    BITS quadrant = (BITS)rounded + quarters;
    V result = (V)((BITS)blend(V, (quadrant & 1) != 0, cosine, sine) ^ (((quadrant & 2) != 0) & SIGN));
    if (__builtin_expect(by_library, !SINGLE))
        for (int l = 0; l < LANES_OF(V); l++)
            if (!SINGLE || large[l]) result[l] = quarters ? __builtin_cos(x[l]) : __builtin_sin(x[l]);
    return result;
}

INLINE V NAME(sin)(V x) { return NAME(shifted_sin)(x, 0); }
INLINE V NAME(cos)(V x) { return NAME(shifted_sin)(x, 1); }

#undef V
#undef T
#undef SINGLE
#undef PACKED
#undef K
