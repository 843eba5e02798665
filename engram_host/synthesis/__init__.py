"""Making a frame from warped references: the layers, the networks and their weights."""
