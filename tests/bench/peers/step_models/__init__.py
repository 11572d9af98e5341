"""The two sides of compare_step.py."""
