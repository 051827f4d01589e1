"""Tables with unknown cells: holes are filled by expectation, late starts by regression."""
