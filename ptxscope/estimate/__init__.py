"""What can be said of speed without timing."""
