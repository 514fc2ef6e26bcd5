/* One dispatch, as Python describes it. cffi reads this file too. */
typedef struct {
    unsigned long threadgroups, threads, simd_width, reverse, flush_to_zero, buffer_count;
    void *buffers[31], *starts[31]; /* as bound; the lowest byte */
    unsigned long sizes[31], writable[31];
    /* Results */
    unsigned long bytes_read[31];
    unsigned long counts_lanes;     /* set by the caller, to have the next two counted */
    unsigned long lane_pairs;       /* reads of buffer 0 by a lane and by the lane before it */
    unsigned long neighbouring;     /* those of the pairs that are at most 16 bytes apart */
    char fault[256];
} af_launch;
