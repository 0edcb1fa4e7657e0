"""Fair federated training of a graph model, after F2PGNN (Agrawal et al. 2024)."""
