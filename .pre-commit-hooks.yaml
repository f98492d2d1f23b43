- id: upsweep-lint
  name: upsweep lint
  description: Finds Thrust algorithm calls, and CUB used outside a wrapped namespace.
  entry: upsweep lint
  language: python
  files: '(?i)\.(cu|cuh|cc|cpp|cxx|c\+\+|h|hh|hpp|hxx|h\+\+|inl|inc|ipp|tpp|tcc)$'
  # One process must see both files when a call in the baseline moves from one to the other.
  require_serial: true
