"""The IR: its dialects, the builder that writes it, and the evaluator that gives each op its meaning in NumPy."""
