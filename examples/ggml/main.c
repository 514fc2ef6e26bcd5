/* Declared ops as custom nodes of a ggml graph, beside ggml's own. Usage: main [THREADS] */
#include <ggml-cpu.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels.h"

enum { RANK = GGML_MAX_DIMS, GROUPS = 32, BLOCK = 32, BLOCK_BYTES = 34, Q4_BLOCK_BYTES = 18, ROUNDS = 40 };
static const float EPS = 1e-5f;

/* One thread's part of an f32 tensor. ggml lists dimensions from the innermost, and counts bytes. */
typedef struct {
    float *data;
    size_t first, shape[RANK];
    ptrdiff_t strides[RANK];
} part;

/* The threads share the `unit`s of ggml's dimension `shared`. */
static part part_of(const struct ggml_tensor *t, int shared, size_t unit, int ith, int nth) {
    const size_t units = (size_t)t->ne[shared] / unit;
    part p = {.first = units * (size_t)ith / (size_t)nth * unit};
    for (int d = 0; d < RANK; d++) {
        p.shape[RANK - 1 - d] = (size_t)t->ne[d];
        p.strides[RANK - 1 - d] = (ptrdiff_t)(t->nb[d] / sizeof(float));
    }
    p.shape[RANK - 1 - shared] = units * (size_t)(ith + 1) / (size_t)nth * unit - p.first;
    p.data = (float *)((char *)t->data + p.first * t->nb[shared]);
    return p;
}

static void softmax(struct ggml_tensor *dst, int ith, int nth, void *unused) {
    const part x = part_of(dst->src[0], 1, 1, ith, nth), y = part_of(dst, 1, 1, ith, nth);
    (void)unused;
    GGML_ASSERT(!kernels_softmax_f32_nd(x.shape, RANK, 1 << 3, x.data, x.strides, y.data, y.strides, NULL));
}

static void rms_norm(struct ggml_tensor *dst, int ith, int nth, void *unused) {
    const part x = part_of(dst->src[0], 1, 1, ith, nth), y = part_of(dst, 1, 1, ith, nth);
    (void)unused;
    GGML_ASSERT(!kernels_rms_norm_f32_nd(x.shape, RANK, 1 << 3, x.data, x.strides, EPS, y.data, y.strides, NULL));
}

/* The channels become two dimensions, and the second of them joins the pixels in the axis. */
static void group_norm(struct ggml_tensor *dst, int ith, int nth, void *unused) {
    const ptrdiff_t group = dst->ne[2] / GROUPS;
    const part x = part_of(dst->src[0], 2, (size_t)group, ith, nth), y = part_of(dst, 2, (size_t)group, ith, nth);
    const size_t shape[] = {x.shape[0], x.shape[1] / (size_t)group, (size_t)group, x.shape[2], x.shape[3]};
    const ptrdiff_t from[] = {x.strides[0], x.strides[1] * group, x.strides[1], x.strides[2], x.strides[3]};
    const ptrdiff_t to[] = {y.strides[0], y.strides[1] * group, y.strides[1], y.strides[2], y.strides[3]};
    (void)unused;
    GGML_ASSERT(!kernels_group_norm_f32_nd(shape, 5, 7 << 2, x.data, from, EPS, y.data, to, NULL));
}

/* A block is an f16 scale and then 32 codes, so the two outputs interleave. For matrices. */
static void q8_0(struct ggml_tensor *dst, int ith, int nth, void *unused) {
    const part x = part_of(dst->src[0], 1, 1, ith, nth);
    char *blocks = (char *)dst->data + x.first * dst->nb[1];
    const size_t shape[] = {x.shape[2], x.shape[3] / BLOCK, BLOCK};
    const ptrdiff_t row = (ptrdiff_t)dst->nb[1], from[] = {x.strides[2], x.strides[3] * BLOCK, x.strides[3]};
    const ptrdiff_t scales[] = {row / 2, BLOCK_BYTES / 2, 0}, codes[] = {row, BLOCK_BYTES, 1};
    (void)unused;
    GGML_ASSERT(!kernels_q8_0_f32_nd(shape, 3, 1 << 2, x.data, from, (uint16_t *)blocks, scales,
                                     (int8_t *)blocks + 2, codes, NULL));
}

