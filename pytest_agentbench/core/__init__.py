"""What every other package builds on: attempts and their events, the run folder, settings and secrets."""
