"""Summaries of a complete, centred table. Each is a value: an update returns a new one."""
