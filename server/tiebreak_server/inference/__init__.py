"""One model's particles and evidence. Start at `posterior`, then read `sampler`."""
