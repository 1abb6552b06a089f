"""The transform functions, under SciPy's and NumPy's names."""
