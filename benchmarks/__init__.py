"""Each is run as `python -m benchmarks.NAME`. This hides the package of that name that xDSL installs."""
