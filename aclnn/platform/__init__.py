"""Platform profiles: what a chip accepts, and where it rounds."""
