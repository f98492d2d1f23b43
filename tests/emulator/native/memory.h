// Poisoned memory between inaccessible pages. An overrun faults at once. A write just before the
// start, or into the padding that aligns the end, is found in the margins after the launch.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

// Far from zero as a count or an index, and enormous as a float of any width.
constexpr char poison = 0x7b;

struct Guarded {
  static constexpr std::size_t front_margin = 64;

  char* mapping = nullptr;
  std::size_t mapped = 0;
  char* end = nullptr; // of the accessible pages
  char* start = nullptr;
  std::size_t size = 0;

  bool reserve(std::size_t capacity) {
    const std::size_t page = sysconf(_SC_PAGESIZE), guard = 16 * page;
    const std::size_t usable = (capacity + front_margin + 16 + page - 1) / page * page;
    mapped = usable + 2 * guard;
    void* const pages = mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return false;
    mapping = static_cast<char*>(pages);
    end = mapping + guard + usable;
    if (mprotect(mapping + guard, usable, PROT_READ | PROT_WRITE) == 0) return true;
    release();
    return false;
  }

  void release() { munmap(mapping, mapped); }

  // Places `bytes` fresh bytes, aligned to 16, as near the end as they go.
  void fill(std::size_t bytes) {
    size = bytes;
    start = end - (bytes + 15) / 16 * 16;
    std::memset(start - front_margin, poison, end - start + front_margin);
  }

  bool margins_intact() const {
    const auto untouched = [](char byte) { return byte == poison; };
    return std::all_of(start - front_margin, start, untouched) &&
           std::all_of(start + size, end, untouched);
  }

  void repair_margins() {
    std::memset(start - front_margin, poison, front_margin);
    std::memset(start + size, poison, end - start - size);
  }

  bool maps(const void* address) const { return mapping <= address && address < mapping + mapped; }
};
