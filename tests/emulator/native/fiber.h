// Stacks, and the switch from one to another.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__x86_64__) && !defined(EMULATOR_PORTABLE_FIBERS)

// swapcontext makes a system call at each switch; saving six registers is a hundred times quicker.
asm(R"(
  .text
  .type switch_stacks, @function
switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");
extern "C" __attribute__((visibility("hidden"))) void switch_stacks(void** save, void* resume);

class Fiber {
public:
  // `body` must never return.
  void prepare(char* stack, std::size_t size, void (*body)()) {
    void** top = reinterpret_cast<void**>(stack + size);
    top[-1] = nullptr; // where a call would have left its return address
    top[-2] = reinterpret_cast<void*>(body);
    saved = top - 8;
  }
  void switch_to(Fiber& next) { switch_stacks(&saved, next.saved); }

private:
  void* saved;
};

#else

#include <ucontext.h>

class Fiber {
public:
  void prepare(char* stack, std::size_t size, void (*body)()) {
    getcontext(&saved);
    saved.uc_stack = {stack, 0, size};
    makecontext(&saved, body, 0);
  }
  void switch_to(Fiber& next) { swapcontext(&saved, &next.saved); }

private:
  ucontext_t saved;
};

#endif
