"""What tasks run in and on: containers, downloads and git."""
