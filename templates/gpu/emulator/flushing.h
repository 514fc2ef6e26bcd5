// While one of these lives, this thread's arithmetic may take and give zero for a subnormal number.
#pragma once
#include <cstdint>

class FlushingMode {
  public:
    explicit FlushingMode(bool flushes) : before_(read()) {
        if (flushes) write(before_ | flushing_bits);
    }
    ~FlushingMode() { write(before_); }

  private:
#if defined(__x86_64__)
    static constexpr std::uint64_t flushing_bits = 1 << 15 | 1 << 6;  // MXCSR's FTZ and DAZ
    static std::uint64_t read() { return __builtin_ia32_stmxcsr(); }
    static void write(std::uint64_t mode) { __builtin_ia32_ldmxcsr(unsigned(mode)); }
#else
    static constexpr std::uint64_t flushing_bits = 1 << 24;  // FPCR's FZ
    static std::uint64_t read() {
        std::uint64_t mode;
        asm volatile("mrs %0, fpcr" : "=r"(mode));
        return mode;
    }
    static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif
    const std::uint64_t before_;
};
