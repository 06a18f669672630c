"""Records as people read them, and progress."""
