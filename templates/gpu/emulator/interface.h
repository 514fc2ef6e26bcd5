// What a compiled kernel, the emulator's runtime and Python know about each other.
#pragma once

struct af_thread_ids {
    unsigned thread_position_in_grid, threads_per_grid;
    unsigned threadgroup_position_in_grid, threadgroups_per_grid;
    unsigned thread_position_in_threadgroup, thread_index_in_threadgroup, threads_per_threadgroup;
    unsigned simdgroup_index_in_threadgroup, simdgroups_per_threadgroup;
    unsigned thread_index_in_simdgroup, threads_per_simdgroup;
};

enum af_shuffle_kind { af_from_lane, af_from_xor, af_from_above, af_from_below };

// A kernel's only ways out. `site` is the source line of the call.
struct af_services {
    void (*access)(const void *address, unsigned long size, bool is_write);
    void (*vector_access)(const void *address, unsigned long size, bool is_write);
    const af_thread_ids *(*ids)();
    void (*barrier)(bool orders_threadgroup_memory, int site);
    unsigned (*shuffle)(unsigned value, af_shuffle_kind kind, unsigned operand, int site);
};

struct af_compiled_kernel {
    void (*run_thread)(void *const *buffers, const af_thread_ids *ids);
    const af_services **services;
    char *threadgroup_start, *threadgroup_end;
};
