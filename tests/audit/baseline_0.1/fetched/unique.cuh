inline void deduplicate(int* a, int* b) { thrust::unique(a, b); }
