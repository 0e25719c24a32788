"""Junit files in; statistics, tables and pages out. Knows no benchmark by name."""
