"""Quality indices: weighted means of benchmark results, for one model at one reasoning effort."""