/* A Q4_0 matrix times a Q8_0 vector, both read in place. The dimensions are rows, blocks and bytes. */
static void q4_0_product(struct ggml_tensor *dst, int ith, int nth, void *unused) {
    const struct ggml_tensor *matrix = dst->src[0], *vector = dst->src[1];
    const part y = part_of(dst, 0, 1, ith, nth);
    const uint8_t *w = (const uint8_t *)matrix->data + y.first * matrix->nb[1];
    const int8_t *x = vector->data;
    const size_t shape[] = {y.shape[3], (size_t)matrix->ne[0] / BLOCK, BLOCK / 2};
    const ptrdiff_t row = (ptrdiff_t)matrix->nb[1], to[] = {y.strides[3], 0, 0};
    const ptrdiff_t w_codes[] = {row, Q4_BLOCK_BYTES, 1}, w_scales[] = {row / 2, Q4_BLOCK_BYTES / 2, 0};
    const ptrdiff_t x_codes[] = {0, BLOCK_BYTES, 1}, x_scales[] = {0, BLOCK_BYTES / 2, 0};
    (void)unused;
    GGML_ASSERT(!kernels_q4_0_product_u8_nd(shape, 3, 1 << 1, w + 2, w_codes, (const uint16_t *)w, w_scales,
                                            x + 2, x_codes, x + 2 + BLOCK / 2, x_codes,
                                            (const uint16_t *)x, x_scales, y.data, to, NULL));
}

static struct ggml_context *context;
static struct ggml_threadpool *workers;
static int threads;

static struct ggml_tensor *noise(int64_t n0, int64_t n1, int64_t n2, int64_t n3) {
    struct ggml_tensor *t = ggml_new_tensor_4d(context, GGML_TYPE_F32, n0, n1, n2, n3);
    for (int64_t i = 0; i < ggml_nelements(t); i++) ((float *)t->data)[i] = 8 * (float)rand() / (float)RAND_MAX - 4;
    return t;
}

static struct ggml_cgraph *graph_of(struct ggml_tensor *result) {
    struct ggml_cgraph *graph = ggml_new_graph(context);
    return ggml_build_forward_expand(graph, result), graph;
}

static int64_t microseconds(struct ggml_cgraph *graph) {
    static _Alignas(64) uint8_t scratch[1 << 20];
    struct ggml_cplan plan = ggml_graph_plan(graph, threads, workers);
    GGML_ASSERT(plan.work_size <= sizeof scratch);
    plan.work_data = scratch;
    const int64_t start = ggml_time_us();
    GGML_ASSERT(ggml_graph_compute(graph, &plan) == GGML_STATUS_SUCCESS);
    return ggml_time_us() - start;
}

static struct ggml_tensor *declared(ggml_custom_op_t op, enum ggml_type type, struct ggml_tensor *x) {
    return ggml_custom_4d(context, type, x->ne[0], x->ne[1], x->ne[2], x->ne[3], &x, 1, op, GGML_N_TASKS_MAX, NULL);
}

/* As ggml_mul_mat does, it quantises the vector first. */
static struct ggml_tensor *declared_product(struct ggml_tensor *matrix, struct ggml_tensor *vector) {
    struct ggml_tensor *inputs[] = {matrix, declared(q8_0, GGML_TYPE_Q8_0, vector)};
    return ggml_custom_4d(context, GGML_TYPE_F32, matrix->ne[1], 1, 1, 1, inputs, 2, q4_0_product, GGML_N_TASKS_MAX, NULL);
}

