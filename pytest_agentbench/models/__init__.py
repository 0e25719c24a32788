"""Model services: three wire protocols behind one `Model`, with retries, usage and prices."""
