// A minimal context switch: swapcontext makes a system call each time, and is twenty times slower.
#pragma once
#include <cstdint>

// Saves the callee-saved registers on this stack, stores it in *from, and resumes the stack `to`.
void switch_stack(void **from, void *to) asm("af_switch_stack");

#if defined(__x86_64__)
asm(R"(
    .text
af_switch_stack:
    pushq %rbp; pushq %rbx; pushq %r12; pushq %r13; pushq %r14; pushq %r15
    movq %rsp, (%rdi)
    movq %rsi, %rsp
    popq %r15; popq %r14; popq %r13; popq %r12; popq %rbx; popq %rbp
    popq %rax
    jmpq *%rax
)");
constexpr int frame_words = 8, resume_word = 6;
#elif defined(__aarch64__)
asm(R"(
    .text
    .p2align 2
af_switch_stack:
    sub sp, sp, #160
    stp x19, x20, [sp, #0]
    stp x21, x22, [sp, #16]
    stp x23, x24, [sp, #32]
    stp x25, x26, [sp, #48]
    stp x27, x28, [sp, #64]
    stp x29, x30, [sp, #80]
    stp d8, d9, [sp, #96]
    stp d10, d11, [sp, #112]
    stp d12, d13, [sp, #128]
    stp d14, d15, [sp, #144]
    mov x2, sp
    str x2, [x0]
    mov sp, x1
    ldp x19, x20, [sp, #0]
    ldp x21, x22, [sp, #16]
    ldp x23, x24, [sp, #32]
    ldp x25, x26, [sp, #48]
    ldp x27, x28, [sp, #64]
    ldp x29, x30, [sp, #80]
    ldp d8, d9, [sp, #96]
    ldp d10, d11, [sp, #112]
    ldp d12, d13, [sp, #128]
    ldp d14, d15, [sp, #144]
    add sp, sp, #160
    ret
)");
constexpr int frame_words = 20, resume_word = 11;
#else
#error "the Metal emulator runs on x86-64 and 64-bit Arm"
#endif

// A stack that, once switched to, calls `entry`, which must never return.
inline void *fresh_stack(char *aligned_top, void (*entry)()) {
    auto *frame = reinterpret_cast<std::uintptr_t *>(aligned_top) - frame_words;
    frame[resume_word] = reinterpret_cast<std::uintptr_t>(entry);
    return frame;
}
