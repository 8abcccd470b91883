"""What is done to blocks between reading and writing."""
