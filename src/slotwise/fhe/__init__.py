"""Facts about BGV, BFV and CKKS that need no IR: parameters, security, noise, layouts, capabilities and costs."""
