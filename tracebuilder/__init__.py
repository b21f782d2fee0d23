"""Traces, rollout groups and verified trace construction for any tool-using agent. Internal."""
