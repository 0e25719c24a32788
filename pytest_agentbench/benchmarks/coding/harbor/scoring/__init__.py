"""Android Bench 2.0's scoring: the file in which a task declares it, and the arithmetic."""
