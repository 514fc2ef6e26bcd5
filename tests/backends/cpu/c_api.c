/* The C contract, on a library named `af` of sum, softmax and softmax_qu8. */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "af.h"

static int failures;
#define EXPECT(holds) (void)((holds) || (failures++, printf("line %d: %s\n", __LINE__, #holds)))

static void refusals(void) {
    const float x[6] = {1, 2, 3, 4, 5, 6};
    float out[6] = {-1};
    const size_t shape[2] = {1, 4};
    EXPECT(af_sum_f32(2, 3, 1, NULL, out, NULL) == AF_INVALID);
    EXPECT(af_sum_f32(2, 3, 1, x, NULL, NULL) == AF_INVALID);
    EXPECT(af_sum_f32_strided(2, 3, 1, x, 2, out, NULL) == AF_INVALID);
    EXPECT(af_sum_f32(SIZE_MAX / 2, 3, 1, x, out, NULL) == AF_INVALID);
    EXPECT(af_sum_f32(1, SIZE_MAX / 2 + 1, 2, x, out, NULL) == AF_INVALID);
    EXPECT(af_softmax_f32_c4(shape, 2, 2, AF_C4_BATCH, x, out, NULL) == AF_INVALID);
    EXPECT(out[0] == -1);
    EXPECT(af_sum_f32(0, 3, 1, NULL, NULL, NULL) == AF_OK);
    EXPECT(af_sum_f32(1, 0, 1, NULL, out, NULL) == AF_OK && out[0] == 0);

    const uint8_t q[3] = {3, 250, 7};
    uint8_t y[3] = {9, 9, 9};
    EXPECT(af_softmax_qu8_u8(1, 3, 1, q, NAN, 1 / 256.0f, 0, y, NULL) == AF_INVALID);
    EXPECT(af_softmax_qu8_u8(1, 3, 1, q, 1, 1 / 256.0f, 256, y, NULL) == AF_INVALID);
    EXPECT(y[0] == 9);
    EXPECT(af_softmax_qu8_u8(1, 3, 1, q, 1, 1 / 255.0f, 3, y, NULL) == AF_OK);
    EXPECT(y[0] == 3 && y[1] == 255 && y[2] == 3);
    EXPECT(af_softmax_qu8_u8(1, 3, 1, q, 0.25f, 1 / 256.0f, 0, y, NULL) == AF_OK);
    EXPECT(y[0] == 0 && y[1] == 255 && y[2] == 0);
}

/* Buffers are exactly as long as their tensors, so that a sanitizer sees any stray access. */
static void one_shape(size_t outside, size_t axis, size_t inside, const af_threads *threads) {
    const size_t stride = axis * inside + 1, size = outside * stride - 1;
    float *x = malloc(size * sizeof *x), *sums = malloc(outside * inside * sizeof *sums);
    uint8_t *q = malloc(size);
    for (size_t i = 0; i < size; i++) x[i] = (float)(i % 7), q[i] = 0;
    for (size_t line = 0; line < outside * inside; line++) {
        q[line / inside * stride + line % axis * inside + line % inside] = 255;
    }
    EXPECT(af_sum_f32_strided(outside, axis, inside, x, stride, sums, threads) == AF_OK);
    EXPECT(af_softmax_f32_strided(outside, axis, inside, x, stride, x, stride, threads) == AF_OK);
    EXPECT(!af_softmax_qu8_u8_strided(outside, axis, inside, q, stride, 1, 1 / 256.0f, 0, q, stride, threads));
    double weights[7];
    for (int k = 0; k < 7; k++) weights[k] = exp(k);
    size_t wrong = 0;
    for (size_t line = 0; line < outside * inside; line++) {
        const size_t first = line / inside * stride + line % inside;
        double sum = 0, total = 0;
        for (size_t a = 0, i = first; a < axis; a++, i += inside) sum += i % 7, total += weights[i % 7];
        wrong += sums[line] != sum;
        for (size_t a = 0, i = first; a < axis; a++, i += inside) {
            wrong += !(fabs(x[i] * total / weights[i % 7] - 1) < 3e-6);
            wrong += q[i] != (a == line % axis ? 255 : 0);
        }
    }
    if (wrong) failures++, printf("wrong at %zu x %zu x %zu\n", outside, axis, inside);
    free(x), free(sums), free(q);
}

