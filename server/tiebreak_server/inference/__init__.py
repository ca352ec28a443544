"""One model's particles and evidence."""
