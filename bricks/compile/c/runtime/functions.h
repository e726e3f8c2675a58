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

DEFINE_THREEFRY(u32v)
DEFINE_THREEFRY(u32h)
