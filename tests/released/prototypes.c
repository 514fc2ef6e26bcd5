/* Prototypes of release 0.1. C refuses to compile one that the headers contradict. */
#include "af.h"
#include "af_metal.h"

af_threads *af_pool_create(size_t thread_count);
void af_pool_destroy(af_threads *pool);
af_status af_any_f16(size_t outside, size_t axis, size_t inside, const uint16_t *x, uint8_t *out,
                     const af_threads *threads);
af_status af_any_f16_strided(size_t outside, size_t axis, size_t inside, const uint16_t *x,
                             size_t x_stride, uint8_t *out, const af_threads *threads);
af_status af_any_f16_c4(const size_t *shape, size_t rank, size_t axis, af_c4_order order,
                        const uint16_t *x, uint8_t *out, const af_threads *threads);
af_status af_any_u8(size_t outside, size_t axis, size_t inside, const uint8_t *x, uint8_t *out,
                    const af_threads *threads);
af_status af_any_u8_strided(size_t outside, size_t axis, size_t inside, const uint8_t *x,
                            size_t x_stride, uint8_t *out, const af_threads *threads);
af_status af_any_u8_c4(const size_t *shape, size_t rank, size_t axis, af_c4_order order,
                       const uint8_t *x, uint8_t *out, const af_threads *threads);
af_status af_argmax_f16(size_t outside, size_t axis, size_t inside, const uint16_t *x,
                        int64_t *out, const af_threads *threads);
af_status af_argmax_f16_strided(size_t outside, size_t axis, size_t inside, const uint16_t *x,
                                size_t x_stride, int64_t *out, const af_threads *threads);
af_status af_argmax_u8(size_t outside, size_t axis, size_t inside, const uint8_t *x, int64_t *out,
                       const af_threads *threads);
af_status af_argmax_u8_strided(size_t outside, size_t axis, size_t inside, const uint8_t *x,
                               size_t x_stride, int64_t *out, const af_threads *threads);
af_status af_cross_entropy_f16(size_t outside, size_t axis, size_t inside, const uint16_t *x,
                               const int32_t *label, uint16_t *out, const af_threads *threads);
af_status af_cross_entropy_f16_strided(size_t outside, size_t axis, size_t inside,
                                       const uint16_t *x, size_t x_stride, const int32_t *label,
                                       uint16_t *out, const af_threads *threads);
af_status af_layer_norm_f16(size_t outside, size_t axis, size_t inside, const uint16_t *x,
                            const uint16_t *gamma, const uint16_t *beta, float eps, uint16_t *out,
                            const af_threads *threads);
af_status af_layer_norm_f16_strided(size_t outside, size_t axis, size_t inside, const uint16_t *x,
                                    size_t x_stride, const uint16_t *gamma, const uint16_t *beta,
                                    float eps, uint16_t *out, size_t out_stride,
                                    const af_threads *threads);
af_status af_masked_softmax_f16(size_t outside, size_t axis, size_t inside, const uint16_t *x,
                                const uint8_t *mask, float scale, uint16_t *out,
                                const af_threads *threads);
af_status af_masked_softmax_f16_strided(size_t outside, size_t axis, size_t inside,
                                        const uint16_t *x, size_t x_stride, const uint8_t *mask,
                                        size_t mask_stride, float scale, uint16_t *out,
                                        size_t out_stride, const af_threads *threads);
af_status af_softmax_f16(size_t outside, size_t axis, size_t inside, const uint16_t *x,
                         uint16_t *out, const af_threads *threads);
af_status af_softmax_f16_strided(size_t outside, size_t axis, size_t inside, const uint16_t *x,
                                 size_t x_stride, uint16_t *out, size_t out_stride,
                                 const af_threads *threads);
af_status af_softmax_f16_c4(const size_t *shape, size_t rank, size_t axis, af_c4_order order,
                            const uint16_t *x, uint16_t *out, const af_threads *threads);
af_status af_softmax_qu8_u8(size_t outside, size_t axis, size_t inside, const uint8_t *x,
                            float input_scale, float output_scale, int64_t output_zero_point,
                            uint8_t *out, const af_threads *threads);
af_status af_softmax_qu8_u8_strided(size_t outside, size_t axis, size_t inside, const uint8_t *x,
                                    size_t x_stride, float input_scale, float output_scale,
                                    int64_t output_zero_point, uint8_t *out, size_t out_stride,
                                    const af_threads *threads);
af_status af_var_f16(size_t outside, size_t axis, size_t inside, const uint16_t *x, int64_t ddof,
                     uint16_t *out, const af_threads *threads);
af_status af_var_f16_strided(size_t outside, size_t axis, size_t inside, const uint16_t *x,
                             size_t x_stride, int64_t ddof, uint16_t *out,
                             const af_threads *threads);
