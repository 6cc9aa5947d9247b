"""What is done with a finished design: simulation, proofs, synthesis and the bundle."""
