"""The one cost model: what a circuit does, whether it is finished or only planned, and the price of that."""
