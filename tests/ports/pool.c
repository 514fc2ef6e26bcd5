/* The Windows pool: its workers take tasks, also after sleeping, and change no bit. */
#include <stdio.h>
#include <string.h>
#include <windows.h>

#include "af.h"

enum { COUNT = 1 << 20, TASKS = 4 };
static float x[COUNT], alone[COUNT], shared[COUNT];

static void note_thread(void *ids, size_t i) { Sleep(100), ((DWORD *)ids)[i] = GetCurrentThreadId(); }

int main(void) {
    af_threads *pool = af_pool_create(TASKS);
    int failed = 0;
    for (size_t i = 0; i < COUNT; i++) x[i] = (float)(i % 97) / 10;
    for (size_t inside = 1; inside < 100; inside = inside * 2 + 1) {
        for (size_t axis = 3; axis < COUNT / inside; axis *= 11) {
            const size_t outside = COUNT / inside / axis;
            failed += af_softmax_f32(outside, axis, inside, x, alone, NULL) != AF_OK;
            failed += af_softmax_f32(outside, axis, inside, x, shared, pool) != AF_OK;
            failed += memcmp(alone, shared, sizeof alone) != 0;
        }
    }
    DWORD ids[TASKS];
    Sleep(50);
    pool->parallel_for(pool->context, TASKS, note_thread, ids);
    failed += ids[0] == ids[TASKS - 1];
    af_pool_destroy(pool);
    printf("pool: %d failed\n", failed);
    return failed;
}
