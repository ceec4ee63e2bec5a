"""What the model families share. Private, and knows no model."""