extern const char af_any_metal_source[];
af_status af_any_f16_metal_plan(size_t outside, size_t axis, size_t inside,
                                af_metal_limits limits, af_metal_plan *plan);
af_status af_any_f16_strided_metal_plan(size_t outside, size_t axis, size_t inside,
                                        size_t x_stride, af_metal_limits limits,
                                        af_metal_plan *plan);
af_status af_any_f16_c4_metal_plan(const size_t *shape, size_t rank, size_t axis,
                                   af_c4_order order, af_metal_limits limits, af_metal_plan *plan);
af_status af_any_u8_metal_plan(size_t outside, size_t axis, size_t inside, af_metal_limits limits,
                               af_metal_plan *plan);
af_status af_any_u8_strided_metal_plan(size_t outside, size_t axis, size_t inside,
                                       size_t x_stride, af_metal_limits limits,
                                       af_metal_plan *plan);
af_status af_any_u8_c4_metal_plan(const size_t *shape, size_t rank, size_t axis,
                                  af_c4_order order, af_metal_limits limits, af_metal_plan *plan);
extern const char af_argmax_metal_source[];
af_status af_argmax_f16_metal_plan(size_t outside, size_t axis, size_t inside,
                                   af_metal_limits limits, af_metal_plan *plan);
af_status af_argmax_f16_strided_metal_plan(size_t outside, size_t axis, size_t inside,
                                           size_t x_stride, af_metal_limits limits,
                                           af_metal_plan *plan);
af_status af_argmax_u8_metal_plan(size_t outside, size_t axis, size_t inside,
                                  af_metal_limits limits, af_metal_plan *plan);
af_status af_argmax_u8_strided_metal_plan(size_t outside, size_t axis, size_t inside,
                                          size_t x_stride, af_metal_limits limits,
                                          af_metal_plan *plan);
extern const char af_cross_entropy_metal_source[];
af_status af_cross_entropy_f16_metal_plan(size_t outside, size_t axis, size_t inside,
                                          af_metal_limits limits, af_metal_plan *plan);
af_status af_cross_entropy_f16_strided_metal_plan(size_t outside, size_t axis, size_t inside,
                                                  size_t x_stride, af_metal_limits limits,
                                                  af_metal_plan *plan);
extern const char af_layer_norm_metal_source[];
af_status af_layer_norm_f16_metal_plan(size_t outside, size_t axis, size_t inside, float eps,
                                       af_metal_limits limits, af_metal_plan *plan);
af_status af_layer_norm_f16_strided_metal_plan(size_t outside, size_t axis, size_t inside,
                                               size_t x_stride, size_t out_stride, float eps,
                                               af_metal_limits limits, af_metal_plan *plan);
extern const char af_masked_softmax_metal_source[];
af_status af_masked_softmax_f16_metal_plan(size_t outside, size_t axis, size_t inside,
                                           float scale, af_metal_limits limits,
                                           af_metal_plan *plan);
af_status af_masked_softmax_f16_strided_metal_plan(size_t outside, size_t axis, size_t inside,
                                                   size_t x_stride, size_t mask_stride,
                                                   size_t out_stride, float scale,
                                                   af_metal_limits limits, af_metal_plan *plan);
extern const char af_softmax_metal_source[];
af_status af_softmax_f16_metal_plan(size_t outside, size_t axis, size_t inside,
                                    af_metal_limits limits, af_metal_plan *plan);
af_status af_softmax_f16_strided_metal_plan(size_t outside, size_t axis, size_t inside,
                                            size_t x_stride, size_t out_stride,
                                            af_metal_limits limits, af_metal_plan *plan);
af_status af_softmax_f16_c4_metal_plan(const size_t *shape, size_t rank, size_t axis,
                                       af_c4_order order, af_metal_limits limits,
                                       af_metal_plan *plan);
extern const char af_softmax_qu8_metal_source[];
af_status af_softmax_qu8_u8_metal_plan(size_t outside, size_t axis, size_t inside,
                                       float input_scale, float output_scale,
                                       int64_t output_zero_point, af_metal_limits limits,
                                       af_metal_plan *plan);
af_status af_softmax_qu8_u8_strided_metal_plan(size_t outside, size_t axis, size_t inside,
                                               size_t x_stride, size_t out_stride,
                                               float input_scale, float output_scale,
                                               int64_t output_zero_point, af_metal_limits limits,
                                               af_metal_plan *plan);
extern const char af_var_metal_source[];
af_status af_var_f16_metal_plan(size_t outside, size_t axis, size_t inside, int64_t ddof,
                                af_metal_limits limits, af_metal_plan *plan);
af_status af_var_f16_strided_metal_plan(size_t outside, size_t axis, size_t inside,
                                        size_t x_stride, int64_t ddof, af_metal_limits limits,
                                        af_metal_plan *plan);
