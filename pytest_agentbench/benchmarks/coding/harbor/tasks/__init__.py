"""Reading Harbor task folders. Nothing here needs Docker."""
