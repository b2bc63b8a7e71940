"""Decision trees and their ensembles, whatever library or file they come from.

An `Ensemble` holds the splits and the leaves. Each split becomes a `Turn`, a bit that is computed from comparisons. A
`TreeCircuit` finds the leaves that those bits lead to, and `LeafSums` gives their total as floats or as digits.
"""