static struct ggml_tensor *q4_0_noise(int64_t length, int64_t rows) {
    const struct ggml_tensor *values = noise(length, rows, 1, 1);
    struct ggml_tensor *t = ggml_new_tensor_2d(context, GGML_TYPE_Q4_0, length, rows);
    ggml_quantize_chunk(t->type, values->data, t->data, 0, rows, length, NULL);
    return t;
}

/* ggml itself reads both results back as f32. */
static bool compare(const char *name, struct ggml_tensor *own, struct ggml_tensor *ours, float tolerance) {
    struct ggml_tensor *results[] = {own, ours};
    struct ggml_cgraph *graphs[] = {graph_of(results[0]), graph_of(results[1])};
    int64_t best[] = {INT64_MAX, INT64_MAX};
    for (int round = 0; round < 2 * ROUNDS; round++) {
        const int64_t took = microseconds(graphs[round % 2]);
        if (took < best[round % 2]) best[round % 2] = took;
    }
    for (int k = 0; k < 2; k++) microseconds(graph_of(results[k] = ggml_cast(context, results[k], GGML_TYPE_F32)));
    int64_t wrong = 0;
    for (int64_t i = 0; i < ggml_nelements(own); i++) {
        wrong += !(fabsf(((float *)results[0]->data)[i] - ((float *)results[1]->data)[i]) <= tolerance);
    }
    printf("%-24s%8lld%10lld%7.1fx%s\n", name, (long long)best[0], (long long)best[1],
           (double)best[0] / (double)best[1], wrong ? "  DIFFERENT" : "");
    return !wrong;
}

int main(int argc, char **argv) {
    threads = argc > 1 && atoi(argv[1]) > 0 ? atoi(argv[1]) : 2;
    ggml_cpu_init();
    context = ggml_init((struct ggml_init_params){.mem_size = 256 << 20});
    struct ggml_threadpool_params wanted = ggml_threadpool_params_default(threads);
    workers = ggml_threadpool_new(&wanted);
    struct ggml_tensor *scores = noise(256, 128, 12, 1), *images = noise(32, 32, 320, 2), *fused = noise(3 * 4096, 128, 1, 1);
    struct ggml_tensor *tokens = ggml_view_2d(context, fused, 4096, 128, fused->nb[1], 4096 * sizeof(float));
    struct ggml_tensor *matrix = q4_0_noise(4096, 4096), *vector = noise(4096, 1, 1, 1);

    printf("%d threads; this ggml has %s\n", threads, ggml_cpu_has_avx512() ? "AVX-512" : ggml_cpu_has_avx2() ? "AVX2" : ggml_cpu_has_neon() ? "NEON" : "no AVX2");
    printf("%-24s%8s%10s\n", "microseconds", "ggml", "declared");
    bool agree = compare("softmax", ggml_soft_max(context, scores), declared(softmax, GGML_TYPE_F32, scores), 1e-7f);
    agree &= compare("RMS norm, of a view", ggml_rms_norm(context, tokens, EPS), declared(rms_norm, GGML_TYPE_F32, tokens), 1e-5f);
    agree &= compare("group norm", ggml_group_norm(context, images, GROUPS, EPS), declared(group_norm, GGML_TYPE_F32, images), 1e-5f);
    /* ggml rounds a tie away from zero or to even, depending on its build: one step may differ. */
    agree &= compare("Q8_0, of a view", ggml_cast(context, tokens, GGML_TYPE_Q8_0), declared(q8_0, GGML_TYPE_Q8_0, tokens), 4.01f / 127);
    /* Such a step, times a weight of 4, is 0.13. The results are in the hundreds. */
    agree &= compare("Q4_0 product", ggml_mul_mat(context, matrix, vector), declared_product(matrix, vector), 0.3f);
    puts(agree ? "All agree with ggml." : "FAILED");
    ggml_threadpool_free(workers), ggml_free(context);
    return !agree;
}
