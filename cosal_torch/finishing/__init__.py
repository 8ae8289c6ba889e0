"""From working maps to masks, confidence and full-size pictures."""
