"""What a run stands on: its folder, devices, containers and downloads."""
