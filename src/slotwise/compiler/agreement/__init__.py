"""Makes a model cheaper for `agreement`: short polynomials for each unit, judged by the labels that they keep."""
