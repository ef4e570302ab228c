"""What a container needs in order to be one NF of a scenario."""
