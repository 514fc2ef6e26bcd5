/* Prints how deep into a painted stack the op `deep` goes, when its caller runs every task. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "af.h"

enum { STACK = 1 << 20, PAINT = 0xa5, ELEMENTS = 300000 };
static double x[ELEMENTS], running[ELEMENTS], best[ELEMENTS];
static int refused;

static void in_turn(void *context, size_t count, void (*task)(void *, size_t), void *argument) {
    (void)context;
    for (size_t i = 0; i < count; i++) task(argument, i);
}

static void *calls(void *unused) {
    const size_t shapes[][3] = {{1, 300000, 1}, {64, 1000, 1}, {1, 3000, 64}, {1, 100000, 3}, {1000, 16, 5}};
    const af_threads threads = {in_turn, NULL, 4};
    for (size_t k = 0; k < sizeof shapes / sizeof *shapes; k++) {
        const size_t *n = shapes[k];
        refused += af_deep_f64(n[0], n[1], n[2], x, n[1] < 256 ? 16 : 256, running, best, &threads) != AF_OK;
    }
    return unused;
}

int main(void) {
    static _Alignas(4096) unsigned char stack[STACK];
    pthread_attr_t attributes;
    pthread_t thread;
    for (size_t i = 0; i < ELEMENTS; i++) x[i] = (double)(i * 7919 % 10007) / 8;
    calls(NULL); /* the first call of a library's function runs the dynamic linker */
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, memset(stack, PAINT, STACK), STACK);
    pthread_create(&thread, &attributes, calls, NULL);
    pthread_join(thread, NULL);
    size_t untouched = 0;
    while (stack[untouched] == PAINT) untouched++;
    printf("%zu\n", STACK - untouched);
    return refused;
}
