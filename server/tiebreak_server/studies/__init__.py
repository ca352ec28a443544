"""Simulated experiments: how long an experiment will take, and how often it will be right."""
