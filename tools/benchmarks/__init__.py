"""Speed and quality beside baselines, in one run."""
