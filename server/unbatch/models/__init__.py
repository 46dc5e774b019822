"""What a model is: its definition, signature and settings, and how a target is loaded."""
