"""From files as people save them to batches of numbers, names and labels."""
