/* The runtime's arithmetic without Python. Arrays come from stdin and go to stdout, as raw bytes.
 *
 * Built with FUNCTIONS, `arithmetic COUNT` applies each of them to a vector. Otherwise,
 * `arithmetic M N K TASKS A_ROW A_COLUMN B_ROW B_COLUMN` multiplies two matrices with these strides. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>

#include "pool.h"

static ELEMENT *read_array(i64 count) {
    ELEMENT *array = calloc(count + 1, sizeof(ELEMENT));
    if (fread(array, sizeof(ELEMENT), count, stdin) != count) exit(1);
    return array;
}

#ifdef FUNCTIONS
#include "functions.h"

#define V JOIN(ELEMENT, WIDTH)
#define APPLY(name) APPLY_WITH(name, WIDTH)
#define APPLY_WITH(name, width) \
    for_vectors(width, 0, count, { store(V, y + j, JOIN(name##_, V)(load(V, x + j, n)), n); }); \
    fwrite(y, sizeof *y, count, stdout);

static void compute(const i64 *numbers) {
    const i64 count = numbers[0];
    ELEMENT *x = read_array(count), *y = calloc(count, sizeof *y);
    FUNCTIONS
}
#else
#define T ELEMENT
#define NESTED 0
#include "product.c"

static void compute(const i64 *numbers) {
    const i64 m = numbers[0], n = numbers[1], k = numbers[2];
    Product p = {m, n, k, numbers[3], .c = calloc(m * n + 1, sizeof(T)), .c_stride = n};
    p.a = (Matrix){read_array(m * k), numbers[4], numbers[5]};
    p.b = (Matrix){read_array(k * n), numbers[6], numbers[7]};
    pthread_key_create(&scratch_key, release_scratch);
    multiply(&(Runtime){parallel, launch_tasks, thread_scratch}, &p);
    fwrite(p.c, sizeof(T), m * n, stdout);
}
#endif

int main(int count, char **words) {
    i64 numbers[8];
    for (int i = 1; i < count; i++) numbers[i - 1] = atoll(words[i]);
    set_float_mode(float_mode() | FLUSH_DENORMALS);
    compute(numbers);
}
