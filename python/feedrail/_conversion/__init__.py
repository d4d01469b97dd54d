"""Between Arrow and the values of Python, NumPy, pandas and torch: exact, or an error."""
