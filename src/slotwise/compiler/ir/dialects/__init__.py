"""Our dialects, the upstream ops that xDSL lacks, and the text form of both."""
