"""Benchmarks in which an agent changes code in a container."""
