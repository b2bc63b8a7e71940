"""One folder for each stage of the compiler, and one file for each pass or analysis."""
