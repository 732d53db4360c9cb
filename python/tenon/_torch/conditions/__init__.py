"""A trace holds only under its conditions: what Python learnt from tensors while it was made.

tracing.py, hooks.py, layouts.py and reads.py record those. shown.py adds what a graph itself shows.
numbers.py, assignments.py and failures.py see to where the tracer departs from Python.
traces.py finds with steps.py and formula.py what each depends on. sifting.py and edges.py drop
those that make no difference, and checks.py puts the rest into the model.
"""
