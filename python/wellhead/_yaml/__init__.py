"""What the transforms for Beam YAML make of their configuration."""
