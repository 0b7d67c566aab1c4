"""What the user says of a run: facts, descriptions and configs."""