/* Softmax over dimensions 0 and 2 of a reversed and broadcast view, and sums of the result. */
static void any_layout(void) {
    const size_t shape[4] = {2, 3, 5, 4};
    const ptrdiff_t x_strides[4] = {-15, 1, 3, 0}, y_strides[4] = {1, 2, 6, 30};
    const ptrdiff_t sum_strides[4] = {99, 4, 99, 1}, flat[4] = {0};
    float x[30], y[120], sums[12] = {0};
    for (int i = 0; i < 30; i++) x[i] = i == 16 ? 100.0f : 0.0f;
    EXPECT(af_softmax_f32_nd(shape, 4, 5, x + 15, x_strides, y, y_strides, NULL) == AF_OK);
    EXPECT(y[0] == 0.1f && y[2] == 1 && y[92] == 1 && y[3] < 1e-30f && y[119] == 0.1f);
    EXPECT(af_sum_f32_nd(shape, 4, 5, y, y_strides, sums, sum_strides, NULL) == AF_OK);
    for (int i = 0; i < 12; i++) EXPECT(fabsf(sums[i] - 1) < 1e-6f);
    EXPECT(af_sum_f32_nd(NULL, 0, 0, x + 16, NULL, sums, NULL, NULL) == AF_OK && sums[0] == 100);

    const ptrdiff_t far[4] = {PTRDIFF_MAX, 1, 1, 1};
    EXPECT(af_softmax_f32_nd(shape, 4, 5, x, flat, y, flat, NULL) == AF_INVALID);
    EXPECT(af_sum_f32_nd(shape, 4, 16, x, flat, sums, sum_strides, NULL) == AF_INVALID);
    EXPECT(af_sum_f32_nd(shape, 4, 5, x, NULL, sums, sum_strides, NULL) == AF_INVALID);
    EXPECT(af_sum_f32_nd(NULL, 4, 5, x, flat, sums, sum_strides, NULL) == AF_INVALID);
    EXPECT(af_sum_f32_nd(shape, 4, 5, NULL, flat, sums, sum_strides, NULL) == AF_INVALID);
    EXPECT(af_sum_f32_nd(shape, 4, 5, x, far, sums, sum_strides, NULL) == AF_INVALID);
    EXPECT(sums[0] == 100);
}

static void packed(size_t channels, size_t axis, af_c4_order order) {
    const size_t shape[3] = {3, channels, 9}, size = 3 * 9 * ((channels + 3) / 4 * 4);
    float *x = calloc(size, sizeof *x);
    EXPECT(af_softmax_f32_c4(shape, 3, axis, order, x, x, NULL) == AF_OK);
    size_t used = 0, zero = 0;
    for (size_t i = 0; i < size; i++) used += fabs(x[i] * shape[axis] - 1) < 1e-6, zero += x[i] == 0;
    EXPECT(used == 3 * 9 * channels && used + zero == size);
    free(x);
}

static void last_to_first(void *context, size_t count, void (*task)(void *, size_t), void *argument) {
    ++*(int *)context;
    while (count--) task(argument, count);
}

static void *shapes(void *unused) {
    const size_t sizes[] = {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 65, 300};
    const size_t count = sizeof sizes / sizeof *sizes;
    for (size_t k = 0; k < count * count; k++) {
        one_shape(k % count ? 2 : 37, sizes[k / count], sizes[k % count], NULL);
    }
    for (size_t k = 0; k < 3 * count; k++) packed(sizes[k / 3], k % 3, k % 2 ? AF_C4_BLOCK : AF_C4_BATCH);
    for (size_t inside = 2; inside < 16; inside++) one_shape(2, 2100 + inside, inside, NULL);
    int calls = 0;
    const af_threads own = {last_to_first, &calls, 4};
    one_shape(1, 200001, 1, &own);
    EXPECT(calls >= 3);
    af_threads *pool = af_pool_create(3);
    one_shape(1, 70001, 3, pool);
    one_shape(500, 400, 1, pool);
    af_pool_destroy(pool);
    return unused;
}

/* With an argument, it also prints how deep into a painted stack the calls went. */
int main(int argc, char **argv) {
    enum { STACK = 1 << 20, PAINT = 0xa5 };
    static _Alignas(4096) unsigned char stack[STACK];
    refusals();
    any_layout();
    if (argc > 1 && !strcmp(argv[1], "stack")) {
        pthread_attr_t attributes;
        pthread_t thread;
        pthread_attr_init(&attributes);
        pthread_attr_setstack(&attributes, memset(stack, PAINT, STACK), STACK);
        pthread_create(&thread, &attributes, shapes, NULL);
        pthread_join(thread, NULL);
        size_t untouched = 0;
        while (stack[untouched] == PAINT) untouched++;
        printf("%zu ", STACK - untouched);
    } else {
        shapes(NULL);
    }
    puts(failures ? "failed" : "ok");
    return failures != 0;
}
