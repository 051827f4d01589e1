"""The one door for tables: read them with their labels, align them, and label the results."""
