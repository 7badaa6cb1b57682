"""Many runs at once: comparisons and tuning."""
