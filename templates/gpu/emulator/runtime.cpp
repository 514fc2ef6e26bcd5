// Runs a dispatch with one fiber for each thread of a threadgroup.
//
// A SIMD group runs all the way to the next barrier before another starts, which is the schedule
// least kind to a missing barrier.
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "fiber.h"
#include "flushing.h"
#include "memory.h"

namespace {

constexpr unsigned long max_threads = 1024, max_shared_bytes = 32 * 1024, stack_bytes = 256 * 1024;

enum class Status { runnable, at_shuffle, at_barrier, finished };

struct Fiber {
    void *stack;
    char *lowest;
    Status status;
    int site;
    bool orders_memory;
    unsigned posted, source_lane, distance, received;
    af_thread_ids ids;
    std::vector<const char *> reads;
};

struct Dispatch {
    af_launch &launch;
    const af_compiled_kernel &kernel;
    SharedMemory shared;
    std::vector<Fiber> fibers;
    Fiber *running = nullptr;
    void *scheduler = nullptr;

    bool faulted() const { return launch.fault[0]; }
    void fault(const Fiber &fiber, const char *what) {
        std::snprintf(launch.fault, sizeof launch.fault, "%s (thread %u of threadgroup %u)", what,
                      fiber.ids.thread_index_in_threadgroup, fiber.ids.threadgroup_position_in_grid);
    }
} *current;

void suspend(Status status, int site) {
    Fiber &self = *current->running;
    self.status = status, self.site = site;
    switch_stack(&self.stack, current->scheduler);
}

void on_access(const void *pointer, unsigned long size, bool is_write) {
    Fiber &self = *current->running;
    const char *address = static_cast<const char *>(pointer);
    if (address >= self.lowest && address < self.lowest + stack_bytes) return;
    const char *problem = nullptr;
    if (const int buffer = find_buffer(current->launch, address, size, is_write); buffer >= 0) {
        if (!is_write) current->launch.bytes_read[buffer] += size;
        if (!is_write && buffer == 0 && current->launch.counts_lanes) self.reads.push_back(address);
    } else if (current->shared.contains(address, size)) {
        problem = current->shared.access(address, size, is_write, self.ids.thread_index_in_threadgroup);
    } else {
        problem = is_write ? "out-of-bounds write" : "out-of-bounds read";
    }
    if (!problem) return;
    current->fault(self, problem);
    suspend(Status::finished, 0);
}

void on_vector_access(const void *pointer, unsigned long size, bool is_write) {
    const bool is_buffer = find_buffer(current->launch, static_cast<const char *>(pointer), size, is_write) >= 0;
    if (!is_buffer || reinterpret_cast<std::uintptr_t>(pointer) % size == 0) return on_access(pointer, size, is_write);
    current->fault(*current->running, "misaligned vector access");
    suspend(Status::finished, 0);
}

const af_thread_ids *ids() { return &current->running->ids; }

void on_barrier(bool orders_memory, int site) {
    current->running->orders_memory = orders_memory;
    suspend(Status::at_barrier, site);
}

unsigned on_shuffle(unsigned value, af_shuffle_kind kind, unsigned operand, int site) {
    Fiber &self = *current->running;
    const unsigned lane = self.ids.thread_index_in_simdgroup, width = self.ids.threads_per_simdgroup;
    const unsigned above = lane + operand < width ? lane + operand : lane;
    const unsigned sources[] = {operand, lane ^ operand, above, lane >= operand ? lane - operand : lane};
    self.posted = value, self.source_lane = sources[kind];
    self.distance = kind == af_from_xor ? operand : width;
    suspend(Status::at_shuffle, site);
    return self.received;
}

const af_services services = {on_access, on_vector_access, ids, on_barrier, on_shuffle};

void thread_main() {
    current->kernel.run_thread(current->launch.buffers, &current->running->ids);
    suspend(Status::finished, 0);
}

// Until each lane has finished or waits at a barrier. Lanes that shuffle with near neighbours go first,
// while those that have left that branch wait for them, as on a GPU.
void run_simd_group(Dispatch &d, Fiber *lanes, unsigned long count) {
    for (bool shuffled = true; shuffled && !d.faulted();) {
        for (unsigned long k = 0; k < count && !d.faulted(); k++) {
            d.running = &lanes[d.launch.reverse ? count - 1 - k : k];
            if (d.running->status == Status::runnable) switch_stack(&d.scheduler, d.running->stack);
        }
        unsigned nearest = ~0u;
        for (Fiber *lane = lanes; lane < lanes + count; lane++) {
            if (lane->status == Status::at_shuffle) nearest = std::min(nearest, lane->distance);
        }
        const auto goes = [&](const Fiber *lane) { return lane->status == Status::at_shuffle && lane->distance == nearest; };
        shuffled = false;
        for (Fiber *lane = lanes; lane < lanes + count && !d.faulted(); lane++) {
            if (!goes(lane)) continue;
            const Fiber *source = lane->source_lane < count ? &lanes[lane->source_lane] : nullptr;
            if (!source || !goes(source) || source->site != lane->site) {
                return d.fault(*lane, "shuffle from an inactive lane");
            }
            lane->received = source->posted, shuffled = true;
        }
        for (Fiber *lane = lanes; lane < lanes + count; lane++) {
            if (goes(lane)) lane->status = Status::runnable;
        }
    }
}

void run_threadgroup(Dispatch &d) {
    const unsigned long threads = d.launch.threads, width = d.launch.simd_width;
    const unsigned long simd_groups = (threads + width - 1) / width;
    d.shared.start_threadgroup();
    for (;;) {
        for (unsigned long k = 0; k < simd_groups; k++) {
            const unsigned long first = (d.launch.reverse ? simd_groups - 1 - k : k) * width;
            run_simd_group(d, &d.fibers[first], std::min(width, threads - first));
        }
        if (d.faulted()) return;
        const Status status = d.fibers[0].status;
        for (Fiber &fiber : d.fibers) {
            if (fiber.status != status || fiber.site != d.fibers[0].site) {
                return d.fault(fiber, "divergent barrier: the threads do not all reach the same one");
            }
            fiber.status = Status::runnable;
        }
        if (status == Status::finished) return;
        if (d.fibers[0].orders_memory) d.shared.pass_barrier();
    }
}

void start_fiber(Dispatch &d, char *stacks, unsigned group, unsigned index) {
    const unsigned threads = d.launch.threads, groups = d.launch.threadgroups, width = d.launch.simd_width;
    Fiber &fiber = d.fibers[index];
    fiber.ids = {group * threads + index, groups * threads, group, groups, index, index, threads,
                 index / width, (threads + width - 1) / width, index % width, width};
    fiber.lowest = stacks + index * stack_bytes;
    // Staggered, or the tops of all the stacks would compete for one set of the cache.
    fiber.stack = fresh_stack(fiber.lowest + stack_bytes - index % 64 * 320, thread_main);
    fiber.status = Status::runnable;
    fiber.reads.clear();
}

void count_neighbours(Dispatch &d) {
    for (unsigned long t = 1; t < d.fibers.size(); t++) {
        if (d.fibers[t].ids.thread_index_in_simdgroup == 0) continue;
        const auto &before = d.fibers[t - 1].reads, &own = d.fibers[t].reads;
        for (unsigned long k = 0; k < std::min(before.size(), own.size()); k++) {
            d.launch.lane_pairs++;
            d.launch.neighbouring += std::labs(own[k] - before[k]) <= 16;
        }
    }
}

const char *broken_limit(const af_launch &launch, const af_compiled_kernel &kernel) {
    if (kernel.threadgroup_end - kernel.threadgroup_start > long(max_shared_bytes)) {
        return "more than 32 KB of threadgroup memory";
    }
    if (launch.threads == 0 || launch.threadgroups == 0) return "an empty dispatch";
    if (launch.threads > max_threads) return "more than 1024 threads in a threadgroup";
    return launch.threads * launch.threadgroups >> 32 ? "a grid of 2^32 threads or more" : nullptr;
}

}  // namespace

// Not reentrant. On a fault it stops, and leaves a message in launch->fault.
extern "C" void af_emulate(const af_compiled_kernel *kernel, af_launch *launch) {
    static void *const stacks =
        mmap(nullptr, max_threads * stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    const char *problem = stacks == MAP_FAILED ? "no memory for stacks" : broken_limit(*launch, *kernel);
    if (problem) {
        std::snprintf(launch->fault, sizeof launch->fault, "%s", problem);
        return;
    }
    Dispatch d{*launch, *kernel, {kernel->threadgroup_start, kernel->threadgroup_end},
               std::vector<Fiber>(launch->threads)};
    const FlushingMode mode(launch->flush_to_zero);
    current = &d;
    *kernel->services = &services;
    for (unsigned long k = 0; k < launch->threadgroups && !d.faulted(); k++) {
        const unsigned group = launch->reverse ? launch->threadgroups - 1 - k : k;
        for (unsigned index = 0; index < launch->threads; index++) {
            start_fiber(d, static_cast<char *>(stacks), group, index);
        }
        run_threadgroup(d);
        if (launch->counts_lanes) count_neighbours(d);
    }
    current = nullptr;
}
