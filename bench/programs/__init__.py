"""Programs that benchmarks run inside pods."""
