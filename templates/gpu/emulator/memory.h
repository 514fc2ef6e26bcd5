// Judges each memory access that a kernel makes.
#pragma once
#include <cstdint>
#include <vector>

#include "interface.h"
#include "launch.h"

// Threadgroup memory. An epoch is the time between two barriers that order it.
class SharedMemory {
  public:
    SharedMemory(char *start, char *end) : start_(start), bytes_(end - start) {}

    bool contains(const char *address, unsigned long size) const {
        return address >= start_ && address + size <= start_ + bytes_.size();
    }
    void start_threadgroup() { first_epoch_ = ++epoch_; }
    void pass_barrier() { ++epoch_; }

    // What is wrong with this access, or null.
    const char *access(const char *address, unsigned long size, bool is_write, int thread) {
        for (Byte *byte = &bytes_[address - start_]; size--; byte++) {
            if (byte->written == epoch_ && byte->writer != thread) {
                return "missing barrier: another thread has just written this threadgroup memory";
            }
            if (is_write) {
                if (byte->read == epoch_ && byte->reader != thread) {
                    return "missing barrier: another thread has just read this threadgroup memory";
                }
                byte->written = epoch_, byte->writer = thread;
            } else {
                if (byte->written < first_epoch_) {
                    return "read of unwritten threadgroup memory, or a missing barrier after its write";
                }
                byte->reader = byte->read == epoch_ && byte->reader != thread ? several : thread;
                byte->read = epoch_;
            }
        }
        return nullptr;
    }

  private:
    static constexpr int several = -1;
    struct Byte {
        std::uint64_t written = 0, read = 0;
        int writer = 0, reader = 0;
    };
    char *start_;
    std::vector<Byte> bytes_;
    std::uint64_t epoch_ = 0, first_epoch_ = 0;
};

// The bound buffer that may be accessed like this, or -1.
inline int find_buffer(const af_launch &launch, const char *address, unsigned long size, bool is_write) {
    for (unsigned long b = 0; b < launch.buffer_count; b++) {
        const char *start = static_cast<const char *>(launch.starts[b]);
        const bool inside = address >= start && address + size <= start + launch.sizes[b];
        if (inside && (launch.writable[b] || !is_write)) return static_cast<int>(b);
    }
    return -1;
}
