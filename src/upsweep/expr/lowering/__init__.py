"""NumPy's meaning of each cast and ufunc, spelled out once in the steps that back ends render."""
