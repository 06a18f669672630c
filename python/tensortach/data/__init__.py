"""Users' data files and labels, fitted to a model's inputs."""
