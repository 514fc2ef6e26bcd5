// What the stand-ins for both languages build on.
#pragma once
#include "interface.h"

#define AF_UNWATCHED __attribute__((no_sanitize("thread")))
#ifdef __APPLE__
#define AF_THREADGROUP_SECTION "__DATA,af_threadgroup"
#else
#define AF_THREADGROUP_SECTION "af_threadgroup"
#endif

// All fibers share one copy, in a section of its own that can be measured and watched.
#define AF_THREADGROUP static volatile __attribute__((section(AF_THREADGROUP_SECTION)))

static const af_services *af_host;
AF_UNWATCHED static void af_barrier(bool orders, int site) { af_host->barrier(orders, site); }
AF_UNWATCHED static unsigned af_shuffle(unsigned value, af_shuffle_kind kind, unsigned operand, int site) {
    return af_host->shuffle(value, kind, operand, site);
}

inline unsigned af_to_half(float value) {
    const float size = __builtin_fabsf(value);
    const unsigned rest = __builtin_bit_cast(unsigned, size), sign = __builtin_bit_cast(unsigned, value) >> 16 & 0x8000;
    if (!(size < 65520.0f)) return sign | (size != size ? 0x7e00 : 0x7c00);
    if (size < 0x1p-14f) return sign | unsigned(__builtin_rintf(size * 0x1p24f));
    return sign | (rest - 0x38000000 + 0xfff + (rest >> 13 & 1)) >> 13;
}

inline float af_from_half(unsigned bits) {
    const unsigned rest = (bits & 0x7fff) << 13;
    const float size = rest < 0x00800000 ? float(rest) * 0x1p-37f
                                         : __builtin_bit_cast(float, rest + (rest < 0x0f800000 ? 0x38000000 : 0x70000000));
    return bits & 0x8000 ? -size : size;
}
