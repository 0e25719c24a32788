"""One test module per benchmark."""
