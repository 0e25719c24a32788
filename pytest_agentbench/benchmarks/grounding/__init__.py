"""Grounding: a screenshot and an instruction go in, a click comes out, and geometry decides."""
